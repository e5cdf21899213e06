// `gc` deletes from the content store only what no run needs, or what a finished run gives up on the record.
import { existsSync, readdirSync, renameSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { Client } from '../../../dist/index.js';
import { hashOf } from '../../audit/forgery.js';
import { refused } from '../../audit/history.js';
import { given, run, say, sha256 } from '../../support/plans.js';

const PLAN = { inputs: ['src'], stages: { make: { run: 'cat src/* > model', outputs: ['model'] } } };
const nameOf = (text) => `blake3-${hashOf(text)}`;
const stored = (box) =>
  readdirSync(join(box.home, 'store'), { recursive: true })
    .filter((name) => name !== '.incoming')
    .sort();
const names = (...texts) => texts.map(nameOf).sort();

test("gc frees leftovers, and a run's copies only when asked and when no other run keeps them", async (t) => {
  const box = given(t, '', {
    'a/plan.yaml': PLAN,
    'a/src/own': 'of a',
    'a/src/shared': 'shared',
    'b/plan.yaml': PLAN,
    'b/src/own': 'of b',
    'b/src/shared': 'shared',
    'c/plan.yaml': { inputs: ['src'], stages: { fail: { run: 'false' } } },
    'c/src/own': 'of c',
  });
  for (const name of 'abc') await box.tritium('run', `${name}/plan.yaml`);
  box.write(`../home/store/${nameOf('stray')}`, 'stray');
  box.write('../home/store/.incoming/.copy.tmp-0123456789ab', 'hal');
  for (const name of 'ac') rmSync(box.path(name), { recursive: true });

  t.regex(
    (await box.tritium('gc')).stdout,
    /content store\n +free +8 B +2 files that no run needs\n +keep +18 B +4 files/,
  );
  t.is(stored(box).length, 6);
  t.like(await box.json('gc', '--delete'), { bytes: 8 });
  t.deepEqual(stored(box), names('of a', 'of b', 'of c', 'shared'));

  const { store } = await box.json('gc', '--delete', '--copies', 'gone');

  t.like(store, { garbage: { files: 1 }, runs: { length: 2, 0: { name: 'a', copies: 2, why: null } } });
  t.regex(store.runs[1].why, /may still be resumed/);
  t.deepEqual(stored(box), names('of b', 'of c', 'shared'));
  refused(t, await box.tritium('gc', '--delete', '--copies', 'all'), /name the run/, 2);
  t.like(await box.json('gc', '--delete', '--copies', 'large'), { bytes: 0 });

  await box.json('gc', 'b', '--delete', '--copies', 'all');
  box.write('b/src/own', 'edited');
  t.deepEqual(stored(box), names('of c'));
  t.like((await box.json('verify')).runs, [
    { sources: { copies: 0, pruned: 2 } },
    { sources: { copies: 0, pruned: 2 }, not_checked: [{ path: 'src/own', reason: 'gone' }] },
  ]);
  await box.json('amend', 'b', '--reason', 'edited');
  await box.json('gc', '--delete');
  t.deepEqual(stored(box), names('edited', 'of c', 'shared'));
});

test('gc takes nothing from a submission that has stored its copies and not yet committed them', async (t) => {
  const files = Object.fromEntries(Array.from({ length: 300 }, (_, index) => [`src/${index}`, `${index}`]));
  const box = given(t, { ...PLAN, isolation: 'none' }, files);
  await box.daemon();
  const client = new Client({ home: box.home });
  let isRunning = true;
  const running = run(box).finally(() => (isRunning = false));

  while (isRunning) t.is((await client.collectCopies()).garbage.files, 0);

  t.like(await running, { status: 0 });
  t.is(stored(box).length, 300);
});

test("after a recovery, the lost ledger's copies stay until they are asked for", async (t) => {
  const box = given(t, PLAN, { 'src/code': 'the only copy' });
  await box.json('run', 'plan.yaml');
  await box.killDaemon();
  for (const name of ['ledger.db', 'ledger.db-wal']) rmSync(join(box.home, name), { force: true });
  await box.json('recover', '--reason', 'the disk failed');

  t.like(await box.json('gc', '--delete'), { bytes: 0, store: { of_lost_ledger: { files: 1 } } });
  t.deepEqual(stored(box), names('the only copy'));

  await box.json('gc', '--delete', '--copies', 'gone');
  t.deepEqual(stored(box), []);
});

const save = (step) =>
  `printf ${step} > kept/${step}; ${say({ type: 'checkpoint', step, files: [{ path: `kept/${step}`, digest: sha256(`${step}`) }] })}`;
const TRAINING = {
  inputs: ['.'],
  stages: {
    train: { run: `mkdir kept; ${save(1)}; ${save(2)}; echo > model`, keep: ['kept'], outputs: ['model'] },
  },
};

test('`inputs: [.]` pins no checkpoint, and a link from an own folder into the project is not followed', async (t) => {
  const box = given(t, TRAINING, { 'train.py': 'code' });
  await box.json('run', 'plan.yaml', '--as', 'one');
  await box.json('run', 'plan.yaml');
  renameSync(box.path('runs/one/kept'), box.path('saved'));
  symlinkSync('../../saved', box.path('runs/one/kept'));

  const { runs } = await box.json('gc', '--delete');

  t.regex(runs[0].kept[0].why, /behind a link that leaves the run's folder/);
  t.deepEqual([readdirSync(box.path('saved')), readdirSync(box.path('kept'))], [['1', '2'], ['2']]);
});

test('the tree of copies that a superseded run left is freed, unless it holds anything else', async (t) => {
  const box = given(t, { inputs: ['src'], stages: { fail: { run: 'false' } } }, { 'src/code': 'code' });
  const trees = [];
  for (const flags of [[], ['--fresh'], ['--fresh']]) {
    await run(box, ...flags);
    trees.push(`.tritium/${box.status().id}/sources`);
  }
  // As after a crash at the end of an attempt.
  for (const tree of trees) box.write(`${tree}/project/src/code`, 'code');
  box.write(`${trees[1]}/project/src/notes`, 'mine');

  await box.json('gc', '--delete');

  t.deepEqual(
    trees.map((tree) => existsSync(box.path(tree))),
    [false, true, true],
  );
});
