/** A fresh start closes the old run and moves its checkpoints away, so what would stop the new run is found first. */
import { existsSync } from 'node:fs';
import type { Submission } from '../../events/frozen-plan.js';
import { Surveyor } from '../../evidence/comparison.js';
import { runsAsJob } from '../../projections/run/placement.js';
import { plannedStage } from '../../projections/run/rules.js';
import { withEngine } from './engine/choice.js';
import { planSidecar } from './fingerprint.js';
import { refuseForeignOutputs } from './foreign-outputs.js';
import { inputPath, withPathsResolved } from './paths.js';
import { engineOfStage } from './placement.js';
import { campaignParams } from './rules/params.js';
import { readSource } from './source.js';
import { examine, readCorpora, type Examiner } from './stages/findings.js';

/** Throws what `prepare` would if an artifact is in the way. Only the fingerprint can tell, so the inputs are read. */
export async function checkFreshStart(
  { plan, folder }: Submission,
  environment: NodeJS.ProcessEnv,
): Promise<void> {
  const frozen = campaignParams.parse(plan.params);
  const params = withPathsResolved(frozen, folder);
  // A cluster's torch engine enters the fingerprint, and cannot be asked from here.
  if (!existsSync(params.artifact) || (params.engine && runsAsJob(plannedStage(plan, 'prepare')))) return;

  const surveyor = new Surveyor(folder, plan.ignore);
  const frozenDigest: Examiner['frozenDigest'] = async (key, name) => {
    const path = inputPath(frozen, key, name);
    return plan.inputs.includes(path) ? (await surveyor.input(path))?.digest : undefined;
  };
  const source = readSource(params);
  const { findings } = await withEngine(
    { engine: engineOfStage('prepare', params.engine), environment },
    async (engine) => {
      const examiner = { engine, params, frozenDigest };
      return examine(examiner, source, await readCorpora(examiner, source.model));
    },
  );
  refuseForeignOutputs(params, planSidecar(params, findings, source.growth).fingerprint, folder);
}
