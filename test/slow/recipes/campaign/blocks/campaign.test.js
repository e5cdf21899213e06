// Block campaigns through the daemon, on the tiny example.
import { cpSync, readdirSync, readFileSync, rmSync, statSync } from 'node:fs';
import test from 'ava';
import { parameterCount } from '../../../../../dist/recipes/campaign/rules/tensors.js';
import { readModelFolder } from '../../../../../dist/recipes/campaign/model/folder.js';
import { near } from '../../../../formats/helpers.js';
import { CampaignFolder, flipByte } from '../../../../recipes/campaign/campaign-folder.js';
import { TEACHER, TEXT } from '../../../../recipes/campaign/tiny-example.js';

const STEPS = 12;
const QUANTISER = { kind: 'blocks', size: '280kB', calibration_windows: 8, train_codes: true };
// Starting processes is most of the work, so the tests run side by side, where idle threads would only spin.
process.env.TRITIUM_THREADS = '1';

function blockCampaign(t, quantiser = QUANTISER, sandbox = {}) {
  const campaign = new CampaignFolder(t, sandbox);
  const part = (from, to) => readFileSync(TEXT, 'utf8').slice(from, to);
  cpSync(TEACHER, campaign.path('model'), { recursive: true });
  campaign.write('corpus.txt', part(0, 2500));
  campaign.write('validation.txt', part(5000, 5500));
  campaign.write('held-out.txt', part(7000, 7500));
  campaign.configure({
    ...{ corpus: 'corpus.txt', evaluation_corpus: 'held-out.txt', validation_corpus: 'validation.txt' },
    ...{ teacher_cache: undefined, teacher: 'live', seq_len: 64, steps: STEPS, checkpoint_every: 4 },
    ...{ quantiser, adam: { lr: 0.003, weight_decay: 0 }, checkpoint_shards: 2 },
  });
  return campaign;
}

let disturbed;

// It runs alone and first, so that nothing delays its signals.
test.serial(
  'killed while it calibrates, trains and exports, it completes and leaves nothing behind',
  async (t) => {
    const campaign = blockCampaign(t);
    const leftovers = () =>
      readdirSync(campaign.path('checkpoints')).filter((name) => name.includes('scratch'));

    t.like(await campaign.interrupt('calibrate', 'SIGKILL', () => true), { status: 1 });
    t.like(await campaign.interrupt('train', 'SIGKILL', () => campaign.spooled('metric') > 7), { status: 1 });
    flipByte(campaign.path('checkpoints/calibrated.tbst'));
    campaign.failed(await campaign.run(), 3, /calibrated\.tbst/);
    flipByte(campaign.path('checkpoints/calibrated.tbst'));
    t.like(await campaign.interrupt('export', 'SIGKILL', () => leftovers().length > 0), { status: 1 });
    disturbed = await campaign.complete();

    t.true(disturbed.segments.length > 1);
    t.deepEqual(
      readdirSync(campaign.work, { recursive: true }).filter((name) => /scratch|\.tmp/.test(name)),
      [],
    );
    t.like(await campaign.tritium('verify'), { status: 0 });
  },
);

test('undisturbed, it gives the same bytes, keeps to its size, and is reproduced stage by stage', async (t) => {
  // Landlock is the stricter of the two kinds of isolation about the files that a stage may open.
  const campaign = blockCampaign(t, QUANTISER, { forbid: ['namespaces'] });

  const report = await campaign.complete();

  for (const key of ['step_losses', 'validation', 'quantisation', 'comparison'])
    t.deepEqual(disturbed[key], report[key]);
  t.is(disturbed.artifact.package_id, report.artifact.package_id);
  const { size } = statSync(campaign.path('model.gguf'));
  t.true(size <= 280_000 && size > 277_000, `${size} bytes`);
  const shards = [0, 1].map(
    (shard) => statSync(campaign.path(`checkpoints/step_${STEPS}_shard_000${shard}.tdcp`)).size,
  );
  near(t, shards[0] + shards[1], report.memory.training_state_bytes, 1e-4);
  const flags = ['--corpus', 'validation.txt', '--seq-len', '64'];
  const scored = await campaign.json('campaign', 'score', 'model.gguf', ...flags);
  near(t, scored.perplexity, report.validation.at(-1).perplexity, 1e-6);
  t.is(scored.bits_per_weight, report.quantisation.bits_per_weight);
  const { replays } = await campaign.json('audit', 'replay', 'work');
  const stages = ['export', 'score-source', 'calibrate', 'score-calibrated', 'score-artifact', 'compare'];
  t.deepEqual(
    replays.map(({ what, verdict }) => `${what}: ${verdict}`),
    ['steps 9 to 12: reproduced', ...stages.map((name) => `stage ${name}: reproduced`)],
  );
});

test('too few bits are refused with the minimum, which distill then meets with Q2_0, and says so', async (t) => {
  const campaign = blockCampaign(t);
  const flags = ['--for', 'llama.cpp', '--text', TEXT, '--steps', '4', '--output', 'small'];
  const distill = (...more) => campaign.tritium('distill', 'model', ...flags, ...more);

  const [bySize, byBits] = [await distill('--size', '10kB'), await distill('--bits', '2')];

  campaign.failed(
    bySize,
    2,
    /10000 bytes are too few for this model in llama.cpp's types; ask for at least \d+ \(/,
  );
  campaign.failed(byBits, 2, /2 bits a weight are too few/);
  t.false(campaign.exists('small'));
  const [, minimum] = /at least ([\d.]+)/.exec(byBits.stderr);
  const { status, stdout, stderr } = await distill('--bits', minimum);
  t.is(status, 0, stderr);
  t.regex(stdout, /Q2_0 needs a llama.cpp of August 2026.*\n {2}llama-completion -m small\/model.gguf/s);
  const { quantisation, memory } = JSON.parse(campaign.read('small/report.json'));
  t.true(quantisation.bits_per_weight <= Number(minimum) && quantisation.bits_per_weight > minimum - 0.02);
  t.is(
    quantisation.train_codes,
    memory.trained_parameter_count > parameterCount(readModelFolder(TEACHER).dimensions),
  );
});

test('what would stop the export is refused before any work', async (t) => {
  const campaign = blockCampaign(t, { kind: 'blocks', types: ['Q4_K'], padding: 'never' });
  const refused = async (message) => campaign.failed(await campaign.run('--fresh'), 2, message);

  await refused(/the allowed types do not fit all of this model's rows, whose widths are 96, 256/);
  campaign.configure({ quantiser: { kind: 'blocks' } });
  campaign.write('model/tokenizer.json', {
    ...JSON.parse(campaign.read('model/tokenizer.json')),
    normalizer: { type: 'Lowercase' },
  });
  await refused(/splits text in a way that llama.cpp is not known to have .*; distil it with the ladder/);
  rmSync(campaign.path('model/tokenizer.json'));
  await refused(/add the model's tokenizer, which llama.cpp needs/);

  t.deepEqual(campaign.recorded('stage.sealed'), []);
});
