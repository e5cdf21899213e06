// Adds an archive to test/stored-formats/: a home, its runs' folders and a bundle, as this version writes them.
//   node scripts/store-formats.js NAME
import { execFileSync } from 'node:child_process';
import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { familyCampaign } from '../test/recipes/campaign/campaign-folder.js';
import { say, sha256, waitFor } from '../test/support/plans.js';
import { until } from '../test/support/sandbox.js';

const archive = join(import.meta.dirname, '../test/stored-formats', `${process.argv[2]}.tar.gz`);
if (!process.argv[2] || existsSync(archive))
  throw new Error('name a new archive; a stored one is never made again');

const saving = (step) =>
  `echo ${step} > kept/${step}; ${say({ type: 'checkpoint', step, files: [{ path: `kept/${step}`, digest: sha256(`${step}\n`) }] })}`;

const PLAN = {
  budget: '1h',
  inputs: ['data'],
  holdout: ['test.txt'],
  stages: {
    dev: {
      each: { n: [1, 2] },
      run: `${say({ type: 'metric', step: 1, loss: 'NaN' })}; mkdir dev-{{n}}; echo '{"score": {{n}}}' > dev-{{n}}/out.json`,
      outputs: ['dev-{{n}}'],
    },
    choose: { select: { among: 'dev', highest: 'dev-{{n}}/out.json#score' }, outputs: ['choice.json'] },
    test: {
      run: `mkdir -p kept; ${saving(1)}; ${saving(2)}; ${say({ type: 'release', path: 'kept/1' })}; echo >> starts; ${waitFor('go')}; cat test.txt dev-{{choose.n}}/out.json > result`,
      keep: ['kept'],
      outputs: ['result'],
    },
  },
};

const CAMPAIGN = {
  keep_checkpoints: 1,
  teacher_cache: 'sparse.ttpr',
  quantiser: { kind: 'ladder', bits: 6, calibration_windows: 2 },
  schedule: { warmup_steps: 2 },
  clip_norm: 1,
  windows_per_step: 2,
  shuffle_seed: 1,
  packed_compute: 'fast',
  engine: 'native',
};

const teardowns = [];
try {
  const box = await familyCampaign({ teardown: (remove) => teardowns.push(remove) }, 'qwen3', CAMPAIGN);
  await box.json(
    ...['campaign', 'teacher-cache', '--model-dir', 'model', '--corpus', 'corpus.json', '--sparse'],
    ...['--seq-len', String(box.config.seq_len), '--output', CAMPAIGN.teacher_cache],
  );
  box.write('auditor/first.key', (await box.json('audit', 'key')).key);
  writeFileSync(join(box.home, 'settings.yaml'), 'hook: {run: "true"}');
  await box.complete();
  await until(() => box.events('hook.ended').length > 0);
  await box.json('gc', '--delete');
  box.write('auditor/kept.head', (await box.json('audit', 'anchor')).note);

  box.write('paused/data/rows', 'one\n');
  box.write('paused/test.txt', 'held out\n');
  box.write('paused/plan.yaml', PLAN);
  const { id } = await box.json('run', 'paused/plan.yaml', '--detach');
  await until(() => box.exists('paused/starts'));
  await box.json('pause', id);
  box.write('paused/plan.yaml', { ...PLAN, budget: '2h' });
  await box.json('amend', id, '--reason', 'more time');

  await box.json('audit', 'rotate', '--reason', 'routine');
  await box.json('audit', 'export', 'checkpoints', '--output', 'auditor/campaign.bundle');
  await box.json('audit', 'export', id, '--evidence', '--output', 'auditor/plan.bundle');
  await box.json('backup', '--output', '../backup');
  const tidy = ['--transform=s/^backup/home/', '--owner=0', '--group=0', '--numeric-owner', '--sort=name'];
  execFileSync('tar', ['-czf', archive, '-C', box.root, ...tidy, 'backup', 'work']);
} finally {
  await Promise.all(teardowns.map((remove) => remove()));
}
