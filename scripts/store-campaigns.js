// Adds an archive to test/stored-formats/unfinished/: a home with a campaign of each quantiser, killed in training.
//   node scripts/store-campaigns.js NAME
import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, mkdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { CampaignFolder, randomTokens } from '../test/recipes/campaign/campaign-folder.js';
import { writeModel } from '../test/recipes/campaign/golden-model.js';

const archive = join(import.meta.dirname, '../test/stored-formats/unfinished', `${process.argv[2]}.tar.gz`);
if (!process.argv[2] || existsSync(archive))
  throw new Error('name a new archive; a stored one is never made again');

const SHARED = { teacher_cache: undefined, teacher: 'live', seq_len: 8, steps: 40, keep_checkpoints: 1 };
const CAMPAIGNS = {
  absmean: { checkpoint_shards: 2, growth: { intermediate_size: 8, seed: 1 } },
  ladder: {
    quantiser: { kind: 'ladder', bits: 14, calibration_windows: 2 },
    adam: { lr: 0.01 },
    shuffle_seed: 1,
  },
};

const teardowns = [];
try {
  const box = new CampaignFolder({ teardown: (remove) => teardowns.push(remove) });
  const [top, stored] = [box.work, join(box.root, 'stored')];
  const tokens = randomTokens(64).map((token) => token % 8);
  const enter = (name) => (box.work = join(top, name));

  for (const [name, config] of Object.entries(CAMPAIGNS)) {
    enter(name);
    writeModel(box.path('model'));
    box.write('corpus.json', tokens.slice(0, 48));
    box.write('held-out.json', tokens.slice(48));
    box.write('campaign.json', { ...box.config, ...SHARED, ...config });
    await box.interrupt('train', 'SIGKILL', () => box.spooled('metric') > 5);
    if (box.exists('model.gguf')) throw new Error('it finished before it was killed; try again');
  }
  mkdirSync(stored);
  await box.json('backup', '--output', join(stored, 'home'));
  cpSync(top, join(stored, 'work'), { recursive: true });

  for (const name of Object.keys(CAMPAIGNS)) {
    enter(name);
    await box.complete();
    cpSync(box.path('report.json'), join(stored, 'work', name, 'expected.json'));
  }
  mkdirSync(dirname(archive), { recursive: true });
  const tidy = ['--owner=0', '--group=0', '--numeric-owner', '--sort=name'];
  execFileSync('tar', ['-czf', archive, '-C', stored, ...tidy, 'home', 'work']);
} finally {
  await Promise.all(teardowns.map((remove) => remove()));
}
