/** The `export` stage: writes the trained student as the artifact. */
import { existsSync, rmSync, statSync } from 'node:fs';
import { resolve } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { digestFile } from '../../../platform/hashing/digest.js';
import { bareHex, digestOf } from '../../../proofs/chain.js';
import type { ExportStatistics, Student } from '../engine/engine.js';
import { packageId, receiptJson, writeArtifact, type LadderContents } from '../formats/artifact/layout.js';
import { readArtifact, type Artifact } from '../formats/artifact/read.js';
import { readPlanes } from '../formats/ladder-start.js';
import { removeTemporaries, withTemporary } from '../formats/large-files.js';
import type { SourceModel } from '../model/folder.js';
import { readTokenizerFiles } from '../model/tokenizer-files.js';
import { START_FILES } from '../rules/files.js';
import { maxPlanes } from '../rules/ladder.js';
import type { CampaignRecord } from '../rules/records.js';
import { newestStep, withStudent } from './checkpoints.js';
import { writeBlockArtifact } from './export-blocks.js';
import { frozenTokenizer, type CampaignWorker } from './worker.js';

const COMPARISON_FILE = '.artifact-comparison.tmp';

type Write = (path: string) => Promise<ExportStatistics>;

/** An artifact is never replaced, so an existing one must equal, byte for byte, what would be written now. */
async function confirmExisting(path: string, write: Write): Promise<ExportStatistics> {
  removeTemporaries(path);
  const comparison = resolve(COMPARISON_FILE);
  try {
    const statistics = await write(comparison);
    if ((await packageId(comparison)) === (await packageId(path))) return statistics;
  } finally {
    rmSync(comparison, { force: true });
  }
  throw new TritiumError(
    'altered',
    `artifact ${path} exists and differs from the trained student, and is never replaced; move it away, then repeat the command`,
  );
}

function readLadderContents(worker: CampaignWorker, source: SourceModel): LadderContents {
  const { tokenizer_files: frozen } = worker.prepared;
  const tokenizer = frozen && readTokenizerFiles(worker.params.model_dir);
  // A file that appeared after `prepare` is not an input of this run.
  const texts = Object.entries(tokenizer?.texts ?? {}).filter(([name]) => frozen?.[name] !== undefined);
  return {
    planes: readPlanes(START_FILES.ladder, source.dimensions),
    tokenizer: tokenizer && { texts: Object.fromEntries(texts) },
  };
}

function artifactWriter(worker: CampaignWorker, source: SourceModel, student: Student): Write {
  const { params } = worker;
  const { fingerprint, digests } = worker.prepared;
  const origin = {
    fingerprint: bareHex(fingerprint),
    sourceDigest: bareHex(digests.source_model),
    studentDigest: bareHex(digests.initial_student_model),
    completedStep: params.steps,
  };
  const calibrated = params.quantiser && worker.resultOf('calibrate', 'calibrated');
  if (calibrated && 'types' in calibrated) {
    const provenance = { ...origin, growthDigest: bareHex(digestOf(receiptJson(source.growth))) };
    const parts = { source, tokenizer: frozenTokenizer(worker), student, allocation: calibrated, provenance };
    return (target) => writeBlockArtifact(target, parts, process.cwd());
  }
  const planes = calibrated ? maxPlanes(calibrated) : params.salt_planes;
  const provenance = { ...origin, planes, growth: source.growth };
  const ladder = calibrated && readLadderContents(worker, source);
  return (target) => writeArtifact(target, { source: source.model, student, provenance, ladder });
}

function provenanceRecord(stored: Artifact['provenance']): CampaignRecord<'artifact'>['provenance'] {
  if (!stored) throw new RangeError('the artifact was written without its provenance');
  return {
    fingerprint: `blake3:${stored.fingerprint}`,
    source_model: `blake3:${stored.sourceDigest}`,
    initial_student_model: `blake3:${stored.studentDigest}`,
    completed_step: stored.completedStep,
    ...('planes' in stored
      ? { growth_receipt: digestOf(receiptJson(stored.growth)), salt_planes: stored.planes }
      : { growth_receipt: `blake3:${stored.growthDigest}` }),
  };
}

export async function exportArtifact(worker: CampaignWorker): Promise<void> {
  const { params } = worker;
  const path = params.artifact;
  const training = worker.need('train');
  const completedStep = newestStep(training);
  if (training.checkpoints.length === 0)
    throw new TritiumError(
      'input',
      'the last checkpoint was pruned by `tritium gc`; start again with --fresh',
    );
  if (completedStep !== params.steps) {
    throw new TritiumError(
      'altered',
      `training ended at step ${completedStep} of ${params.steps}; start again with --fresh`,
    );
  }
  const source = worker.readSource();
  const statistics = await withStudent(worker, { source, training }, (student) => {
    const write = artifactWriter(worker, source, student);
    return existsSync(path) ? confirmExisting(path, write) : withTemporary(path, { replace: false }, write);
  });

  const { provenance, tensorBytes } = readArtifact(path);
  worker.record('artifact', {
    package_id: await packageId(path),
    digest: await digestFile(path),
    physical_bytes: statSync(path).size,
    ...(params.quantiser && { tensor_bytes: tensorBytes }),
    scale_max_abs_error: statistics.scaleMaxAbsError,
    reconstruction_max_abs_delta: statistics.reconstructionMaxAbsDelta,
    reconstruction_squared_error_sum: statistics.reconstructionSquaredErrorSum,
    reconstruction_element_count: statistics.reconstructionElementCount,
    provenance: provenanceRecord(provenance),
  });
}
