// What `gc` and pruning may delete is judged by content.
import { execFileSync } from 'node:child_process';
import { readdirSync, renameSync, rmSync, symlinkSync, utimesSync } from 'node:fs';
import { dirname, join } from 'node:path';
import test from 'ava';
import { Client, findGarbage, planSubmission } from '../../../dist/index.js';
import { played, submitted } from '../../daemon/upkeep.js';
import { given, living, say, sha256, waitFor } from '../../support/plans.js';
import { until } from '../../support/sandbox.js';

const save = (step, text = `state ${step}`) => {
  const path = `kept/${step}/weights`;
  return `mkdir -p kept/${step}; printf '${text}' > ${path}; ${say({ type: 'checkpoint', step, files: [{ path, digest: sha256(text) }] })}`;
};
const training = (commands, more) => ({
  stages: { train: { run: commands.join('\n'), keep: ['kept'], outputs: ['model'], ...more } },
});

const clientOf = (box) => new Client({ home: box.home });
const collect = (box, { id }, options) => clientOf(box).collectGarbage(id, options);

async function runFresh(box) {
  const options = { environment: box.env, fresh: true };
  const { status } = await clientOf(box).submit(planSubmission(box.path('plan.yaml')), options);
  return clientOf(box).follow(status.id);
}

/** The files in recovery/, without their entries' names, as `path: text`. */
function recovered(box) {
  if (!box.exists('recovery')) return [];
  return execFileSync('find', ['recovery', '-type', 'f', '!', '-name', '.gitignore'], { cwd: box.work })
    .toString()
    .split('\n')
    .filter(Boolean)
    .map((path) => `${path.split('/').slice(2).join('/')}: ${box.read(path).trim()}`)
    .sort();
}

test('a file that the user put at an output path after a failed launch stays, and what the launch left goes', async (t) => {
  const box = given(t, training(['echo half > model', 'test -e fixed || exit 1']));
  await played(box);
  box.write('model', 'my own model');
  box.write('fixed', '');
  const status = await played(box);
  t.deepEqual(recovered(box), ['model: half', 'model: my own model']);

  const [shown] = await findGarbage({ home: box.home });
  const result = await collect(box, status);

  t.deepEqual(recovered(box), ['model: my own model']);
  t.like(result, { garbage: { length: 1, 0: { bytes: 5 } }, kept: { length: 1, 0: { bytes: 12 } } });
  t.regex(result.kept[0].why, /no run wrote/);
  t.deepEqual(shown, result);
});

test('what was added to a sealed folder, or put or edited in recovery/ later, stays', async (t) => {
  const write = 'mkdir -p model/deep; for f in a b deep/c; do echo $f > model/$f; done; ln -s a model/link';
  const box = given(t, training([write]), { 'precious/a': 'a\n' });
  await played(box);
  box.write('model/NOTES.md', 'notes');
  const status = await runFresh(box);
  const { to } = box.events('recovery.moved')[0].data;
  box.write(`${to}/b`, 'edited');
  box.write(`${dirname(to)}/copy-of-a`, 'a\n');
  symlinkSync(box.path('precious'), box.path(to, 'mine'));

  const { stdout } = await box.tritium('gc', '--delete');

  t.deepEqual(recovered(box), ['copy-of-a: a', 'model/NOTES.md: notes', 'model/b: edited']);
  t.deepEqual(readdirSync(box.path(to)), ['NOTES.md', 'b', 'mine']);
  t.is(box.read('precious/a'), 'a\n');
  t.regex(
    stdout,
    /freed +9 B .*with model\/a, model\/deep\/c, model\/link\n.*keep .*NOTES.md.*: no run wrote/,
  );
  t.deepEqual((await collect(box, status)).garbage, []);
});

test('a replaced model and its checkpoints stay until the new ones are sealed, in a folder that has moved too', async (t) => {
  const box = given(t, training([save(1), 'cat version > model', 'test ! -e broken || exit 1']), {
    version: 'good',
  });
  await played(box);
  box.write('version', 'half');
  box.write('broken', '');
  const { kept } = await collect(box, await runFresh(box));

  t.deepEqual(recovered(box), ['kept/1/weights: state 1', 'model: good']);
  t.true(kept.some(({ kind, why }) => kind === 'recovery' && /until its replacement is sealed/.test(why)));

  rmSync(box.path('broken'));
  renameSync(box.work, (box.work = join(box.root, 'renamed')));
  const status = await played(box);
  renameSync(box.path('model'), box.path('away'));
  await collect(box, status);
  t.deepEqual(recovered(box), ['kept/1/weights: state 1', 'model: good']);

  renameSync(box.path('away'), box.path('model'));
  await collect(box, await played(box));
  t.false(box.exists('recovery'));
});

test('an output whose command finished stays although its check failed', async (t) => {
  const box = given(t, training(['echo whole > model'], { check: 'false' }));

  await collect(box, await played(box));

  t.deepEqual(recovered(box), ['model: whole']);
});

test('what came to an output while no daemon ran, or was moved there, is not taken for what the launch wrote', async (t) => {
  const write = 'mkdir -p model/swapped; for f in own edited swapped/file; do echo half > model/$f; done';
  const box = given(t, training([write, 'mv data model/', 'touch began', waitFor('go'), 'exit 1']), {
    data: 'the only copy',
  });
  utimesSync(box.path('data'), 1e9, 1e9);
  const { status } = await submitted(box);
  await until(() => box.exists('began'));
  await box.killDaemon();
  box.write('staged/file', 'made meanwhile');
  box.write('go', '');
  await until(() => living(box).length === 0);
  await box.spawn('sleep', ['0.05']).done;
  box.write('model/edited', 'mine');
  renameSync(box.path('model/swapped/file'), box.path('old'));
  renameSync(box.path('staged/file'), box.path('model/swapped/file'));
  await box.daemon();

  await collect(box, await clientOf(box).follow(status.id));

  t.deepEqual(recovered(box), [
    'model/data: the only copy',
    'model/edited: mine',
    'model/swapped/file: made meanwhile',
  ]);
});

test('a folder made during a launch that later replaced its output is not taken for what the launch wrote', async (t) => {
  const box = given(t, training(['touch began', waitFor('go'), 'exit 1']));
  const { status } = await submitted(box);
  await until(() => box.exists('began'));
  await box.killDaemon();
  box.write('staged/weights', 'trained by hand');
  box.write('go', '');
  await until(() => living(box).length === 0);
  await box.spawn('sleep', ['0.05']).done;
  renameSync(box.path('staged'), box.path('model'));
  await box.daemon();

  await collect(box, await clientOf(box).follow(status.id));

  t.deepEqual(recovered(box), ['model/weights: trained by hand']);
});

test('keep_checkpoints deletes no file that has been replaced since it was reported', async (t) => {
  const commands = [save(1), waitFor('go'), save(2), save(3), 'touch model'];
  const box = given(t, training(commands, { keep_checkpoints: 1 }));
  const { status } = await submitted(box);
  await until(() => box.events('checkpoint.saved').length === 1);
  box.write('kept/1/weights', 'my own');
  box.write('go', '');

  await clientOf(box).follow(status.id);

  t.deepEqual([readdirSync(box.path('kept')), box.read('kept/1/weights')], [['1', '3'], 'my own']);
});

test('keep_checkpoints deletes no file that a link in a sealed output leads to', async (t) => {
  const link = 'mkdir best; ln -s ../kept/1/weights best/weights';
  const box = given(
    t,
    training([save(1), waitFor('go'), save(2), save(3), 'touch model'], { keep_checkpoints: 1 }),
    {
      'other.yaml': { name: 'other', stages: { link: { run: link, outputs: ['best'] } } },
    },
  );
  const { status } = await submitted(box);
  await until(() => box.events('checkpoint.saved').length === 1);
  t.like(await played(box, 'other.yaml'), { state: 'completed' });
  box.write('go', '');

  await clientOf(box).follow(status.id);

  t.deepEqual([readdirSync(box.path('kept')), box.read('best/weights')], [['1', '3'], 'state 1']);
});

test('nothing of a stage in doubt is deleted, even once its run is cancelled', async (t) => {
  const commands = [
    'echo half > model',
    'test -e fixed || exit 1',
    save(1),
    save(2),
    'touch began',
    waitFor('go'),
  ];
  const box = given(t, { isolation: 'none', inputs: ['data'], ...training(commands) }, { data: 'frozen' });
  await played(box);
  box.write('fixed', '');
  const { status } = await submitted(box);
  await until(() => box.exists('began'));
  box.write('data', 'edited');
  box.write('go', '');
  t.like(await clientOf(box).follow(status.id), { stages: [{ doubt: { paths: ['data'] } }] });
  await box.json('cancel', status.id);

  const { garbage, kept } = await collect(box, status, { keepCheckpoints: 0 });

  t.deepEqual([garbage, readdirSync(box.path('kept'))], [[], ['1', '2']]);
  t.true(recovered(box).includes('model: half'));
  t.deepEqual([...new Set(kept.map(({ why }) => why))], ['the work of its stage is in doubt']);
});

test('after a restart from step 0, gc keeps the furthest checkpoint as well as the latest', async (t) => {
  const box = given(t, training([...[40, 50, 10, 20].map((step) => save(step)), 'touch model']));

  await collect(box, await played(box));

  t.deepEqual(readdirSync(box.path('kept')), ['20', '50']);
});

test("git sees nothing that tritium moved to recovery/, now or earlier, and still sees the user's files there", async (t) => {
  const box = given(t, training(['echo half > model', 'exit 1']), {
    'recovery/20200101T000000Z/model': 'moved by an earlier release',
    'recovery/restore.py': '',
  });
  const git = (...args) => execFileSync('git', args, { cwd: box.work, encoding: 'utf8' });
  git('init', '--quiet');

  await played(box);

  t.is(readdirSync(box.path('recovery')).length, 3);
  t.is(git('status', '--porcelain', '--untracked-files=all'), '?? plan.yaml\n?? recovery/restore.py\n');
});
