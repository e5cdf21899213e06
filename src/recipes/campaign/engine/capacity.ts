/** Checks, before a campaign starts, that it fits in memory and on disk, and picks engine settings that fit. */
import { existsSync, statfsSync, statSync } from 'node:fs';
import { freemem } from 'node:os';
import { dirname, resolve } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { F32_BYTES } from '../../../formats/bytes.js';
import { counted, formatBytes } from '../../../views/format.js';
import { layOutArtifact } from '../formats/artifact/layout.js';
import { layOutCheckpoint } from '../formats/checkpoint.js';
import { calibratedStudent, layOutStart } from '../formats/ladder-start.js';
import type { SampleSettings } from '../formats/teacher-cache.js';
import { textOffset } from '../formats/teacher-text.js';
import type { SourceModel } from '../model/folder.js';
import { modelSource, type Model } from '../model/model.js';
import { START_FILE } from '../rules/files.js';
import {
  bitsForPlanes,
  matrixBudget,
  MAX_LADDER_PLANES,
  stateLengths,
  uniformMatrixBytes,
  vectorBytes,
} from '../rules/ladder.js';
import type { CampaignParams, LadderSettings } from '../rules/params.js';
import type { Dimensions } from '../rules/records.js';
import { matrixLengths, sum } from '../rules/tensors.js';
import type { Engine, ModelSource, Teacher, TrainingSettings } from './engine.js';

/** The settings that a config and a frozen plan have in common. */
export type CampaignSettings = Omit<CampaignParams, 'version' | 'from_config' | 'engine'>;

export function engineTeacher(params: CampaignSettings, model: Model, samples?: SampleSettings): Teacher {
  if (params.teacher_cache === undefined) return { kind: 'live', model: modelSource(model) };
  return samples ? { kind: 'sparse', entries: samples.entries } : { kind: 'dense' };
}

/** Memory for Node, the tokens and the buffers, on top of the engine's. */
const RUNTIME_BYTES = 150e6;
const TRITS_PER_BYTE = 4;

/** Returns the memory that is available without swapping, within this process's cgroup limit. */
export function availableMemory(): number {
  return Math.min(freemem(), process.constrainedMemory() || Infinity);
}

/** Checks the memory for a model that only scores or teaches, which holds little but its weights. */
export function checkFixedMemory(model: Dimensions, naivePlanes?: number, memory = availableMemory()): void {
  const bytesPerWeight = naivePlanes === undefined ? F32_BYTES : naivePlanes / TRITS_PER_BYTE;
  const needed = RUNTIME_BYTES + bytesPerWeight * sum(matrixLengths(model));
  if (needed <= memory) return;
  throw new TritiumError(
    'input',
    `the model needs ${formatBytes(needed)} of memory, but ${formatBytes(memory)} is available; free some, or use a smaller model`,
  );
}

/** Says why a student does not fit in memory, or returns undefined if it does. */
async function describeShortage(
  engine: Engine,
  student: ModelSource,
  settings: TrainingSettings,
  memory: number,
): Promise<string | undefined> {
  const smaller = 'lower seq_len, growth or the size of the model';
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
      quantiser: params.quantiser
        ? { kind: 'ladder', gainRate: params.quantiser.gain_rate }
        : { kind: 'absmean', planes: params.salt_planes },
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

export interface DiskNeed {
  readonly what: string;
  readonly path: string;
  readonly bytes: number;
}

function nearestExisting(path: string): string {
  return existsSync(path) ? path : nearestExisting(dirname(path));
}

/** Checks the free space, adding up the needs that fall on the same file system. */
export function checkDisk(needs: readonly DiskNeed[], remedy: string): void {
  const placed = needs.map((need) => ({ ...need, path: nearestExisting(need.path) }));
  for (const { path } of placed) {
    const sharing = placed.filter((other) => statSync(other.path).dev === statSync(path).dev);
    const needed = sum(sharing.map(({ bytes }) => bytes));
    const { bavail, bsize } = statfsSync(path);
    if (needed <= bavail * bsize) continue;
    const parts = sharing.map(({ what, bytes }) => `${formatBytes(bytes)} for ${what}`).join(', ');
    throw new TritiumError(
      'input',
      `the disk of ${path} has ${formatBytes(bavail * bsize)} free, but ${formatBytes(needed)} is needed (${parts}); free some, or ${remedy}`,
    );
  }
}

/** More than any supported model's tokenizer takes. */
const LADDER_HEADER_BYTES = 32e6;

function checkBits(student: Dimensions, { bits }: LadderSettings): void {
  if (matrixBudget(student, bits) >= uniformMatrixBytes(student, 1)) return;
  throw new TritiumError(
    'input',
    `${bits} bits a weight are too few for this model, whose rows need one plane each; ask for at least ${bitsForPlanes(student, 1)}`,
  );
}

/** Checks that the requested bits are achievable, and that the student fits in memory. */
export async function checkStudentFits(
  engine: Engine,
  source: SourceModel,
  { params, samples }: { readonly params: CampaignSettings; readonly samples: SampleSettings | undefined },
): Promise<void> {
  if (params.quantiser?.kind === 'ladder') checkBits(source.dimensions, params.quantiser);
  const student = params.quantiser ? calibratedStudent(source, resolve(START_FILE)) : source.student;
  const teacher = engineTeacher(params, source.model, samples);
  await fitTrainingSettings(engine, { student, teacher }, params);
}

function artifactBytes({ model, growth, dimensions }: SourceModel, params: CampaignSettings): number {
  if (params.quantiser?.kind === 'ladder') {
    const max = uniformMatrixBytes(dimensions, MAX_LADDER_PLANES);
    const matrices = Math.min(max, matrixBudget(dimensions, params.quantiser.bits));
    return LADDER_HEADER_BYTES + matrices + vectorBytes(dimensions);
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

export function diskNeeds(
  source: SourceModel,
  params: CampaignSettings,
  folders: { readonly run: string; readonly artifact: string },
): DiskNeed[] {
  const { dimensions } = source;
  const start = { what: 'the calibrated student', path: folders.run, bytes: layOutStart(dimensions).bytes };
  const text = params.generated && { ...params.generated, seqLen: params.seq_len, vocab: dimensions.vocab };
  const lengths = stateLengths(dimensions, params);
  const { shards } = layOutCheckpoint({ step: 1, shards: params.checkpoint_shards, lengths });
  // A new checkpoint is complete before the oldest is pruned, so one more than is kept must fit.
  const count = Math.min(params.keep_checkpoints + 1, Math.ceil(params.steps / params.checkpoint_every));
  const checkpointBytes = sum(shards.map(({ bytes }) => bytes));
  return [
    ...(text ? [{ what: "the teacher's text", path: folders.run, bytes: textOffset(text) }] : []),
    ...(params.quantiser ? [start] : []),
    { what: counted(count, 'checkpoint'), path: folders.run, bytes: count * checkpointBytes },
    { what: 'the artifact', path: folders.artifact, bytes: artifactBytes(source, params) },
  ];
}
