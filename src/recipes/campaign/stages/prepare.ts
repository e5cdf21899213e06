/** Checks all that can be checked before the first step, then fixes the campaign's identity. */
import { accessSync, constants, existsSync } from 'node:fs';
import { dirname } from 'node:path';
import type { Submission } from '../../../events/frozen-plan.js';
import { Surveyor } from '../../../evidence/comparison.js';
import { writeDurably } from '../../../platform/files/durable.js';
import { runsAsJob } from '../../../projections/run/placement.js';
import { plannedStage } from '../../../projections/run/rules.js';
import { engineOfStage } from '../config/placement.js';
import { refuseForeignOutputs, SIDECAR_FILE, WINDOW_DIGESTS_FILE } from '../config/run-folder.js';
import { checkDisk, checkStudentFits, diskNeeds } from '../engine/capacity.js';
import { withEngine } from '../engine/choice.js';
import { removeTemporaries } from '../formats/large-files.js';
import { samplesOf } from '../formats/teacher-cache.js';
import { readSource } from '../model/folder.js';
import { inputPath, withPathsResolved } from '../paths.js';
import { memoryFigures } from '../rules/memory.js';
import { campaignParams } from '../rules/params.js';
import { prettyJson } from '../rules/report/json-text.js';
import { setAsideEarlierCheckpoints } from './checkpoints.js';
import { examine, planSidecar, readCorpora, type Examiner } from './fingerprint.js';
import { checkEnoughWindows } from './hardware.js';
import type { CampaignWorker } from './worker.js';

export async function prepare(worker: CampaignWorker): Promise<void> {
  const { engine, params } = worker;
  const source = readSource(params);
  const corpora = await readCorpora(worker, source.model);
  checkEnoughWindows(params, corpora.training.count);

  const samples = params.teacher_cache === undefined ? undefined : samplesOf(params.teacher_cache);
  await checkStudentFits(engine, source, { params, samples });
  const folders = { run: process.cwd(), artifact: dirname(params.artifact) };
  accessSync(folders.artifact, constants.W_OK);
  checkDisk(diskNeeds(source, params, folders), 'lower keep_checkpoints');

  const { findings, cache } = await examine(worker, source, corpora);
  const sidecar = planSidecar(params, findings, source.growth);
  refuseForeignOutputs(params, sidecar.fingerprint, folders.run);

  setAsideEarlierCheckpoints();
  [WINDOW_DIGESTS_FILE, SIDECAR_FILE].forEach(removeTemporaries);
  if (cache) writeDurably(WINDOW_DIGESTS_FILE, cache.windowDigests.map((digest) => `${digest}\n`).join(''));
  writeDurably(SIDECAR_FILE, prettyJson(sidecar));
  const prepared = {
    ...findings,
    fingerprint: `blake3:${sidecar.fingerprint}`,
    ...(params.quantiser && { report_schema: 7 as const }),
  };
  worker.record('prepared', { ...prepared, memory: memoryFigures(prepared, params) });
}

/** A fresh start closes the old run and moves its checkpoints away, so what would stop the new run is found first. */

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
