/** Checks, before a campaign starts, that it fits in memory, and picks engine settings that fit. */
import { freemem } from 'node:os';
import { resolve } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { F32_BYTES } from '../../../formats/bytes.js';
import { formatBytes } from '../../../views/format.js';
import { allocationProblem } from '../config/block-limits.js';
import type { Artifact } from '../formats/artifact/read.js';
import { MAX_BYTES_PER_WEIGHT } from '../formats/blocks/encoding.js';
import { calibratedStudent } from '../formats/ladder-start.js';
import type { SampleSettings } from '../formats/teacher-cache.js';
import type { SourceModel } from '../model/folder.js';
import { modelSource, tensorOf, type Model } from '../model/model.js';
import { readTokenizer } from '../model/tokenizer.js';
import { MAX_PADDING_SHARE } from '../rules/blocks/allocation.js';
import { START_FILES } from '../rules/files.js';
import { bitsForPlanes, matrixBudget, uniformMatrixBytes } from '../rules/ladder.js';
import { withoutUndefined, type CampaignParams, type LadderSettings } from '../rules/params.js';
import type { GpuModel, StepLayout } from '../rules/ranks.js';
import type { Dimensions } from '../rules/records.js';
import { matricesOf, matrixLengths, sum } from '../rules/tensors.js';
import type {
  CalibratorOptions,
  Engine,
  ModelSource,
  TensorSource,
  Teacher,
  TrainingSettings,
} from './engine.js';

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

function checkWeightsFit(weightBytes: number, memory: number, subject = 'the model'): void {
  const needed = RUNTIME_BYTES + weightBytes;
  if (needed <= memory) return;
  throw new TritiumError(
    'input',
    `${subject} needs ${formatBytes(needed)} of memory, but ${formatBytes(memory)} is available; free some, or use a smaller model`,
  );
}

function naiveBytes(model: Dimensions, planes: number): number {
  return (planes / TRITS_PER_BYTE) * sum(matrixLengths(model));
}

/** Checks the memory for a model that only scores or teaches, which holds little but its weights. */
export function checkFixedMemory(model: Dimensions, naivePlanes?: number, memory = availableMemory()): void {
  const inF32 = F32_BYTES * sum(matrixLengths(model));
  checkWeightsFit(naivePlanes === undefined ? inF32 : naiveBytes(model, naivePlanes), memory);
}

/** The most that the native engine keeps of a weight. */
const LOADED_BYTES: Readonly<Record<TensorSource['encoding'], number>> = {
  f32: F32_BYTES,
  f16: 2,
  bf16: 2,
  'salt-rows': 1,
  ladder: 1,
  'ladder-start': 1,
  blocks: MAX_BYTES_PER_WEIGHT,
};

type LoadableModel = Model & Pick<Artifact, 'stock'>;

function loadedBytes(model: LoadableModel): number {
  // Asking a file for llama.cpp for its tensors would unpack them.
  if (model.stock) return model.stock.unpackedBytes;
  const bytesOf = (name: string) => LOADED_BYTES[tensorOf(model, name).encoding];
  return sum(matricesOf(model.dimensions).map(({ name, rows, cols }) => rows * cols * bytesOf(name)));
}

/** Checks the memory for a model that scores or generates, and for any `reference` that is loaded beside it. */
export function checkModelMemory(
  model: LoadableModel,
  naivePlanes?: number,
  reference?: LoadableModel,
): void {
  const bytes = naivePlanes === undefined ? loadedBytes(model) : naiveBytes(model.dimensions, naivePlanes);
  if (reference) checkWeightsFit(bytes + loadedBytes(reference), availableMemory(), 'comparing the models');
  else checkWeightsFit(bytes, availableMemory());
}

/** The rest of a GPU's memory is for CUDA, the activations and the logits. */
const GPU_SHARE_FOR_WEIGHTS = 0.85;

/**
 * Whether the GPU holds an artifact and its source, both in f32. Otherwise the source stays in host memory.
 * It depends on the GPU's size, never on what is free, so that a replay chooses the same.
 */
export function pairFitsGpu(gpu: GpuModel | null | undefined, weightsOfBoth: number): boolean {
  return F32_BYTES * weightsOfBoth <= GPU_SHARE_FOR_WEIGHTS * (gpu?.total_memory_bytes ?? 0);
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

export interface TrainingParts {
  readonly student: ModelSource;
  readonly teacher: Teacher;
  readonly layout?: StepLayout;
}

/** Returns the engine's settings, which recompute activations only if the campaign demands it. */
export async function trainingSettings(
  engine: Engine,
  { teacher, layout }: TrainingParts,
  params: CampaignSettings,
): Promise<TrainingSettings> {
  // The stages other than `train` run one rank, whose memory is the same as any rank's.
  const ranks = (await engine.identify()).ranks?.length ?? 1;
  const { beta1, beta2, eps, weight_decay: weightDecay } = params.adam;
  return withoutUndefined({
    quantiser: engineQuantiser(params),
    seqLen: params.seq_len,
    windowsPerStep: ranks * (params.windows_per_step ?? 1),
    adam: { beta1, beta2, eps, weightDecay },
    clipNorm: params.clip_norm ?? null,
    compute: params.packed_compute,
    statePolicy: params.state_policy,
    teacher,
    recomputeActivations: params.recompute_activations === 'always',
    batchTokens: layout?.batch_tokens,
    overlapsAveraging: layout?.overlaps_averaging,
  });
}

/** Returns the engine's settings. With `auto`, activations are recomputed only if the student needs that to fit. */
export async function fitTrainingSettings(
  engine: Engine,
  parts: TrainingParts,
  params: CampaignSettings,
  memory = availableMemory(),
): Promise<TrainingSettings> {
  const choices = { auto: [false, true], always: [true], never: [false] }[params.recompute_activations];
  const wanted = await trainingSettings(engine, parts, params);
  let problem: string | undefined;
  for (const recomputeActivations of choices) {
    const settings = { ...wanted, recomputeActivations };
    problem = await describeShortage(engine, parts.student, settings, memory);
    if (problem === undefined) return settings;
  }
  throw new TritiumError('input', String(problem));
}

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

/** The last stages load the artifact natively and, unless a GPU holds both, the source beside it. */
async function checkScoresFit(
  engine: Engine,
  { model, dimensions }: SourceModel,
  { quantiser }: CampaignSettings,
): Promise<void> {
  const mayBePadded = quantiser?.kind === 'blocks' && quantiser.padding !== 'never';
  const weights = (mayBePadded ? 1 + MAX_PADDING_SHARE : 1) * sum(matrixLengths(dimensions));
  const gpu = (await engine.identify()).ranks?.[0]?.gpu;
  const isOnGpu = pairFitsGpu(gpu, weights + sum(matrixLengths(model.dimensions)));
  const bytes = weights * LOADED_BYTES[quantiser?.kind ?? 'salt-rows'] + (isOnGpu ? 0 : loadedBytes(model));
  checkWeightsFit(bytes, availableMemory(), 'scoring the artifact');
}

/** Returns a student and a teacher of the right sizes, before any calibration has run. */
export function plannedParts(
  source: SourceModel,
  params: CampaignSettings,
  samples: SampleSettings | undefined,
): TrainingParts {
  const isLadder = params.quantiser?.kind === 'ladder';
  const student = isLadder ? calibratedStudent(source, resolve(START_FILES.ladder)) : source.student;
  return { student, teacher: engineTeacher(params, source.model, samples) };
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
  await fitTrainingSettings(engine, plannedParts(source, params, samples), params);
  await checkScoresFit(engine, source, params);
}
