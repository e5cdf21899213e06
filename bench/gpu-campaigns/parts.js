/** Each part runs campaigns as a user would, and returns its results or throws. */
import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { until } from '../../test/support/sandbox.js';
import { generatedTokens } from '../../test/engine/support/models.js';
import { EXAMPLE } from './models.js';

const WINDOWS = 8;
const TIMEOUT_MS = 600_000;
const RUN = ['campaign', 'run', '--config', 'campaign.json'];

/** Corpora and a teacher cache, made once for all the campaigns that share them. */
function sharedInputs(bench, size, tokens, teacher) {
  return bench.once(`inputs ${size} ${tokens} ${teacher}`, async () => {
    const box = bench.sandbox();
    const { vocab } = bench.geometry(size);
    const files = {
      model_dir: await bench.model(size),
      corpus: box.write('corpus.json', generatedTokens(vocab, WINDOWS * tokens, 1)),
      evaluation_corpus: box.write('held-out.json', generatedTokens(vocab, tokens, 2)),
      teacher_cache: box.path('teacher.cache'),
    };
    await box.json(
      ...['campaign', 'teacher-cache', '--model-dir', files.model_dir, '--corpus', files.corpus],
      ...['--seq-len', String(tokens), '--output', files.teacher_cache, ...bench.engineFlags],
      ...(teacher === 'sparse' ? ['--sparse'] : []),
    );
    return files;
  });
}

async function campaign(bench, { size = 'small', tokens, teacher = 'sparse', ...config }) {
  const box = bench.sandbox();
  const steps = config.steps ?? bench.steps;
  const outputs = { checkpoint_dir: 'checkpoints', report: 'report.json', artifact: 'model.gguf' };
  const training = {
    seq_len: tokens,
    steps,
    checkpoint_every: steps,
    keep_checkpoints: 1,
    adam: { lr: 1e-4 },
  };
  const inputs = await sharedInputs(bench, size, tokens, teacher);
  const settings = { ...inputs, ...outputs, ...training, ...bench.engineKeys, ...config };
  writeFileSync(box.path('campaign.json'), JSON.stringify(settings));
  return box;
}

function summarise(report) {
  const times = report.step_timings.map((timing) => timing.training_elapsed_ms_excluding_checkpoint);
  const sorted = times.slice(1).sort((left, right) => left - right);
  const gigabytes = (bytes) => bytes && Number((bytes / 1e9).toFixed(2));
  const pool = report.cuda_memory_segments.at(-1)?.latest_or_terminal;
  return {
    gpu: report.hardware[0]?.device_name,
    first_step_ms: times[0],
    median_step_ms: sorted[Math.floor(sorted.length / 2)],
    mean_step_ms: Number((sorted.reduce((total, time) => total + time, 0) / sorted.length).toFixed(3)),
    gpu_peak_gb: gigabytes(pool?.pool_reserved_high_water_bytes),
    host_peak_gb: gigabytes(report.measured_peak_memory_bytes),
    losses: [report.step_losses[0], report.step_losses.at(-1)],
    gpu_seconds: report.gpu_seconds,
  };
}

async function verified(box, report) {
  await box.json('verify');
  const stage_seconds = Object.fromEntries(box.status().stages.map(({ name, seconds }) => [name, seconds]));
  await box.remove();
  return { ...summarise(report), package_id: report.artifact.package_id, stage_seconds };
}

async function timed(bench, config) {
  const box = await campaign(bench, config);
  box.env.BENCH_LAST_STEP = String(bench.steps);
  return verified(box, await box.json(...RUN));
}

/** As in a power cut: the daemon, the guard, the worker and the engine all die at once. */
async function killedAndResumed(bench, config) {
  const steps = 2 * bench.steps;
  const settings = { ...config, steps, checkpoint_every: bench.steps };
  const [box, undisturbed] = await Promise.all([campaign(bench, settings), campaign(bench, settings)]);
  const disturb = async () => {
    const { child } = box.start(RUN);
    const isDue = () => child.exitCode !== null || box.exists('checkpoints/manifest.tdcp');
    await until(isDue, 'a checkpoint', TIMEOUT_MS);
    await box.killEverything();
    return box.json(...RUN);
  };
  const [report, expected] = await Promise.all([disturb(), undisturbed.json(...RUN)]);
  await undisturbed.remove();
  assert.ok(report.segments.length > 1, 'the kill came after the last step');
  assert.deepEqual(report.step_losses, expected.step_losses);
  assert.equal(report.artifact.package_id, expected.artifact.package_id);
  return { resumed_from_step: report.resumed_from_step, ...(await verified(box, report)) };
}

/** Trains the large model until its only checkpoint is sealed, then cancels the run and deletes the files. */
async function large(bench, policy) {
  const config = { size: 'large', tokens: bench.tokens.at(-1), steps: 12, packed_compute: 'fast' };
  const box = await campaign(bench, { ...config, state_policy: policy });
  Object.assign(box.env, {
    BENCH_LAST_STEP: String(config.steps),
    BENCH_IS_LARGE: 'yes',
    TRITIUM_THREADS: '',
  });
  try {
    const { child, output } = box.start(RUN);
    const isTrained = () => box.status()?.stages.find(({ name }) => name === 'train').state === 'sealed';
    await until(() => child.exitCode !== null || isTrained(), 'training', TIMEOUT_MS);
    assert.ok(isTrained(), output.stderr);
    await box.tritium('cancel', box.status().id);
    const [{ data }] = box.events('checkpoint.saved');
    return { ...summarise(JSON.parse(box.read('report.json'))), checkpoint: data.files[0].digest };
  } finally {
    await box.remove();
  }
}

/** Runs `distill` twice, to check that calibration is also reproducible bit for bit. */
async function distilled(bench) {
  const text = bench.text ?? join(EXAMPLE, 'moby-dick.txt');
  const args = [
    'distill',
    await bench.model('small'),
    '--text',
    text,
    '--output',
    'out',
    ...bench.distillFlags,
  ];
  const [box, again] = [bench.sandbox(), bench.sandbox()];
  const [{ artifact, evaluation }, repeated] = await Promise.all([box.json(...args), again.json(...args)]);
  await again.remove();
  const report = JSON.parse(box.read('out/report.json'));
  const perplexities = [evaluation.source_fp_perplexity, evaluation.perplexity];
  const results = { engine: report.engine.name, perplexities, ...(await verified(box, report)) };
  assert.equal(
    repeated.artifact.package_id,
    artifact.package_id,
    `two packages differ: ${JSON.stringify(results)}`,
  );
  return results;
}

export function benchmarkParts(bench) {
  const timings = ['sparse', 'dense'].flatMap((teacher) =>
    ['exact', 'fast'].flatMap((mode) =>
      bench.tokens.map((tokens) => ({
        name: `${teacher} ${mode} ${tokens}`,
        run: () => timed(bench, { teacher, tokens, packed_compute: mode }),
      })),
    ),
  );
  return [
    ...timings,
    {
      name: 'killed',
      run: () => killedAndResumed(bench, { tokens: bench.tokens.at(-1), packed_compute: 'fast' }),
    },
    { name: 'distill', run: () => distilled(bench) },
    ...['resident', 'host-offload'].map((policy) => ({
      name: `large ${policy}`,
      run: () => large(bench, policy),
    })),
  ];
}
