/** The hidden command that the daemon starts for each stage of a campaign. */
import type { Command } from 'commander';
import { openStageLink, reportingRefusals } from '../../stage-worker.js';
import { engineOfStage } from '../config/placement.js';
import { withEngine } from '../engine/choice.js';
import { campaignParams } from '../rules/params.js';

async function stage(name: string, flags: { readonly scores?: boolean }): Promise<void> {
  const link = openStageLink('tritium campaign run --config FILE');
  const choice = engineOfStage(name, campaignParams.parse(link.resume.params).engine);
  await withEngine({ engine: choice, environment: process.env }, async (engine) => {
    // Python takes seconds to import PyTorch. Meanwhile this process loads its code, tokenizer and texts.
    await engine.startEarly?.();
    const { CampaignWorker } = await import('../stages/worker.js');
    const { runStage } = await import('../stages/index.js');
    const worker = new CampaignWorker(engine, link);
    await reportingRefusals(worker.emit.bind(worker), () => runStage(worker, name, flags));
  });
}

export function define(command: Command): void {
  command
    .argument('<name>')
    .option('--scores', 'with compare: also score the source, and the student before training')
    .action(stage);
}
