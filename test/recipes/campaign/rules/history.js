// A campaign's events, made by hand: five steps over three windows, scored on two windows of three tokens.
import { naiveModelIdentity } from '../../../../dist/recipes/campaign/rules/derived.js';
import { memoryGeometry } from '../../../../dist/recipes/campaign/rules/memory.js';

export const digest = (byte) => `blake3:${String(byte).padStart(2, '0').repeat(32)}`;
export const PACKAGE_ID = `trp1_${'ab'.repeat(32)}`;

export const PARAMS = {
  model_dir: '../model',
  corpus: '../corpus.json',
  evaluation_corpus: '../held-out.json',
  teacher_cache: '../teacher.ttpr',
  report: '../report.json',
  artifact: '../model.gguf',
  from_config: { evaluation_corpus: 'held-out.json', artifact: 'model.gguf' },
  seq_len: 3,
  steps: 5,
  salt_planes: 2,
  state_policy: 'resident',
  packed_compute: 'exact',
  checkpoint_every: 2,
  checkpoint_shards: 1,
  timing_warmup_steps: 1,
  adam: { lr: 2e-3, beta1: 0.9, beta2: 0.999, eps: 1e-8, weight_decay: 0.01 },
  growth: { intermediate_size: 8, seed: '39' },
};

const SOURCE = {
  layers: 1,
  hidden: 4,
  intermediate: 6,
  vocab: 8,
  heads: 2,
  kv_heads: 1,
  head_dim: 2,
  tied_head: true,
};

export const INPUT_SUMMARY = {
  engine: { name: 'native', numerics: 1 },
  digests: {
    model_config_file: digest(1),
    source_model: digest(2),
    initial_student_model: digest(3),
    corpus_file: digest(4),
    corpus: digest(5),
    teacher_cache: digest(6),
    evaluation_corpus_file: digest(7),
    evaluation_corpus: digest(8),
    growth_receipt: digest(9),
  },
  source: SOURCE,
  student_intermediate: 8,
  windows: 3,
  evaluation_windows: 2,
};

export const event = (type, data) => ({ type, data });
export const record = (stage, kind, data, launch = 1) => event('stage.record', { stage, launch, kind, data });
export const sealed = (stage) => event('stage.sealed', { stage });

export function scored(stage, evaluation, model, perplexity) {
  const loss = 2 * Math.log(perplexity);
  const score = { token_count: 4, negative_log_likelihood: 2 * loss, perplexity: Math.exp(loss / 2) };
  return [
    ...[0, 1].map((index) => record(stage, 'window', { evaluation, index, negative_log_likelihood: loss })),
    record(stage, 'score', { evaluation, model, ...score }),
    sealed(stage),
  ];
}

export function beforeTraining() {
  const memory = memoryGeometry({ ...SOURCE, intermediate: 8 }, PARAMS);
  return [
    event('run.created', { source_digest: digest(10) }),
    event('input.frozen', { path: '../model/config.json', digest: digest(1) }),
    event('input.frozen', { path: '../corpus.json', digest: digest(4) }),
    event('input.frozen', { path: '../held-out.json', digest: digest(7) }),
    event('attempt.started', { attempt: 1 }),
    record('prepare', 'prepared', { ...structuredClone(INPUT_SUMMARY), fingerprint: digest(11), memory }),
    sealed('prepare'),
    ...scored('score-source', 'source-fp', digest(2), 2),
    ...scored('score-grown', 'grown-fp', digest(3), 2),
    ...scored('score-naive', 'naive-salt-ptq', naiveModelIdentity(digest(3), 2), 900),
  ];
}

/** A step's loss is its launch times 100, plus the step. */
export function* training({ launch, from, to, checkpoints }) {
  const machine = { instruction_set: 'avx2', threads: 2, recompute_activations: false };
  yield record('train', 'segment', { resumed_from_step: from, ...machine }, launch);
  for (let step = from + 1; step <= to; step++) {
    const values = {
      loss: 100 * launch + step,
      window: (step - 1) % 3,
      elapsed_us: 2000,
      peak_resident_bytes: step,
    };
    yield event('stage.metric', { stage: 'train', launch, step, values });
    if (checkpoints.includes(step)) yield event('checkpoint.saved', { stage: 'train', launch, step });
  }
}

export function afterTraining() {
  const { source_model, initial_student_model, growth_receipt } = INPUT_SUMMARY.digests;
  const identities = { fingerprint: digest(11), source_model, initial_student_model, growth_receipt };
  return [
    sealed('train'),
    record('export', 'artifact', {
      package_id: PACKAGE_ID,
      digest: digest(12),
      physical_bytes: 8016,
      scale_max_abs_error: 0,
      reconstruction_max_abs_delta: 0,
      reconstruction_squared_error_sum: 44,
      reconstruction_element_count: 176,
      provenance: { ...identities, completed_step: 5, salt_planes: 2 },
    }),
    event('evidence.recorded', { stage: 'export', path: '../model.gguf', digest: digest(12), bytes: 8016 }),
    sealed('export'),
    ...scored('score-artifact', 'training-salt-artifact', PACKAGE_ID, 3),
  ];
}

/** The first attempt crashes at step 3, one step after its checkpoint. */
export function crashedAndResumed() {
  return [
    ...beforeTraining(),
    ...training({ launch: 1, from: 0, to: 3, checkpoints: [2] }),
    event('attempt.started', { attempt: 2 }),
    ...training({ launch: 2, from: 2, to: 5, checkpoints: [4, 5] }),
    ...afterTraining(),
  ];
}

/** `drafts` is a list, or a function that yields one afresh. An event's seq is its place, from 1. */
export function historyOf(drafts, params = PARAMS, stages = []) {
  return {
    plan: { params, stages },
    folder: '/whale/checkpoints',
    *events() {
      let seq = 0;
      for (const draft of Array.isArray(drafts) ? drafts : drafts()) yield { seq: ++seq, ...draft };
    },
  };
}
