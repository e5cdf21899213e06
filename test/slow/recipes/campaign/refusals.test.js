import {
  closeSync,
  existsSync,
  linkSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import test from 'ava';
import { tryLock } from '../../../../dist/platform/files/locks.js';
import { familyCampaign, randomTokens, STOCK } from '../../../recipes/campaign/campaign-folder.js';

const SHARD = 'model/model-00001-of-00002.safetensors';

/** The contents of each file that is not the daemon's own bookkeeping. */
function userFiles(campaign) {
  const entries = readdirSync(campaign.work, { recursive: true, withFileTypes: true });
  const paths = entries
    .filter((entry) => entry.isFile())
    .map(({ parentPath, name }) => `${parentPath}/${name}`);
  return new Map(
    paths.filter((path) => !/\/\.tritium\/|\.lock$/.test(path)).map((path) => [path, readFileSync(path)]),
  );
}

test.serial(
  'each bad input is refused by name with nothing touched, and the corrected campaign runs',
  async (t) => {
    const campaign = await familyCampaign(t, 'qwen2');
    const json = (name, value) => () => campaign.write(name, JSON.stringify(value));
    const modelConfig = JSON.parse(readFileSync(campaign.path('model/config.json'), 'utf8'));
    const original = userFiles(campaign);

    for (const [spoil, message] of [
      [() => truncateSync(campaign.path(SHARD), 3000), /model-00001-of-00002\.safetensors is truncated/],
      [
        json('model/config.json', { ...modelConfig, rms_norm_eps: 1e-6 }),
        /teacher_cache .*teacher\.ttpr was made from another model/,
      ],
      [json('corpus.json', STOCK.training.toReversed()), /teacher\.ttpr was made from another corpus/],
      [
        json('held-out.json', [...randomTokens(12), ...STOCK.training.slice(24, 36)]),
        /held-out\.json: window 1 is also a training window/,
      ],
      [
        json('held-out.json', { train_ids: STOCK.training }),
        /held-out\.json: it has the same tokens as corpus/,
      ],
      [
        json('held-out.json', randomTokens(13)),
        /evaluation_corpus .* has 13 tokens, .* not a multiple of seq_len 12/,
      ],
      [
        () => campaign.configure({ steps: 1e12, keep_checkpoints: 1e12 }),
        /has [\d.]+ .B free, but [\d.]+ PB is needed/,
      ],
      [json('report.json', { schema_version: 6 }), /report\.json exists and is another program's report/],
      [json('model.gguf', 'my own file'), /model\.gguf exists and .* never replaced/],
    ]) {
      spoil();
      const before = userFiles(campaign);

      campaign.failed(await campaign.run(), 2, message);

      t.deepEqual(userFiles(campaign), before);
      for (const path of before.keys()) rmSync(path);
      for (const [path, bytes] of original) writeFileSync(path, bytes);
    }
    t.is((await campaign.complete()).completed_step, 10);
  },
);

test.serial('the locks are taken before any model is read, and are never written', async (t) => {
  const campaign = await familyCampaign(t, 'qwen2');
  mkdirSync(campaign.path('checkpoints'));
  truncateSync(campaign.path(SHARD), 0);

  for (const name of ['checkpoints/campaign.lock', 'report.json.campaign.lock', 'model.gguf.campaign.lock']) {
    campaign.write(name, 'pid=dead');
    const lock = tryLock(campaign.path(name));
    campaign.failed(await campaign.run(), 5, new RegExp(name));
    if (name.startsWith('model')) {
      rmSync(campaign.path('model'), { recursive: true });
      campaign.failed(await campaign.run(), 5, new RegExp(name));
    }
    closeSync(lock);
    t.is(readFileSync(campaign.path(name), 'utf8'), 'pid=dead');
  }
});

test.serial('a lock that is a link or a folder is refused', async (t) => {
  const campaign = await familyCampaign(t, 'qwen2');
  const [precious, lock] = [campaign.path('precious'), campaign.path('report.json.campaign.lock')];
  campaign.write('precious', 'keep me');

  for (const make of [
    () => symlinkSync(precious, lock),
    () => linkSync(precious, lock),
    () => mkdirSync(lock),
  ]) {
    make();
    campaign.failed(await campaign.run(), 2, /report\.json\.campaign\.lock/);
    rmSync(lock, { recursive: true });
  }
  t.is(readFileSync(precious, 'utf8'), 'keep me');
});

test.serial('a run that diverges names the step, and leaves its last good checkpoint', async (t) => {
  // Each step multiplies every weight by about -1000.
  const campaign = await familyCampaign(t, 'qwen2', {
    steps: 100,
    checkpoint_every: 1,
    adam: { lr: 1, weight_decay: 1000 },
  });

  const result = await campaign.run();

  const { completed_step: saved, step_losses: losses } = campaign.report();
  campaign.failed(result, 1, new RegExp(`step ${saved + 1}\\b.*finite`));
  t.true(saved > 0 && losses.every(Number.isFinite));
  t.true(existsSync(campaign.path(`checkpoints/step_${saved}_shard_0000.tdcp`)));
  t.false(existsSync(campaign.path('model.gguf')));
  t.like(await campaign.tritium('verify'), { status: 0 });
});
