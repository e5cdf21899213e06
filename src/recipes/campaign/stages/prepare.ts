/** Checks all that can be checked before the first step, then fixes the campaign's identity. */
import { accessSync, constants } from 'node:fs';
import { dirname } from 'node:path';
import { writeDurably } from '../../../platform/files/durable.js';
import { checkDisk } from '../capacity.js';
import { planSidecar } from '../fingerprint.js';
import { refuseForeignOutputs } from '../foreign-outputs.js';
import { samplesOf } from '../formats/teacher-cache.js';
import { checkStudentFits, diskNeeds } from '../needs.js';
import { memoryFigures } from '../rules/geometry.js';
import { prettyJson } from '../rules/json-text.js';
import { SIDECAR_FILE, WINDOW_DIGESTS_FILE } from '../run-folder.js';
import { readSource } from '../source.js';
import { removeTemporaries } from '../temporaries.js';
import { setAsideEarlierCheckpoints } from './checkpoints.js';
import { examine, readCorpora } from './findings.js';
import { checkEnoughWindows } from './hardware.js';
import type { CampaignWorker } from './launch.js';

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
