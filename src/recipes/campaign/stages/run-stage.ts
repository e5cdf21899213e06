/** The worker: what the daemon starts for each stage of a campaign. */
import { TritiumError } from '../../../errors.js';
import { reportingRefusals } from '../../stage-worker.js';
import type { StageName } from '../rules/facts.js';
import { calibrate } from './calibrate.js';
import { exportArtifact } from './export.js';
import type { CampaignWorker } from './launch.js';
import { prepare } from './prepare.js';
import { scoreArtifact, scoreCalibrated, scoreGrown, scoreNaive, scoreSource } from './score.js';
import { train } from './train.js';

const STAGES: Readonly<Record<StageName, (worker: CampaignWorker) => Promise<void>>> = {
  prepare,
  'score-source': scoreSource,
  'score-grown': scoreGrown,
  'score-naive': scoreNaive,
  calibrate,
  'score-calibrated': scoreCalibrated,
  train,
  export: exportArtifact,
  'score-artifact': scoreArtifact,
};

export async function runStage(name: string, worker: CampaignWorker): Promise<void> {
  if (!Object.hasOwn(STAGES, name)) throw new TritiumError('input', `a campaign has no stage ${name}`);
  await reportingRefusals(
    (line) => worker.emit(line),
    () => STAGES[name as StageName](worker),
  );
}
