import type { Command } from 'commander';
import { openStageLink } from '../../stage-worker.js';
import { withEngine } from '../engine/choice.js';
import { engineOfStage } from '../placement.js';
import { campaignParams } from '../rules/params.js';
import { Launch } from '../stages/launch.js';
import { runStage } from '../stages/run-stage.js';

async function stage(name: string): Promise<void> {
  const { resume, spool } = openStageLink('tritium campaign run --config FILE');
  const choice = engineOfStage(name, campaignParams.parse(resume.params).engine);
  await withEngine({ engine: choice, environment: process.env }, (engine) =>
    runStage(name, new Launch(engine, resume, spool)),
  );
}

export function define(command: Command): void {
  command.argument('<name>').action(stage);
}
