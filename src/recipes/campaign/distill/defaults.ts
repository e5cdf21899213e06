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

export const LADDER_DEFAULTS = {
  bits: 3.5,
  teacher: 'sparse',
  steps: 192,
  /** Reduced if the model's context or the text is too short. */
  seqLen: 512,
  calibrationWindows: 64,
  /** Calibration chose each level to suit its neighbours, so a high rate undoes more than it teaches. */
  lr: 0.0001,
  gainRate: 10,
  beta2: 0.95,
  weightDecay: 0,
  warmupFraction: 0.1,
  finalLrFraction: 0,
  clipNorm: 1,
  seed: '0',
  heldOutTokens: 8192,
  validationTokens: 2048,
  /** How many times training pauses to validate, not counting step 0. */
  validations: 4,
} as const;

/** Changing these would make `distill` refuse the folders that it set up with them. */
export const ABSMEAN_DEFAULTS = {
  planes: 2,
  teacher: 'dense',
  steps: 256,
  seqLen: 32,
  heldOutTokens: 2048,
} as const;
