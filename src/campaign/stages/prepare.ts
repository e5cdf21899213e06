/** Checks all that can be checked before the first step, then fixes the campaign's identity. */
import { accessSync, constants, existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { TritiumError } from '../../events/errors.js';
import { readRange } from '../../formats/bytes.js';
import { snapshotCache } from '../../formats/teacher-cache.js';
import { writeDurably } from '../../platform/durable-files.js';
import { digestFile } from '../../platform/hashing.js';
import { memoryGeometry } from '../../projections/campaign/geometry.js';
import { prettyJson } from '../../projections/campaign/json-text.js';
import { REPORT_PRODUCER } from '../../projections/campaign/report.js';
import { digestOf } from '../../proofs/chain.js';
import { receiptJson } from '../artifact/layout.js';
import { readArtifact } from '../artifact/read.js';
import { artifactNeed, checkDisk, checkpointNeed, fittingSettings } from '../capacity.js';
import { planSidecar, type Findings } from '../fingerprint.js';
import { MODEL_CONFIG_FILE } from '../model/config.js';
import { modelDigest } from '../model/digest.js';
import { SIDECAR_FILE, WINDOW_DIGESTS_FILE } from '../run-folder.js';
import { cacheHeaderFor } from '../teacher-cache.js';
import { removeTemporaries } from '../temporaries.js';
import { checkHeldOut, readWindows } from '../windows.js';
import { setAsideEarlierCheckpoints } from './checkpoints.js';
import type { Launch } from './launch.js';
import { readSource } from '../source.js';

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

async function refuseForeignArtifact(path: string, fingerprint: string): Promise<void> {
  if (!existsSync(path)) return;
  const found = await readArtifact(path).catch((error: unknown) => {
    if (error instanceof TritiumError) return undefined;
    throw error;
  });
  if (found?.provenance.fingerprint === fingerprint) return;
  throw new TritiumError(
    'input',
    `artifact ${path} exists and is not this plan's, and an artifact is never replaced; move it away, or choose another path`,
  );
}

export async function prepare(launch: Launch): Promise<void> {
  const { engine, params } = launch;
  const { model, growth, student } = readSource(params);
  const training = readWindows(model, params.corpus, params.seq_len, 'corpus');
  const evaluation = readWindows(model, params.evaluation_corpus, params.seq_len, 'evaluation_corpus');
  checkHeldOut(training, evaluation, params.evaluation_corpus);

  const studentShape = { ...model.dimensions, intermediate: growth.new_width };
  await fittingSettings(engine, student, params);
  accessSync(dirname(params.artifact), constants.W_OK);
  checkDisk(
    [
      checkpointNeed(studentShape, params, process.cwd()),
      artifactNeed(model, growth, params, dirname(params.artifact)),
    ],
    'lower keep_checkpoints',
  );

  const header = cacheHeaderFor(model, training);
  const cache = snapshotCache(params.teacher_cache, header);
  const { name, numerics } = await engine.identify();
  const findings: Findings = {
    engine: { name, numerics },
    digests: {
      model_config_file: await digestFile(join(params.model_dir, MODEL_CONFIG_FILE)),
      source_model: `blake3:${header.modelDigest}`,
      initial_student_model: `blake3:${student.widening ? modelDigest(model, student.widening) : header.modelDigest}`,
      corpus_file: await digestFile(params.corpus),
      corpus: `blake3:${header.corpusDigest}`,
      teacher_cache: `blake3:${cache.digest}`,
      evaluation_corpus_file: await digestFile(params.evaluation_corpus),
      evaluation_corpus: `blake3:${evaluation.digest()}`,
      growth_receipt: digestOf(receiptJson(growth)),
    },
    source: model.dimensions,
    student_intermediate: growth.new_width,
    windows: training.count,
    evaluation_windows: evaluation.count,
  };
  const sidecar = planSidecar(params, findings, growth);
  refuseForeignReport(params.report, sidecar.fingerprint);
  await refuseForeignArtifact(params.artifact, sidecar.fingerprint);

  setAsideEarlierCheckpoints();
  [WINDOW_DIGESTS_FILE, SIDECAR_FILE].forEach(removeTemporaries);
  writeDurably(WINDOW_DIGESTS_FILE, cache.windowDigests.map((digest) => `${digest}\n`).join(''));
  writeDurably(SIDECAR_FILE, prettyJson(sidecar));
  launch.record('prepared', {
    ...findings,
    fingerprint: `blake3:${sidecar.fingerprint}`,
    memory: memoryGeometry(studentShape, params),
  });
}
