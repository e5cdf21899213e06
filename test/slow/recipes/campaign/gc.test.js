import { readdirSync, statSync } from 'node:fs';
import test from 'ava';
import { CampaignFolder } from '../../../recipes/campaign/campaign-folder.js';
import { TEACHER, TEXT } from '../../../recipes/campaign/tiny-example.js';

const FLAGS = ['--steps', '8', '--planes', '1', '--held-out-tokens', '256', '--output', '.'];

test('a campaign gives up its cache and checkpoints, and still repeats, verifies and exports', async (t) => {
  const box = new CampaignFolder(t);
  const distill = (...flags) => box.json('distill', TEACHER, '--text', TEXT, ...FLAGS, ...flags);
  const steps = () => readdirSync(box.path('checkpoints')).filter((name) => name.startsWith('step_'));
  const first = await distill();
  const doomed = ['teacher.ttpr', ...steps().map((name) => `checkpoints/${name}`)];
  const bytes = doomed.reduce((sum, path) => sum + statSync(box.path(path)).size, 0);
  const [report, launches] = [box.read('report.json'), box.events('launch.started').length];

  t.like(await box.json('gc', '--delete', '--keep-checkpoints', '0'), { bytes });

  t.deepEqual(await distill(), first);
  t.deepEqual(
    doomed.filter((path) => box.exists(path)),
    [],
  );
  t.deepEqual([box.read('report.json'), box.events('launch.started').length], [report, launches]);
  await box.json('audit', 'export', first.run, '--evidence', '--output', 'run.bundle');
  for (const subject of [[], ['run.bundle']])
    t.like(await box.json('verify', ...subject), {
      runs: [{ evidence: 'checked', pruned: { inputs: ['../teacher.ttpr'] } }],
    });
  box.failed(await box.tritium('audit', 'replay', first.run), 6, /no checkpoint left, after `tritium gc`/);
  box.failed(await box.tritium('amend', first.run, '--reason', 'more'), 2, /teacher.ttpr was pruned/);

  const again = await distill('--fresh');
  t.true(box.exists('checkpoints/recovery'));
  await box.json('gc', '--delete');
  t.false(box.exists('checkpoints/recovery'));
  box.failed(
    await box.tritium('audit', 'replay', again.run),
    6,
    /pruned .*teacher.ttpr, which a replay needs/,
  );
});
