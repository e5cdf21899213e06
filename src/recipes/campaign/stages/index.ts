/** The work of each stage of a campaign. */
import { TritiumError } from '../../../errors.js';
import type { StageName } from '../rules/facts.js';
import { calibrate } from './calibrate.js';
import { compare, compareAndScore } from './compare.js';
import { exportArtifact } from './export.js';
import { generateTeacherText } from './generate-text.js';
import { prepare } from './prepare.js';
import { scoreArtifact, scoreCalibrated, scoreGrown, scoreNaive, scoreSource } from './score.js';
import { train } from './train.js';
import type { CampaignWorker } from './worker.js';

const STAGES: Readonly<Record<StageName, (worker: CampaignWorker) => Promise<unknown>>> = {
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

export async function runStage(
  worker: CampaignWorker,
  name: string,
  { scores = false }: { readonly scores?: boolean },
): Promise<void> {
  if (!Object.hasOwn(STAGES, name)) throw new TritiumError('input', `a campaign has no stage ${name}`);
  await (name === 'compare' && scores ? compareAndScore : STAGES[name as StageName])(worker);
}
