import { execFileSync } from 'node:child_process';
import { chmodSync, mkdirSync, readdirSync, readlinkSync, rmSync, statSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { given } from '../../support/plans.js';
import { Sandbox } from '../../support/sandbox.js';

const filesIn = (box, folder) =>
  readdirSync(box.path(folder), { recursive: true })
    .filter((path) => statSync(box.path(folder, path)).isFile())
    .sort();

test('a checkout has the stored files, links to large ones, names the rest, and needs no folder or daemon', async (t) => {
  const stages = { a: { run: 'src/go.sh > out', outputs: ['out'] } };
  const files = { 'src/go.sh': '#!/bin/sh\necho first\n', 'src/.env': 'A=1', 'big/one': '', 'src/two': '' };
  const box = given(t, { inputs: ['src', 'big'], stages }, files);
  chmodSync(box.path('src/go.sh'), 0o750);
  mkdirSync(box.path('src/empty'));
  truncateSync(box.path('big/one'), 17 << 20);
  truncateSync(box.path('src/two'), 18 << 20);
  const plan = box.read('plan.yaml');
  const { id } = await box.json('run', 'plan.yaml', '--as', 'a');
  box.write('src/go.sh', '#!/bin/sh\necho second\n');
  box.write('plan.yaml', `${plan}\n# amended\n`);
  await box.json('amend', 'a', '--reason', 'another script');
  box.write('src/two', 'changed');
  for (const path of ['runs', 'src/go.sh', 'plan.yaml']) rmSync(box.path(path), { recursive: true });
  await box.killEverything();

  t.like(await box.json('checkout', 'a', '--output', 'new'), {
    run: id,
    plan: box.path('new/plan.yaml'),
    files: 1,
    linked: [{ path: 'big', to: box.path('big') }],
    omitted: [
      { path: 'src/.env', reason: 'secret' },
      { path: 'src/two', reason: 'changed' },
    ],
  });
  t.deepEqual(box.processes(), []);
  t.deepEqual(readdirSync(box.path('new/src')).sort(), ['empty', 'go.sh']);
  t.is(box.read('new/src/go.sh'), '#!/bin/sh\necho second\n');
  t.is(statSync(box.path('new/src/go.sh')).mode & 0o777, 0o750);
  t.is(readlinkSync(box.path('new/big')), box.path('big'));

  mkdirSync(box.path('old'));
  const { stdout } = await box.tritium('checkout', 'a', '--output', 'old', '--before-amendment', '1');
  t.regex(stdout, /big is a link to .*\n.*src\/.env is secret.*\n.*src\/two is missing/);
  t.deepEqual([box.read('old/plan.yaml'), box.read('old/src/go.sh')], [plan, files['src/go.sh']]);

  for (const name of readdirSync(join(box.home, 'store'))) rmSync(join(box.home, 'store', name));
  const before = readdirSync(box.work);
  for (const [args, status, message] of [
    [['--output', 'old'], 2, /old is not empty/],
    [['--output', 'x', '--before-amendment', '2'], 2, /has no amendment 2; give a number from 1 to 1/],
    [['--output', 'x'], 3, /the stored copy of src\/go.sh.* is missing or was altered/],
  ]) {
    const refused = await box.tritium('checkout', 'a', ...args);
    t.is(refused.status, status);
    t.regex(refused.stderr, message);
  }
  t.deepEqual(readdirSync(box.work), before);
});

test('inputs outside the plan stay inside the checkout, and Python finds the one beside it', async (t) => {
  const box = given(t, {}, { 'lib/rate.py': 'print("frozen")\n', 'far/notes': 'notes' });
  const stages = { a: { run: 'python -c "import rate" > out', outputs: ['out'] } };
  box.write('project/plan.yaml', { inputs: ['../lib', box.path('far/notes')], stages });
  box.env.PYTHONPATH = box.path('lib');
  const { id } = await box.json('run', 'project/plan.yaml');
  box.write('lib/rate.py', 'print("edited")\n');

  const { plan, absolute } = await box.json('checkout', id, '--output', 'new');
  const notes = join('.tritium/absolute', box.path('far/notes'));
  t.deepEqual(absolute, [{ path: box.path('far/notes'), copy: box.path('new', notes) }]);
  t.deepEqual(
    filesIn(box, 'new').filter((path) => !path.startsWith('project/.tritium')),
    [notes, 'lib/rate.py', 'project/plan.yaml'],
  );
  await box.json('run', plan);
  t.is(box.read('new/project/out'), 'frozen\n');
});

test('a holdout is only linked, and is copied on request once the selection is made', async (t) => {
  const stages = {
    dev: {
      each: { n: [1, 2] },
      run: `test -e ../go; echo '{"loss": {{n}}}' > {{n}}.json`,
      outputs: ['{{n}}.json'],
    },
    choose: { select: { among: 'dev', lowest: 'loss' }, outputs: ['choice.json'] },
    score: { run: 'cat test/rows', inputs: ['test'] },
  };
  const box = given(t, { name: 'a', holdout: ['test'], stages }, { 'test/rows': 'answers' });
  t.is((await box.tritium('run', 'plan.yaml')).status, 1);
  t.like(await box.json('checkout', 'a', '--output', '../one'), { files: 0, linked: [{ path: 'test' }] });
  t.regex(
    (await box.tritium('checkout', 'a', '--output', '../two', '--holdouts')).stderr,
    /not made its selection/,
  );

  box.write('../go', '');
  await box.json('run', 'plan.yaml');
  rmSync(box.path('test'), { recursive: true });
  t.like(await box.json('checkout', 'a', '--output', '../two'), {
    omitted: [{ path: 'test', reason: 'holdout' }],
  });
  await box.json('checkout', 'a', '--output', '../three', '--holdouts');
  t.is(box.read('../three/test/rows'), 'answers');
});

test("a run or a recipe's from before the content store gives its plan, and says what is lost", async (t) => {
  const box = new Sandbox(t);
  execFileSync('tar', ['-xzf', join(import.meta.dirname, '../../stored-formats/v3.tar.gz'), '-C', box.root]);
  const [campaign, plan] = (await box.json('status')).runs;
  const { status, stdout } = await box.tritium('checkout', plan.id, '--output', '../plan');
  t.is(status, 6);
  t.regex(stdout, /data\/rows is missing: the run is older than the content store/);
  t.regex(box.read('../plan/plan.yaml'), /data/);

  await box.tritium('checkout', campaign.id, '--output', '../campaign');
  t.deepEqual(filesIn(box, '../campaign'), ['campaign.json']);
});
