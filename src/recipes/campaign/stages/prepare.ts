/** The `prepare` stage: checks everything that can be checked before the first step, and records the fingerprint. */
import { accessSync, constants, existsSync } from 'node:fs';
import { dirname } from 'node:path';
import { TritiumError } from '../../../errors.js';
import type { Submission } from '../../../events/frozen-plan.js';
import { EvidenceScanner } from '../../../evidence/comparison.js';
import { writeDurably } from '../../../platform/files/durable.js';
import { runsAsJob } from '../../../projections/run/placement.js';
import { plannedStage } from '../../../projections/run/rules.js';
import { inputPath, withPathsResolved } from '../config/paths.js';
import { engineOfStage } from '../config/placement.js';
import { refuseForeignOutputs } from '../config/run-folder.js';
import { checkStudentFits } from '../engine/capacity.js';
import { withEngine } from '../engine/choice.js';
import { diskNeeds } from '../engine/disk-needs.js';
import { checkDisk } from '../engine/disk.js';
import { removeTemporaries } from '../formats/large-files.js';
import { readSampleSettings } from '../formats/teacher-cache.js';
import { readSource, requireSameInTransformers } from '../model/folder.js';
import { SIDECAR_FILE, WINDOW_DIGESTS_FILE } from '../rules/files.js';
import { memorySummary } from '../rules/memory.js';
import { campaignParams } from '../rules/params.js';
import { worldSize } from '../rules/ranks.js';
import { prettyJson } from '../rules/report/json-text.js';
import { setAsideEarlierCheckpoints } from './checkpoints.js';
import { inspectInputs, planSidecar, readCorpora, type InspectionContext } from './fingerprint.js';
import type { CampaignWorker } from './worker.js';

export async function prepare(worker: CampaignWorker): Promise<void> {
  const { engine, params } = worker;
  const source = worker.readSource();
  requireSameInTransformers(params.model_dir, source.model);
  const corpora = await readCorpora(worker, source.model);
  const [windows, ranks] = [
    corpora.training.count + (params.generated?.windows ?? 0),
    worldSize(params.engine),
  ];
  if (windows < ranks) {
    const problem = `the corpus has ${windows} windows, fewer than the ${ranks} ranks`;
    throw new TritiumError('input', `${problem}; use more text or fewer ranks`);
  }

  const samples = params.teacher_cache === undefined ? undefined : readSampleSettings(params.teacher_cache);
  await checkStudentFits(engine, source, { params, samples });
  const folders = { run: process.cwd(), artifact: dirname(params.artifact) };
  accessSync(folders.artifact, constants.W_OK);
  checkDisk(diskNeeds(source, params, folders), 'lower keep_checkpoints');

  const { summary, cache } = await inspectInputs(worker, source, corpora);
  const sidecar = planSidecar(params, summary, source.growth);
  refuseForeignOutputs(params, sidecar.fingerprint, folders.run);

  setAsideEarlierCheckpoints();
  [WINDOW_DIGESTS_FILE, SIDECAR_FILE].forEach(removeTemporaries);
  if (cache) writeDurably(WINDOW_DIGESTS_FILE, cache.windowDigests.map((digest) => `${digest}\n`).join(''));
  writeDurably(SIDECAR_FILE, prettyJson(sidecar));
  const prepared = {
    ...summary,
    fingerprint: `blake3:${sidecar.fingerprint}`,
    ...(params.quantiser && { report_schema: 7 as const }),
  };
  worker.record('prepared', { ...prepared, memory: memorySummary(prepared, params) });
}

/**
 * Throws what `prepare` would if an artifact is in the way, before `--fresh` closes the old run and moves its
 * checkpoints. Only the fingerprint can tell, so this reads the inputs.
 */
export async function checkFreshStart(
  { plan, folder }: Submission,
  environment: NodeJS.ProcessEnv,
): Promise<void> {
  const frozen = campaignParams.parse(plan.params);
  const params = withPathsResolved(frozen, folder);
  // A cluster's torch engine is part of the fingerprint, and cannot be queried from here.
  if (!existsSync(params.artifact) || (params.engine && runsAsJob(plannedStage(plan, 'prepare')))) return;

  const scanner = new EvidenceScanner(folder, plan.ignore);
  const frozenDigest: InspectionContext['frozenDigest'] = async (key, name) => {
    const path = inputPath(frozen, key, name);
    return plan.inputs.includes(path) ? (await scanner.input(path))?.digest : undefined;
  };
  const source = readSource(params);
  const selection = { engine: engineOfStage('prepare', params.engine), environment };
  const { summary } = await withEngine(selection, async (engine) => {
    const context = { engine, params, frozenDigest };
    return inspectInputs(context, source, await readCorpora(context, source.model));
  });
  refuseForeignOutputs(params, planSidecar(params, summary, source.growth).fingerprint, folder);
}
