// Ladder campaigns that use every optional key, through the daemon, on the tiny example.
import { cpSync, readFileSync, statSync } from 'node:fs';
import test from 'ava';
import { near } from '../../../formats/helpers.js';
import {
  CampaignFolder,
  familyCampaign,
  flipByte,
  STOCK,
} from '../../../recipes/campaign/campaign-folder.js';
import { TEACHER, TEXT } from '../../../recipes/campaign/tiny-example.js';

const STEPS = 24;
// Starting processes is most of the work, so the tests run side by side, where idle threads would only spin.
process.env.TRITIUM_THREADS = '1';

/** The corpus is a folder, the validation corpus JSONL and the held-out one a plain text. */
function textCampaign(t) {
  const campaign = new CampaignFolder(t);
  const part = (from, to) => readFileSync(TEXT, 'utf8').slice(from, to);
  cpSync(TEACHER, campaign.path('model'), { recursive: true });
  campaign.write('texts/a.txt', part(0, 2500));
  campaign.write('validation.jsonl', JSON.stringify({ body: part(5000, 6000) }));
  campaign.write('held-out.txt', part(7000, 8000));
  campaign.configure({
    ...{ corpus: 'texts', evaluation_corpus: 'held-out.txt', text_field: 'body' },
    ...{
      validation_corpus: 'validation.jsonl',
      validate_every: 5,
      seq_len: 32,
      steps: STEPS,
      checkpoint_every: 8,
    },
    ...{ teacher_cache: undefined, teacher: 'live', windows_per_step: 2, shuffle_seed: 3, clip_norm: 1 },
    quantiser: { kind: 'ladder', bits: 3, calibration_windows: 8 },
    schedule: { warmup_steps: 3 },
    adam: { lr: 0.001, weight_decay: 0 },
    checkpoint_shards: 2,
  });
  return campaign;
}

let disturbed;

// It runs alone and first, so that nothing delays its signals.
test.serial('killed while it calibrates and trains, and paused, it still completes', async (t) => {
  const campaign = textCampaign(t);
  const pastMetric = (count) => () => campaign.spooled('metric') > count;

  t.like(await campaign.interrupt('calibrate', 'SIGKILL', () => true), { status: 1 });
  t.like(await campaign.interrupt('train', 'SIGKILL', pastMetric(12)), { status: 1 });
  t.not((await campaign.interrupt('train', 'SIGTERM', pastMetric(campaign.spooled('metric') + 1))).status, 0);
  for (const file of ['checkpoints/calibrated.tlst', 'texts/a.txt']) {
    flipByte(campaign.path(file));
    campaign.failed(await campaign.run(), 3, new RegExp(file.split('/')[1]));
    flipByte(campaign.path(file));
  }
  // As when transformers adds to a snapshot in the hub's cache.
  campaign.write('model/generation_config.json', { eos_token_id: 7 });
  disturbed = await campaign.complete();

  t.true(disturbed.segments.length > 1);
  t.like(await campaign.tritium('verify'), { status: 0 });
});

test('undisturbed, it gives the same artifact, keeps to its bits, and is reproduced stage by stage', async (t) => {
  const campaign = textCampaign(t);

  const { stdout, stderr } = await campaign.run();

  const report = JSON.parse(stdout);
  for (const key of [
    'step_losses',
    'step_learning_rates',
    'step_gradient_norms',
    'validation',
    'quantisation',
  ])
    t.deepEqual(disturbed[key], report[key]);
  t.is(disturbed.artifact.package_id, report.artifact.package_id);
  const { quantisation, evaluation, validation } = report;
  t.true(quantisation.bits_per_weight > 2.95 && quantisation.bits_per_weight <= 3);
  t.false('naive_salt_ptq' in evaluation);
  const naive = ['--corpus', 'held-out.txt', '--seq-len', '32', '--naive', '2'];
  t.true(evaluation.perplexity < (await campaign.json('campaign', 'score', TEACHER, ...naive)).perplexity);
  t.deepEqual(
    validation.map(({ step }) => step),
    [0, 5, 10, 15, 20, 24],
  );
  t.regex(stderr, /step 10 {2}validation perplexity \d/);
  const flags = ['--corpus', 'validation.jsonl', '--text-field', 'body', '--seq-len', '32'];
  near(
    t,
    (await campaign.json('campaign', 'score', 'model.gguf', ...flags)).perplexity,
    validation.at(-1).perplexity,
    1e-6,
  );
  t.like(await campaign.tritium('verify'), { status: 0 });

  const replay = async (...more) =>
    (await campaign.json('audit', 'replay', 'work', ...more)).replays.map(
      ({ what, verdict }) => `${what}: ${verdict}`,
    );
  // The cosine must still be that of all 24 steps.
  t.deepEqual(await replay('--from', '0', '--to', '16'), ['steps 1 to 16: reproduced']);
  const stages = ['export', 'score-source', 'calibrate', 'score-calibrated', 'score-artifact', 'compare'];
  t.deepEqual(await replay(), [
    'steps 17 to 24: reproduced',
    ...stages.map((name) => `stage ${name}: reproduced`),
  ]);
});

test('a grown Qwen with no tokenizer is calibrated too, once its validation is kept apart', async (t) => {
  const campaign = await familyCampaign(t, 'qwen2', {
    quantiser: { kind: 'ladder', bits: 8 },
    growth: { intermediate_size: 64, seed: 7 },
    validation_corpus: 'validation.json',
  });
  campaign.write('validation.json', STOCK.held_out.slice(STOCK.seq_len, 2 * STOCK.seq_len));
  campaign.failed(await campaign.run(), 2, /validation\.json: window 0 is also in evaluation_corpus/);
  campaign.write('validation.json', STOCK.held_out.slice(1, 1 + STOCK.seq_len));

  const { quantisation, validation, schema_version, memory } = await campaign.complete();

  // The one shard has a header of 45 bytes, then the masters and both moments.
  const stateBytes = statSync(campaign.path('checkpoints/step_10_shard_0000.tdcp')).size - 45;
  t.is(schema_version, 7);
  t.deepEqual(memory, {
    trained_parameter_count: stateBytes / 12,
    master_bytes: stateBytes / 3,
    moment_bytes: (2 * stateBytes) / 3,
    training_state_bytes: stateBytes,
    gpu_training_state_bytes: 0,
    host_training_state_bytes: stateBytes,
  });

  near(t, quantisation.calibration.perplexity_over_source, 1, 0.1);
  t.deepEqual(
    validation.map(({ step }) => step),
    [0, 4, 8, 10],
  );
});

test('distill with no options ends near the source, and says how to use the result', async (t) => {
  const box = new CampaignFolder(t);

  const [{ stdout, stderr, status }, alone] = await Promise.all([
    box.tritium('distill', TEACHER, '--text', TEXT),
    box.json('distill', TEACHER, '--text', TEXT, '--generated-share', '0', '--output', 'alone'),
  ]);

  t.is(status, 0, stderr);
  const { quantisation, generated, evaluation } = JSON.parse(box.read('teacher-ternary/report.json'));
  t.like(generated, { share: 0.75 });
  t.like(JSON.parse(box.read('alone/report.json')), {
    teacher: { kind: 'sparse', entries: 124 },
    generated: undefined,
  });
  t.true(quantisation.bits_per_weight <= 3.5);
  t.true(quantisation.perplexity_over_source < 1.35);
  t.true(evaluation.perplexity < quantisation.calibration.perplexity);
  near(t, evaluation.perplexity, alone.evaluation.perplexity, 0.03);
  t.regex(stdout, /3\.\d\d bits a weight, at \d\.\d{3} times the source's perplexity/);
  const commands = [...stdout.matchAll(/^ {2}tritium (.*)$/gm)].map(([, line]) => line.match(/'.*'|\S+/g));
  t.is(commands.length, 3);
  for (const words of commands) t.like(await box.tritium(...words), { status: 0 });
});

test('absmean gives its pinned artifact, and a repeated command keeps that method', async (t) => {
  const box = new CampaignFolder(t);
  const words = ['distill', TEACHER, '--text', TEXT, '--steps', '8', '--held-out-tokens', '128'];

  const first = await box.json(...words, '--quantiser', 'absmean');

  t.is(first.artifact.package_id, 'trp1_3be810b96e12c66a416ea423b898da084def3b02e95f14b2f83b0360e6447197');
  t.deepEqual(await box.json(...words), first);
});
