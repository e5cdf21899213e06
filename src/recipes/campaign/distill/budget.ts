/** Chooses the number of steps with which a whole campaign uses most of its budget, and ends inside it. */
import { TritiumError } from '../../../errors.js';
import { F32_BYTES } from '../../../formats/bytes.js';
import type { CampaignConfig } from '../config/schema.js';
import type { Dimensions } from '../rules/records.js';
import { stateLengths } from '../rules/state.js';
import { sum } from '../rules/tensors.js';
import { CALIBRATED_DEFAULTS, type Schedule } from './defaults.js';
import { defaultCheckpointInterval, windowsToWrite } from './methods.js';
import type { Timings } from './timing.js';

/** The rest of the budget is for its grace period, for errors in the estimate, and for work that a crash loses. */
const TARGET_SHARE = 0.8;
const MAX_STEPS = 1_000_000;
/** To score it before training, to train it and to export it. */
const STUDENT_LOADS = 3;
/** A stage's guard, its isolation and its tokenizer together take about as long again as its process's start. */
const START_FACTOR = 2;
/** A checkpoint is written, synced, and hashed twice. The export reads the last one. */
const CHECKPOINT_BYTES_PER_MS = 200e3;
/** The ledger takes a step's events at least this fast. It matters only for a tiny model. */
const MIN_STEP_MS = 1;
/** The source and the calibrated student, and then the artifact beside its source. */
const HELD_OUT_PASSES = 4;
const GENERAL_TOKENS = 5000;

export interface Costing {
  readonly timings: Timings;
  /** Nearly every stage starts the engine and loads the model. */
  readonly stages: number;
  readonly engineStartMs: number;
  readonly model: Dimensions;
  /** Only its number of steps, and what follows from that, is still open. */
  readonly config: CampaignConfig;
  readonly schedule: Schedule;
  readonly share: number;
  readonly heldOutTokens: number;
  readonly checkpointEvery: number | undefined;
}

export function estimatedMs(costing: Costing, steps: number): number {
  const { timings, config, schedule } = costing;
  const { pauses, validationTokens } = CALIBRATED_DEFAULTS;
  const windowsIn = (tokens: number) => Math.ceil(tokens / config.seq_len);
  const turns = steps * (config.windows_per_step ?? 1);
  const interval =
    costing.checkpointEvery ?? defaultCheckpointInterval(steps, schedule.maxCheckpointInterval);
  const checkpointBytes = 3 * F32_BYTES * sum(stateLengths(costing.model, config));
  const scoredTokens =
    HELD_OUT_PASSES * costing.heldOutTokens + 2 * GENERAL_TOKENS + (pauses + 1) * validationTokens;
  return sum([
    costing.stages * (START_FACTOR * timings.startProcess + costing.engineStartMs + timings.loadModel),
    STUDENT_LOADS * timings.loadStudent,
    timings.write * windowsToWrite(turns, costing.share, schedule, config.seq_len),
    timings.observe * Math.min(schedule.calibrationWindows, turns) + timings.round,
    Math.max(MIN_STEP_MS, timings.step) * steps,
    ((Math.ceil(steps / interval) + 1) * checkpointBytes) / CHECKPOINT_BYTES_PER_MS,
    timings.score * windowsIn(scoredTokens) + timings.scoreNatively * windowsIn(costing.heldOutTokens),
  ]);
}

export function stepsWithin(budgetMs: number, costing: Costing): number {
  const fits = (steps: number) => estimatedMs(costing, steps) <= TARGET_SHARE * budgetMs;
  if (!fits(1)) {
    const seconds = Math.ceil(estimatedMs(costing, 1) / TARGET_SHARE / 1000);
    const least = seconds < 120 ? `${seconds}s` : `${Math.ceil(seconds / 60)}m`;
    throw new TritiumError(
      'input',
      `--budget leaves no time to train, since calibration and the scores need about ${least} on this machine; raise it, or name --steps`,
    );
  }
  let [low, high] = [1, MAX_STEPS];
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    [low, high] = fits(middle) ? [middle, high] : [low, middle - 1];
  }
  return low;
}
