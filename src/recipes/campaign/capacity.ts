/** Whether a campaign fits in memory and on disk, decided before it starts. */
import { existsSync, statfsSync, statSync } from 'node:fs';
import { freemem } from 'node:os';
import { dirname } from 'node:path';
import { TritiumError } from '../../errors.js';
import { formatBytes } from '../../views/format.js';
import { F32_BYTES } from '../../formats/bytes.js';
import type { Engine, ModelSource, Teacher, TrainingSettings } from './engine/engine.js';
import type { Dimensions } from './rules/records.js';
import { matrixLengths, sum } from './rules/tensors.js';
import { trainingSettings, type Settings } from './settings.js';

/** Node, the tokens and the buffers, beside what the engine holds. */
const RUNTIME_BYTES = 150e6;
const TRITS_A_BYTE = 4;

/** What the system can give without swapping, within this process's cgroup limit. */
function availableMemory(): number {
  return Math.min(freemem(), process.constrainedMemory() || Infinity);
}

/** A model that only scores or teaches holds little but its weights. */
export function checkFixedMemory(model: Dimensions, naivePlanes?: number, memory = availableMemory()): void {
  const bytesAWeight = naivePlanes === undefined ? F32_BYTES : naivePlanes / TRITS_A_BYTE;
  const needed = RUNTIME_BYTES + bytesAWeight * sum(matrixLengths(model));
  if (needed <= memory) return;
  throw new TritiumError(
    'input',
    `the model needs ${formatBytes(needed)} of memory, but ${formatBytes(memory)} is available; free some, or use a smaller model`,
  );
}

/** Why such a student does not fit, if it does not. */
async function shortage(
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

/** Activations are recomputed only where that is what makes the student fit, or where the config says. */
export async function fittingSettings(
  engine: Engine,
  { student, teacher }: { readonly student: ModelSource; readonly teacher: Teacher },
  params: Settings,
  memory = availableMemory(),
): Promise<TrainingSettings> {
  const choices = { auto: [false, true], always: [true], never: [false] }[params.recompute_activations];
  // Before and after training, one rank stands for any of them.
  const ranks = (await engine.identify()).ranks?.length;
  let problem: string | undefined;
  for (const recomputeActivations of choices) {
    const settings = trainingSettings(params, { teacher, recomputeActivations }, ranks);
    problem = await shortage(engine, student, settings, memory);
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

/** Needs that fall on one file system are added up. */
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
