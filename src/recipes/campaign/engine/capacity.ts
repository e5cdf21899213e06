/** Checks, before a campaign starts, that it fits in memory and on disk, and picks engine settings that fit. */
import { freemem } from 'node:os';
import { resolve } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { F32_BYTES } from '../../../formats/bytes.js';
import { counted, formatBytes } from '../../../views/format.js';
import { allocationProblem } from '../config/block-limits.js';
import { layOutArtifact } from '../formats/artifact/layout.js';
import type { Artifact } from '../formats/artifact/read.js';
import { layOutCheckpoint } from '../formats/checkpoint.js';
import { calibratedStudent, layOutStart } from '../formats/ladder-start.js';
import type { SampleSettings } from '../formats/teacher-cache.js';
import { textOffset } from '../formats/teacher-text.js';
import type { SourceModel } from '../model/folder.js';
import { modelSource, type Model } from '../model/model.js';
import { readTokenizer } from '../model/tokenizer.js';
import { MAX_PADDING_SHARE } from '../rules/blocks/allocation.js';
import { byteLimit } from '../rules/blocks/sizes.js';
import { START_FILES } from '../rules/files.js';
import {
  bitsForPlanes,
  matrixBudget,
  MAX_LADDER_PLANES,
  uniformMatrixBytes,
  vectorBytes,
} from '../rules/ladder.js';
import type { CampaignParams, LadderSettings } from '../rules/params.js';
import type { Dimensions } from '../rules/records.js';
import { stateLengths } from '../rules/state.js';
import { matrixLengths, sum } from '../rules/tensors.js';
import type { DiskNeed } from './disk.js';
import type { CalibratorOptions, Engine, ModelSource, Teacher, TrainingSettings } from './engine.js';

/** The settings that a config and a frozen plan have in common. */
export type CampaignSettings = Omit<CampaignParams, 'version' | 'from_config' | 'engine'>;

export function engineTeacher(params: CampaignSettings, model: Model, samples?: SampleSettings): Teacher {
  if (params.teacher_cache === undefined) return { kind: 'live', model: modelSource(model) };
  return samples ? { kind: 'sparse', entries: samples.entries } : { kind: 'dense' };
}

function engineQuantiser({
  quantiser,
  salt_planes: planes,
}: CampaignSettings): TrainingSettings['quantiser'] {
  if (!quantiser) return { kind: 'absmean', planes };
  const gainRate = quantiser.gain_rate;
  return quantiser.kind === 'ladder'
    ? { kind: 'ladder', gainRate }
    : { kind: 'blocks', gainRate, trainsCodes: quantiser.train_codes };
}

/** Memory for Node, the tokens and the buffers, on top of the engine's. */
const RUNTIME_BYTES = 150e6;
const TRITS_PER_BYTE = 4;

/** Returns the memory that is available without swapping, within this process's cgroup limit. */
export function availableMemory(): number {
  return Math.min(freemem(), process.constrainedMemory() || Infinity);
}

function checkWeightsFit(weightBytes: number, memory: number): void {
  const needed = RUNTIME_BYTES + weightBytes;
  if (needed <= memory) return;
  throw new TritiumError(
    'input',
    `the model needs ${formatBytes(needed)} of memory, but ${formatBytes(memory)} is available; free some, or use a smaller model`,
  );
}

/** Checks the memory for a model that only scores or teaches, which holds little but its weights. */
export function checkFixedMemory(model: Dimensions, naivePlanes?: number, memory = availableMemory()): void {
  const bytesPerWeight = naivePlanes === undefined ? F32_BYTES : naivePlanes / TRITS_PER_BYTE;
  checkWeightsFit(bytesPerWeight * sum(matrixLengths(model)), memory);
}

/** The same for a model that may be a file for llama.cpp, whose blocks stay blocks in memory. */
export function checkModelMemory(model: Pick<Artifact, 'dimensions' | 'stock'>, naivePlanes?: number): void {
  if (model.stock) checkWeightsFit(model.stock.unpackedBytes, availableMemory());
  else checkFixedMemory(model.dimensions, naivePlanes);
}

/** Says why a student does not fit in memory, or returns undefined if it does. */
async function describeShortage(
  engine: Engine,
  student: ModelSource,
  settings: TrainingSettings,
  memory: number,
): Promise<string | undefined> {
  const { quantiser } = settings;
  const freeze =
    quantiser.kind === 'blocks' && quantiser.trainsCodes
      ? 'set quantiser.train_codes to false in a config, or '
      : '';
  const smaller = `${freeze}lower seq_len, growth or the size of the model`;
  const gpu = await engine.studentGpuNeed?.(student, settings);
  if (gpu && gpu.needed > gpu.free) {
    const offload =
      settings.statePolicy === 'resident' ? 'set state_policy to "host-offload" in a config, ' : '';
    return `training needs ${formatBytes(gpu.needed)} on the GPU, but ${formatBytes(gpu.free)} is free; choose the engine "native" (--engine native), ${offload}free some, or ${smaller}`;
  }
  const needed = RUNTIME_BYTES + (await engine.studentBytes(student, settings));
  if (needed <= memory) return undefined;
  return `training needs ${formatBytes(needed)} of memory, but ${formatBytes(memory)} is available; free some, or ${smaller}`;
}

/** Returns the engine's settings. With `auto`, activations are recomputed only if the student needs that to fit. */
export async function fitTrainingSettings(
  engine: Engine,
  { student, teacher }: { readonly student: ModelSource; readonly teacher: Teacher },
  params: CampaignSettings,
  memory = availableMemory(),
): Promise<TrainingSettings> {
  const choices = { auto: [false, true], always: [true], never: [false] }[params.recompute_activations];
  // The stages other than `train` run one rank, whose memory is the same as any rank's.
  const ranks = (await engine.identify()).ranks?.length ?? 1;
  const { beta1, beta2, eps, weight_decay: weightDecay } = params.adam;
  let problem: string | undefined;
  for (const recomputeActivations of choices) {
    const settings: TrainingSettings = {
      quantiser: engineQuantiser(params),
      seqLen: params.seq_len,
      windowsPerStep: ranks * (params.windows_per_step ?? 1),
      adam: { beta1, beta2, eps, weightDecay },
      clipNorm: params.clip_norm ?? null,
      compute: params.packed_compute,
      statePolicy: params.state_policy,
      teacher,
      recomputeActivations,
    };
    problem = await describeShortage(engine, student, settings, memory);
    if (problem === undefined) return settings;
  }
  throw new TritiumError('input', String(problem));
}

/** More than any supported model's tokenizer takes. */
const HEADER_BYTES = 32e6;

function checkBits(student: Dimensions, { bits }: LadderSettings): void {
  if (matrixBudget(student, bits) >= uniformMatrixBytes(student, 1)) return;
  throw new TritiumError(
    'input',
    `${bits} bits a weight are too few for this model, whose rows need one plane each; ask for at least ${bitsForPlanes(student, 1)}`,
  );
}

/** Calibration only gathers statistics, so it uses the fast products whatever training does. */
export function calibratorOptions({ seq_len: seqLen }: CampaignSettings): CalibratorOptions {
  return { seqLen, compute: 'fast' };
}

async function checkCalibratorFits(
  engine: Engine,
  model: ModelSource,
  params: CampaignSettings,
): Promise<void> {
  const options = calibratorOptions(params);
  const smaller = 'lower seq_len, growth or the size of the model';
  const gpu = await engine.calibratorGpuNeed?.(model, options);
  if (gpu && gpu.needed > gpu.free) {
    throw new TritiumError(
      'input',
      `calibration needs ${formatBytes(gpu.needed)} on the GPU, but ${formatBytes(gpu.free)} is free; choose the engine "native" (--engine native), free some, or ${smaller}`,
    );
  }
  const [needed, memory] = [
    RUNTIME_BYTES + (await engine.calibratorBytes(model, options)),
    availableMemory(),
  ];
  if (needed <= memory) return;
  throw new TritiumError(
    'input',
    `calibration needs ${formatBytes(needed)} of memory, but ${formatBytes(memory)} is available; free some, or ${smaller}`,
  );
}

/** Checks that the artifact can be written within the requested size, and that every stage fits in memory. */
export async function checkStudentFits(
  engine: Engine,
  source: SourceModel,
  { params, samples }: { readonly params: CampaignSettings; readonly samples: SampleSettings | undefined },
): Promise<void> {
  const { quantiser } = params;
  if (quantiser?.kind === 'ladder') checkBits(source.dimensions, quantiser);
  if (quantiser?.kind === 'blocks') {
    await allocationProblem(source, readTokenizer(source.folder), {
      settings: quantiser,
      seqLen: params.seq_len,
    });
    await checkCalibratorFits(engine, source.student, params);
  }
  const student =
    quantiser?.kind === 'ladder' ? calibratedStudent(source, resolve(START_FILES.ladder)) : source.student;
  const teacher = engineTeacher(params, source.model, samples);
  await fitTrainingSettings(engine, { student, teacher }, params);
  if (quantiser?.kind !== 'blocks' || teacher.kind === 'live') return;
  // `compare` loads the source beside the artifact, which takes no more than frozen codes with a live teacher.
  const frozen = {
    ...params,
    quantiser: { ...quantiser, train_codes: false },
    recompute_activations: 'always',
  } as const;
  await fitTrainingSettings(
    engine,
    { student, teacher: { kind: 'live', model: modelSource(source.model) } },
    frozen,
  );
}

/** In the engines' `blocks` encoding no type takes more: a code, and Q2_K's multipliers and scales. */
const BLOCK_BYTES_PER_WEIGHT = 1.15;
/** More than Q8_0 takes with padding, so that a generous limit does not ask for room that cannot be used. */
const MAX_BLOCK_BITS = 16;

function artifactBytes({ model, growth, dimensions }: SourceModel, params: CampaignSettings): number {
  if (params.quantiser?.kind === 'blocks')
    return (
      HEADER_BYTES +
      Math.min(byteLimit(dimensions, params.quantiser), byteLimit(dimensions, { bits: MAX_BLOCK_BITS }))
    );
  if (params.quantiser?.kind === 'ladder') {
    const max = uniformMatrixBytes(dimensions, MAX_LADDER_PLANES);
    const matrices = Math.min(max, matrixBudget(dimensions, params.quantiser.bits));
    return HEADER_BYTES + matrices + vectorBytes(dimensions);
  }
  const blank = '0'.repeat(64);
  return layOutArtifact(model.config, model.dimensions, {
    fingerprint: blank,
    sourceDigest: blank,
    studentDigest: blank,
    completedStep: params.steps,
    planes: params.salt_planes,
    growth,
  }).fileBytes;
}

/** The calibrated student and, for blocks, the unpacked weights that the export and the scores pass through. */
function studentNeeds(student: Dimensions, { quantiser }: CampaignSettings, path: string): DiskNeed[] {
  const what = 'the calibrated student';
  if (!quantiser) return [];
  if (quantiser.kind === 'ladder') return [{ what, path, bytes: layOutStart(student).bytes }];
  const weights = sum(matrixLengths(student));
  const encoded = Math.ceil(BLOCK_BYTES_PER_WEIGHT * weights);
  // A score unpacks the artifact with its padding.
  const padded = quantiser.padding === 'never' ? encoded : Math.ceil((1 + MAX_PADDING_SHARE) * encoded);
  return [
    { what, path, bytes: encoded + (quantiser.train_codes ? weights : 0) },
    { what: 'scratch space', path, bytes: padded + vectorBytes(student) },
  ];
}

export function diskNeeds(
  source: SourceModel,
  params: CampaignSettings,
  folders: { readonly run: string; readonly artifact: string },
): DiskNeed[] {
  const { dimensions } = source;
  const text = params.generated && { ...params.generated, seqLen: params.seq_len, vocab: dimensions.vocab };
  const lengths = stateLengths(dimensions, params);
  const { shards } = layOutCheckpoint({ step: 1, shards: params.checkpoint_shards, lengths });
  // A new checkpoint is complete before the oldest is pruned, so one more than is kept must fit.
  const count = Math.min(params.keep_checkpoints + 1, Math.ceil(params.steps / params.checkpoint_every));
  const checkpointBytes = sum(shards.map(({ bytes }) => bytes));
  return [
    ...(text ? [{ what: "the teacher's text", path: folders.run, bytes: textOffset(text) }] : []),
    ...studentNeeds(dimensions, params, folders.run),
    { what: counted(count, 'checkpoint'), path: folders.run, bytes: count * checkpointBytes },
    { what: 'the artifact', path: folders.artifact, bytes: artifactBytes(source, params) },
  ];
}
