// The history of history.js again, as a ladder campaign with a schedule and validation would leave it.
import { afterTraining, beforeTraining, digest, event, PARAMS, record, scored, sealed } from './history.js';

export const LADDER_PARAMS = {
  ...PARAMS,
  teacher_cache: undefined,
  adam: { ...PARAMS.adam, lr: 1 },
  quantiser: { kind: 'ladder', bits: 10, calibration_windows: 2, gain_rate: 0.1 },
  schedule: { warmup_steps: 2, decay: 'cosine', final_lr_fraction: 0 },
  clip_norm: 1,
  windows_per_step: 2,
  validation_corpus: '../validation.json',
  validate_every: 2,
};

const RATES = [0.5, 1, 1, 0.75, 0.25];
const FIRST_WINDOWS = [0, 2, 1, 0, 2];

const metric = (launch, step, values) => event('stage.metric', { stage: 'train', launch, step, values });
const saved = (launch, step) => event('checkpoint.saved', { stage: 'train', launch, step });

function begun(launch, from) {
  const machine = { instruction_set: 'avx2', threads: 2, recompute_activations: false };
  return record('train', 'segment', { resumed_from_step: from, ...machine }, launch);
}

function taken(launch, step) {
  const [lr, window] = [RATES[step - 1], FIRST_WINDOWS[step - 1]];
  return metric(launch, step, {
    loss: 1,
    window,
    elapsed_us: 1,
    peak_resident_bytes: 1,
    lr,
    gradient_norm: step,
  });
}

/** One window, so two tokens are scored. */
function validated(launch, step) {
  const loss = 10 - step;
  return metric(launch, step, {
    validation_negative_log_likelihood: loss,
    validation_perplexity: Math.exp(loss / 2),
  });
}

/** The first launch dies after step 3, and the second between saving step 4 and validating it. */
export function ladderHistory() {
  const [before, after] = [beforeTraining(), afterTraining()];
  const dataOf = (events, kind) => events.find(({ data }) => data.kind === kind).data.data;
  const prepared = dataOf(before, 'prepared');
  prepared.validation_windows = 1;
  // 176 weights, the gains of 40 rows and the 12 gains of the norms, as f32.
  prepared.report_schema = 7;
  prepared.memory = {
    trained_parameter_count: 228,
    master_bytes: 912,
    moment_bytes: 1824,
    training_state_bytes: 2736,
    gpu_training_state_bytes: 0,
    host_training_state_bytes: 2736,
  };
  prepared.digests.validation_corpus_file = digest(20);
  delete prepared.digests.teacher_cache;
  // 36 rows of 4 weights take 3 + 1 bytes with one plane, and 4 rows of 8 take 3 + 4 with two. The norms take 48.
  const census = { matrix_bytes: 172, rows_by_planes: [36, 4, 0, 0], weights_by_planes: [144, 32, 0, 0] };
  dataOf(after, 'artifact').tensor_bytes = 220;
  return [
    event('input.frozen', { path: '../validation.json', digest: digest(20) }),
    ...before,
    record('calibrate', 'calibrated', { digest: digest(21), windows: 2, ...census }),
    event('evidence.recorded', {
      stage: 'calibrate',
      path: 'calibrated.tlst',
      digest: digest(21),
      bytes: 944,
    }),
    sealed('calibrate'),
    ...scored('score-calibrated', 'calibrated', digest(21), 4),
    ...[begun(1, 0), validated(1, 0), taken(1, 1), taken(1, 2), saved(1, 2), validated(1, 2), taken(1, 3)],
    ...[begun(2, 2), validated(2, 2), taken(2, 3), taken(2, 4), saved(2, 4)],
    ...[begun(3, 4), validated(3, 4), taken(3, 5), saved(3, 5), validated(3, 5)],
    ...after,
  ];
}
