import type { Command } from 'commander';
import { openStageLink } from '../../stage-worker.js';
import { withEngine } from '../engine/choice.js';
import { engineOfStage } from '../placement.js';
import { campaignParams } from '../rules/params.js';
import { CampaignWorker } from '../stages/launch.js';
import { runStage } from '../stages/run-stage.js';

async function stage(name: string): Promise<void> {
  const link = openStageLink('tritium campaign run --config FILE');
  const choice = engineOfStage(name, campaignParams.parse(link.resume.params).engine);
  await withEngine({ engine: choice, environment: process.env }, (engine) =>
    runStage(name, new CampaignWorker(engine, link)),
  );
}

export function define(command: Command): void {
  command.argument('<name>').action(stage);
}
