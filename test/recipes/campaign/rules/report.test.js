import test from 'ava';
import { campaignRules } from '../../../../dist/recipes/campaign/rules/index.js';
import { near } from '../../../formats/helpers.js';
import {
  beforeTraining,
  crashedAndResumed,
  event,
  historyOf,
  PACKAGE_ID,
  PARAMS,
  training,
} from './history.js';
import { LADDER_PARAMS, ladderHistory } from './ladder-history.js';

const textOf = (events) => [...campaignRules.report.render(historyOf(events))].join('');
const reportOf = (events) => JSON.parse(textOf(events));
const keysOf = (object) => Object.keys(object).join(' ');

test('there is no report until the inputs have passed their checks', (t) => {
  t.is(campaignRules.report.render(historyOf(beforeTraining().slice(0, 5))), null);
});

test("the report has every key of upstream's schema 6, in order, and adds only at the top level", (t) => {
  const { producer, engine, step_losses, measured_peak_memory_bytes, segments, ...report } =
    reportOf(crashedAndResumed());

  t.true([producer, engine, step_losses, measured_peak_memory_bytes, segments].every(Boolean));
  t.like(report, { schema_version: 6, world_size: 1, window_partition: 'contiguous-modulo-v1' });
  t.deepEqual(
    [report.hardware, report.cuda_memory_segments, report.step_timings[0].rank_evidence],
    [[], [], []],
  );
  const { input_hashes, step_timings, memory, artifact, evaluation } = report;
  const sections = [report, input_hashes, step_timings[0], memory, artifact, evaluation];
  t.deepEqual([...sections, evaluation.naive_salt_ptq, evaluation.grown_fp].map(keysOf), [
    'schema_version plan_fingerprint state_policy packed_compute world_size window_partition hardware input_hashes completed_step resumed_from_step configured_steps timing_warmup_steps checkpoint_path step_timings memory cuda_memory_segments artifact evaluation',
    'campaign_config_file model_config_file source_model initial_student_model corpus_file corpus teacher_cache evaluation_corpus_file evaluation_corpus',
    'step window_index warmup training_elapsed_ms_excluding_checkpoint rank_evidence',
    'packed_parameter_bytes packed_code_bytes packed_scale_bytes dense_parameter_bytes host_optimizer_bytes fleet_host_optimizer_bytes host_adapter_master_bytes logical_host_training_state_bytes resident_training_state_bytes optimizer_state_device_fraction peak_optimizer_staging_bytes fleet_peak_optimizer_staging_bytes peak_live_requested_gradient_bytes materialized_gradient_bytes logical_peak_activation_bytes logical_naive_activation_bytes',
    'path package_id physical_bytes scale_max_abs_error reconstruction_max_abs_delta reconstruction_squared_error_sum reconstruction_element_count reconstruction_mse',
    'artifact_package_id corpus_path corpus_file_digest corpus_digest seq_len window_count token_count source_fp_negative_log_likelihood source_fp_perplexity naive_salt_ptq negative_log_likelihood perplexity relative_perplexity_delta_percent recovery_vs_naive_salt_ptq grown_fp',
    'method model_identity salt_planes negative_log_likelihood perplexity',
    'model_identity source_parameter_count grown_parameter_count negative_log_likelihood perplexity relative_perplexity_delta_percent',
  ]);
});

test('perplexities of 2, 900 and 3 are a recovery of 300 and a loss of 50%', (t) => {
  const { artifact, evaluation } = reportOf(crashedAndResumed());

  near(t, evaluation.recovery_vs_naive_salt_ptq, 300, 1e-12);
  near(t, evaluation.relative_perplexity_delta_percent, 50, 1e-12);
  t.like(artifact, { path: '/whale/model.gguf', package_id: PACKAGE_ID, reconstruction_mse: 0.25 });
  t.like(evaluation.grown_fp, {
    source_parameter_count: 164,
    grown_parameter_count: 188,
    relative_perplexity_delta_percent: 0,
  });
});

test('whole floats keep their point', (t) => {
  const text = textOf(crashedAndResumed());
  t.regex(text, /\n {4}"optimizer_state_device_fraction": 1\.0,\n/);
  t.regex(text, /\n {6}"training_elapsed_ms_excluding_checkpoint": 2\.0,\n/);
});

test("steps after a crashed attempt's last checkpoint are left out of the report", (t) => {
  const crashed = reportOf([
    ...beforeTraining(),
    ...training({ launch: 1, from: 0, to: 3, checkpoints: [2] }),
  ]);
  const resumed = reportOf(crashedAndResumed());

  t.like(crashed, { completed_step: 2, artifact: null, evaluation: null });
  t.deepEqual(crashed.step_losses, [101, 102]);
  t.deepEqual(resumed.step_losses, [101, 102, 203, 204, 205]);
  t.is(resumed.resumed_from_step, 2);
  t.deepEqual(
    resumed.step_timings.map(({ warmup }) => warmup),
    [true, false, true, false, false],
  );
  t.like(resumed.segments, [
    { attempt: 1, resumed_from_step: 0, completed_step: 2 },
    { attempt: 2, resumed_from_step: 2, completed_step: 5 },
  ]);
});

test('a discarded checkpoint takes its steps with it, and a pruned one does not', (t) => {
  const events = [...beforeTraining(), ...training({ launch: 1, from: 0, to: 4, checkpoints: [2, 4] })];
  const dropped = (checkpoint, as) => [
    ...events,
    event('checkpoint.dropped', { stage: 'train', checkpoint, as }),
  ];
  const retrained = [
    ...dropped(events.length, 'discarded'),
    ...training({ launch: 2, from: 2, to: 4, checkpoints: [4] }),
  ];

  t.deepEqual(reportOf(dropped(events.length - 3, 'pruned')).step_losses, [101, 102, 103, 104]);
  t.deepEqual(reportOf(dropped(events.length, 'discarded')).step_losses, [101, 102]);
  t.deepEqual(reportOf(retrained).step_losses, [101, 102, 203, 204]);
  t.deepEqual(campaignRules.validate(historyOf(retrained)), []);
});

test('a reset voids what the stage had recorded', (t) => {
  const resets = ['train', 'export', 'score-artifact'].map((stage) => event('stage.reset', { stage }));

  const report = reportOf([...crashedAndResumed(), ...resets]);

  t.like(report, { completed_step: 0, resumed_from_step: 0, artifact: null });
  t.deepEqual([report.step_timings, report.segments], [[], []]);
});

test("a long campaign's report comes in small pieces", (t) => {
  const steps = 100_000;
  function* events() {
    yield* beforeTraining();
    yield* training({ launch: 1, from: 0, to: steps, checkpoints: [steps] });
  }

  const pieces = [...campaignRules.report.render(historyOf(events, { ...PARAMS, steps }))];

  t.true(pieces.every((piece) => piece.length < 100_000));
  t.is(JSON.parse(pieces.join('')).step_timings.length, steps);
});

test("a ladder's report has each rate, norm and validation once, and what its bits bought", (t) => {
  const report = JSON.parse(
    [...campaignRules.report.render(historyOf(ladderHistory(), LADDER_PARAMS))].join(''),
  );

  t.like(report, { teacher: { kind: 'live' }, input_hashes: { teacher_cache: null }, windows_per_step: 2 });
  t.is(report.step_windows.join(' '), '0,1 2,0 1,2 0,1 2,0');
  t.deepEqual(report.step_learning_rates, [0.5, 1, 1, 0.75, 0.25]);
  t.deepEqual(report.step_gradient_norms, [1, 2, 3, 4, 5]);
  t.deepEqual(
    report.validation.map(({ step }) => step),
    [0, 2, 4, 5],
  );
  const { calibration, ...quantisation } = report.quantisation;
  t.like(quantisation, { parameter_count: 188, tensor_bytes: 220, bits_per_weight: 1760 / 188 });
  near(t, quantisation.perplexity_over_source, 1.5, 1e-12);
  near(t, calibration.perplexity_over_source, 2, 1e-12);
});

test("a ladder's report says where its training state is kept", (t) => {
  const engine = { name: 'torch', device: 'cuda' };
  const stateBytes = (changes) => {
    const history = historyOf(ladderHistory(), { ...LADDER_PARAMS, ...changes });
    const { memory } = JSON.parse([...campaignRules.report.render(history)].join(''));
    return { gpu: memory.gpu_training_state_bytes, host: memory.host_training_state_bytes };
  };

  // A master and two moments take 12 bytes, for each of 176 weights and 52 gains.
  t.deepEqual(stateBytes({ state_policy: 'host-offload' }), { gpu: 0, host: 2736 });
  t.deepEqual(stateBytes({ engine }), { gpu: 2736, host: 0 });
  t.deepEqual(stateBytes({ engine, state_policy: 'host-offload' }), { gpu: 624, host: 2112 });
});
