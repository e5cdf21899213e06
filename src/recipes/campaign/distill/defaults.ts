/** The file names and defaults of `distill`. This file imports nothing, so that `--help` can quote it cheaply. */

export const CONFIG_FILE = 'campaign.json';
export const WORKSPACE_PATHS = {
  corpus: 'corpus.json',
  evaluation_corpus: 'held-out.json',
  validation_corpus: 'validation.json',
  teacher_cache: 'teacher.ttpr',
  checkpoint_dir: 'checkpoints',
  report: 'report.json',
  artifact: 'model.gguf',
} as const;

export const TEACHERS = ['sparse', 'dense', 'live'] as const;
export type TeacherKind = (typeof TEACHERS)[number];

/** A few long books, which take 16 MB and some seconds. More is read only if the steps need it. */
export const MAX_TOKENS_READ = 4_000_000;

/** A text beside the teacher's own: its share of training, and how far it is stretched to fill that share. */
export const TEXT_SHARE = { usual: 0.25, maxPasses: 4, maxTokens: 8 * MAX_TOKENS_READ } as const;

export const DEFAULT_LADDER_BITS = 3.5;

/** What the ladder and the block types have in common. */
export const CALIBRATED_DEFAULTS = {
  /** Reduced if the model's context or the text is too short. */
  seqLen: 512,
  beta2: 0.95,
  weightDecay: 0,
  warmupFraction: 0.1,
  finalLrFraction: 0,
  clipNorm: 1,
  seed: '0',
  heldOutTokens: 8192,
  validationTokens: 2048,
  /** How many times training pauses to validate, not counting step 0, and to save a checkpoint. */
  pauses: 4,
} as const;

export type Device = 'cpu' | 'gpu';

export interface Schedule {
  readonly steps: number;
  readonly windowsPerStep: number;
  readonly compute: 'exact' | 'fast';
  readonly calibrationWindows: number;
  /** How often training reads each window that the teacher wrote. */
  readonly passes: number;
  readonly maxCheckpointInterval: number;
}

/**
 * The first row for the device whose `maxParameters` the model does not exceed applies. A row with a `kind` is for
 * that quantiser alone: at a CPU's pace, more steps do little for block scales.
 */
// prettier-ignore
export const SCHEDULES: readonly (Schedule & { device: Device; maxParameters: number; kind?: 'blocks' })[] = [
  { device: 'cpu', maxParameters: 6e8,      steps: 160,  windowsPerStep: 1,  compute: 'exact', calibrationWindows: 160, passes: 1, maxCheckpointInterval: 100, kind: 'blocks' },
  { device: 'cpu', maxParameters: 6e8,      steps: 300,  windowsPerStep: 1,  compute: 'exact', calibrationWindows: 96,  passes: 1, maxCheckpointInterval: 100 },
  { device: 'cpu', maxParameters: Infinity, steps: 160,  windowsPerStep: 1,  compute: 'exact', calibrationWindows: 64,  passes: 1, maxCheckpointInterval: 50 },
  { device: 'gpu', maxParameters: 2e7,      steps: 500,  windowsPerStep: 16, compute: 'fast',  calibrationWindows: 64,  passes: 1, maxCheckpointInterval: 10_000 },
  { device: 'gpu', maxParameters: 2e8,      steps: 6000, windowsPerStep: 16, compute: 'fast',  calibrationWindows: 256, passes: 2, maxCheckpointInterval: 10_000 },
  { device: 'gpu', maxParameters: 4e9,      steps: 3000, windowsPerStep: 16, compute: 'fast',  calibrationWindows: 256, passes: 2, maxCheckpointInterval: 1500 },
  { device: 'gpu', maxParameters: Infinity, steps: 1000, windowsPerStep: 16, compute: 'fast',  calibrationWindows: 128, passes: 1, maxCheckpointInterval: 500 },
];

/** Without the teacher's own text, on any device. A cache of the teacher grows with the steps. */
// prettier-ignore
export const TEXT_ONLY_SCHEDULE: Schedule =
  { steps: 192, windowsPerStep: 1, compute: 'exact', calibrationWindows: 64, passes: 1, maxCheckpointInterval: 100 };

export interface Rates {
  /** In levels or codes. Calibration chose each to suit its neighbours, so a high rate undoes more than it teaches. */
  readonly lr: number;
  /** The gains train at this multiple of `lr`. */
  readonly gainRate: number;
  /** Only for blocks, whose codes stay frozen anyway if training them would not fit in memory. */
  readonly trainsCodes?: boolean;
}

/** The first row for the quantiser and device whose `maxBits` are not exceeded applies. */
// prettier-ignore
export const RATES: readonly (Rates & { kind: 'ladder' | 'blocks'; device: Device; maxBits: number })[] = [
  { kind: 'ladder', device: 'cpu', maxBits: Infinity, lr: 0.0005, gainRate: 2 },
  { kind: 'ladder', device: 'gpu', maxBits: 2.6,      lr: 0.003,  gainRate: 0.3 },
  { kind: 'ladder', device: 'gpu', maxBits: Infinity, lr: 0.001,  gainRate: 1 },
  { kind: 'blocks', device: 'cpu', maxBits: Infinity, lr: 0.0005, gainRate: 1,   trainsCodes: false },
  { kind: 'blocks', device: 'gpu', maxBits: 4,        lr: 0.002,  gainRate: 0.5, trainsCodes: true },
  { kind: 'blocks', device: 'gpu', maxBits: Infinity, lr: 0.001,  gainRate: 1,   trainsCodes: true },
];

/** The ladder's rates for `TEXT_ONLY_SCHEDULE`. */
export const TEXT_ONLY_LADDER_RATES: Rates = { lr: 0.0001, gainRate: 10 };

/** However long the schedule, the teacher writes no more than this. */
export const MAX_GENERATED_TOKENS = 2e9;

export const ABSMEAN_DEFAULTS = {
  planes: 2,
  steps: 256,
  seqLen: 32,
  heldOutTokens: 2048,
} as const;
