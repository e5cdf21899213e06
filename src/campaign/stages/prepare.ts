/** Checks all that can be checked before the first step, then fixes the campaign's identity. */
import { accessSync, constants, existsSync } from 'node:fs';
import { dirname } from 'node:path';
import { TritiumError } from '../../events/errors.js';
import { readRange } from '../../formats/bytes.js';
import { samplesOf } from '../../formats/teacher-cache.js';
import { writeDurably } from '../../platform/durable-files.js';
import { memoryGeometry } from '../../projections/campaign/geometry.js';
import { prettyJson } from '../../projections/campaign/json-text.js';
import { REPORT_PRODUCER } from '../../projections/campaign/report.js';
import { readArtifact } from '../artifact/read.js';
import { checkDisk } from '../capacity.js';
import { planSidecar } from '../fingerprint.js';
import { checkStudentFits, diskNeeds } from '../needs.js';
import { SIDECAR_FILE, WINDOW_DIGESTS_FILE } from '../run-folder.js';
import { readSource } from '../source.js';
import { removeTemporaries } from '../temporaries.js';
import { setAsideEarlierCheckpoints } from './checkpoints.js';
import { examine, readCorpora } from './findings.js';
import { checkEnoughWindows } from './hardware.js';
import type { Launch } from './launch.js';

/** A report names its producer, plan and folder before its first long list. */
const REPORT_HEAD_BYTES = 16_384;

/** The only report that may be replaced is one that a ledger can write again for this plan or folder. */
function refuseForeignReport(path: string, fingerprint: string): void {
  if (!existsSync(path)) return;
  const head = readRange(path, 0, REPORT_HEAD_BYTES).toString();
  const says = (key: string, value: string) => head.includes(`"${key}": ${JSON.stringify(value)}`);
  const isOurs = says('producer', REPORT_PRODUCER);
  if (isOurs && (says('plan_fingerprint', fingerprint) || says('checkpoint_path', process.cwd()))) return;
  let what = 'is not a campaign report';
  if (isOurs) what = "is another campaign's report";
  else if (head.includes('"schema_version"'))
    what = "is a report of upstream's program, which is not imported";
  throw new TritiumError('input', `report ${path} exists and ${what}; move it away, or choose another path`);
}

function refuseForeignArtifact(path: string, fingerprint: string): void {
  if (!existsSync(path)) return;
  try {
    if (readArtifact(path).provenance.fingerprint === fingerprint) return;
  } catch (error) {
    if (!(error instanceof TritiumError)) throw error;
  }
  throw new TritiumError(
    'input',
    `artifact ${path} exists and is not this plan's, and an artifact is never replaced; move it away, or choose another path`,
  );
}

export async function prepare(launch: Launch): Promise<void> {
  const { engine, params } = launch;
  const source = readSource(params);
  const corpora = await readCorpora(launch, source.model);
  checkEnoughWindows(params, corpora.training.count);

  const samples = params.teacher_cache === undefined ? undefined : samplesOf(params.teacher_cache);
  await checkStudentFits(engine, source, { params, samples });
  const folders = { run: process.cwd(), artifact: dirname(params.artifact) };
  accessSync(folders.artifact, constants.W_OK);
  checkDisk(diskNeeds(source, params, folders), 'lower keep_checkpoints');

  const { findings, cache } = await examine(launch, source, corpora);
  const sidecar = planSidecar(params, findings, source.growth);
  refuseForeignReport(params.report, sidecar.fingerprint);
  refuseForeignArtifact(params.artifact, sidecar.fingerprint);

  setAsideEarlierCheckpoints();
  [WINDOW_DIGESTS_FILE, SIDECAR_FILE].forEach(removeTemporaries);
  if (cache) writeDurably(WINDOW_DIGESTS_FILE, cache.windowDigests.map((digest) => `${digest}\n`).join(''));
  writeDurably(SIDECAR_FILE, prettyJson(sidecar));
  launch.record('prepared', {
    ...findings,
    fingerprint: `blake3:${sidecar.fingerprint}`,
    memory: memoryGeometry(source.dimensions, params),
  });
}
