/** The hidden command that the daemon starts for each stage of a campaign. */
import type { Command } from 'commander';
import { TritiumError } from '../../../errors.js';
import { openStageLink, reportingRefusals } from '../../stage-worker.js';
import { engineOfStage } from '../config/placement.js';
import { withEngine } from '../engine/choice.js';
import type { StageName } from '../rules/facts.js';
import { campaignParams } from '../rules/params.js';
import { calibrate } from '../stages/calibrate.js';
import { compare } from '../stages/compare.js';
import { exportArtifact } from '../stages/export.js';
import { generateTeacherText } from '../stages/generate-text.js';
import { prepare } from '../stages/prepare.js';
import { scoreArtifact, scoreCalibrated, scoreGrown, scoreNaive, scoreSource } from '../stages/score.js';
import { train } from '../stages/train.js';
import { CampaignWorker } from '../stages/worker.js';

const STAGES: Readonly<Record<StageName, (worker: CampaignWorker) => Promise<void>>> = {
  prepare,
  'generate-text': generateTeacherText,
  'score-source': scoreSource,
  'score-grown': scoreGrown,
  'score-naive': scoreNaive,
  calibrate,
  'score-calibrated': scoreCalibrated,
  train,
  export: exportArtifact,
  'score-artifact': scoreArtifact,
  compare,
};

async function stage(name: string): Promise<void> {
  const link = openStageLink('tritium campaign run --config FILE');
  const choice = engineOfStage(name, campaignParams.parse(link.resume.params).engine);
  await withEngine({ engine: choice, environment: process.env }, async (engine) => {
    const worker = new CampaignWorker(engine, link);
    if (!Object.hasOwn(STAGES, name)) throw new TritiumError('input', `a campaign has no stage ${name}`);
    await reportingRefusals(worker.emit.bind(worker), () => STAGES[name as StageName](worker));
  });
}

export function define(command: Command): void {
  command.argument('<name>').action(stage);
}
