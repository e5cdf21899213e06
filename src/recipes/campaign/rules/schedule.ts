/** The windows and learning rate of each step. Both follow from the step's number, so there is no state to resume. */
import type { CampaignParams } from './params.js';
import { permutation, splitMix64 } from './random.js';
import { worldSize } from './ranks.js';

type Batching = Pick<CampaignParams, 'windows_per_step' | 'shuffle_seed' | 'generated' | 'engine'>;

/** The total over all ranks. */
export function windowsPerStep(params: Batching): number {
  return worldSize(params.engine) * (params.windows_per_step ?? 1);
}

export function windowPartition(params: Batching): string {
  return params.shuffle_seed === undefined ? 'contiguous-modulo-v1' : 'shuffled-epochs-splitmix64-v1';
}

/** Returns a function from a turn to its window. Turns read on through the epochs, each a pass over all windows. */
function epochOrder(windows: number, seed: bigint | undefined): (turn: number) => number {
  let latest: { epoch: number; order: Uint32Array } | undefined;
  return (turn) => {
    if (seed === undefined) return turn % windows;
    const epoch = Math.floor(turn / windows);
    if (latest?.epoch !== epoch) latest = { epoch, order: permutation(windows, splitMix64(seed, epoch)) };
    return latest.order[turn % windows] ?? 0;
  };
}

/** Keeps the order of the teacher's windows apart from the corpus's. It spells "generate". */
const GENERATED_DOMAIN = 0x67656e6572617465n;

/** Returns how many of the first `turns` windows that training takes are the teacher's own. */
export function generatedTurns(turns: number, share: number): number {
  return Math.floor(turns * share);
}

/**
 * Returns a function from a step to its windows. The corpus has `windows` of them, and the teacher's own are
 * numbered after those. The two kinds are interleaved evenly, and each has its own epochs.
 */
export function windowOrder(params: Batching, windows: number): (step: number) => number[] {
  const seed = params.shuffle_seed === undefined ? undefined : BigInt(params.shuffle_seed);
  const { windows: generatedWindows = 0, share = 0 } = params.generated ?? {};
  const ofCorpus = epochOrder(windows, seed);
  const ofTeacher = epochOrder(generatedWindows, seed === undefined ? seed : seed ^ GENERATED_DOMAIN);
  function windowAt(turn: number): number {
    const before = generatedTurns(turn, share);
    return generatedTurns(turn + 1, share) > before ? windows + ofTeacher(before) : ofCorpus(turn - before);
  }
  const length = windowsPerStep(params);
  return (step) => Array.from({ length }, (_, index) => windowAt((step - 1) * length + index));
}

/** A scheduled rate is rounded to f32, as the engine uses it, which also hides the last bit of the cosine. */
export function learningRate(
  { adam, schedule, steps }: Pick<CampaignParams, 'adam' | 'schedule' | 'steps'>,
  step: number,
): number {
  if (!schedule) return adam.lr;
  const { warmup_steps: warmup, decay, final_lr_fraction: floor } = schedule;
  if (step <= warmup) return Math.fround((adam.lr * step) / warmup);
  if (decay === 'none') return Math.fround(adam.lr);
  const cosine = Math.cos((Math.PI * (step - 1 - warmup)) / (steps - warmup));
  return Math.fround(adam.lr * (floor + ((1 - floor) * (1 + cosine)) / 2));
}

/** Returns the first step after `step` that is a multiple of `every`, or else `last`. */
export function nextDue(step: number, every: number, last: number): number {
  return Math.min(last, step - (step % every) + every);
}

/** Whether validation is due after a step. Step 0 is the student before any training. */
export function isValidated(params: Pick<CampaignParams, 'validate_every' | 'steps'>, step: number): boolean {
  const { validate_every: every, steps } = params;
  return every !== undefined && (step % every === 0 || step === steps);
}
