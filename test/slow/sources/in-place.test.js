import { readdirSync, renameSync, rmSync, symlinkSync, truncateSync } from 'node:fs';
import test from 'ava';
import { given, run, stopped, waitFor } from '../../support/plans.js';
import { until } from '../../support/sandbox.js';
import { git, MODEL, project, saveByRename, SCORE } from './support.js';

async function start(box) {
  await box.json('run', 'plan.yaml', '--detach');
  await until(() => box.exists('../starts'));
}

function finish(box) {
  box.write('../go', '');
  return stopped(box);
}

test("no edit inside src/ disturbs the README's plan, with or without a daemon", async (t) => {
  const box = project(t);
  git(box, 'init');
  git(box, 'add', '.');
  git(box, 'commit', '-m', 'first');
  await start(box);
  git(box, 'switch', '-c', 'other');
  saveByRename(box, 'src/train.sh', 'exit 1');
  box.write('src/lib/rate', 'rate 2\n');
  box.write('data/train.txt', 'rewritten where it is\n');
  t.deepEqual((await box.json('status')).runs[0].moved_on, [
    'data/train.txt',
    'src/lib/rate',
    'src/train.sh',
  ]);
  await box.killDaemon();
  git(box, 'commit', '-m', 'second', 'src');
  git(box, 'switch', '-');
  rmSync(box.path('src/lib'), { recursive: true });
  rmSync(box.path('src/score.sh'));
  box.write('src/new.sh', 'new');
  await box.daemon();

  t.like(await finish(box), { state: 'completed' });
  t.deepEqual([box.read('work/model'), box.read('work/score')], [MODEL, SCORE]);
  t.deepEqual(
    box.events('launch.started').map(({ data }) => data.reads),
    ['copies', 'copies'],
  );
  t.deepEqual(readdirSync(box.path('src')).sort(), ['new.sh', 'train.sh']);
  t.is((await box.tritium('verify')).status, 0);
  t.false(box.exists(`.tritium/${box.status().id}/sources`));
});

for (const [what, path, displace] of [
  [
    'a file input is saved by rename',
    'data/train.txt',
    (box) => saveByRename(box, 'data/train.txt', 'new rows\n'),
  ],
  [
    'a folder input is moved away and back with no daemon',
    'src',
    async (box) => {
      await box.killDaemon();
      renameSync(box.path('src'), box.path('away'));
      renameSync(box.path('away'), box.path('src'));
      await box.daemon();
    },
  ],
]) {
  test(`work is in doubt when ${what}, and --frozen does it again on the copies`, async (t) => {
    const box = project(t);
    await start(box);
    await displace(box);
    t.deepEqual((await finish(box)).stages[0].doubt.paths, [path]);
    t.true(box.exists('work/model'));

    await box.json('discard', '.');
    for (const name of ['src', 'data']) rmSync(box.path(name), { recursive: true });
    t.like(await run(box, '--frozen'), { status: 0 });
    t.deepEqual([box.read('work/model'), box.read('work/score')], [MODEL, SCORE]);
    t.false(box.exists('src') || box.exists('data'));
  });
}

test('what has no copy shows through and is watched, and what a stage writes among its inputs is handed back', async (t) => {
  const files = { 'src/.env': 'A=1', 'src/big.bin': '', 'src/logs/old': 'old', 'src/state.tmp': 'before' };
  const look = 'find src -type f -not -name "*.tmp" | sort > seen; cat src/.env src/logs/old >> seen';
  const write = 'echo new > src/logs/new; echo made > src/made.tmp; echo after > src/state.tmp';
  const stages = {
    first: { run: `${look}; ${write}`, outputs: ['seen'] },
    second: { run: `echo > ../starts; ${waitFor('../go')}; cp src/.env out`, outputs: ['out'] },
  };
  const box = project(t, { files, plan: { ignore: ['logs/', '*.tmp'], stages } });
  truncateSync(box.path('src/big.bin'), 17 << 20);
  await start(box);
  box.write('src/.env', 'A=2');
  t.deepEqual((await finish(box)).stages[1].doubt.paths, ['src/.env']);
  t.is(
    box.read('seen'),
    'src/.env\nsrc/big.bin\nsrc/lib/rate\nsrc/logs/old\nsrc/score.sh\nsrc/train.sh\nA=1old',
  );
  await until(() => box.exists('src/made.tmp') && box.read('src/state.tmp') === 'after\n');
  t.is(box.read('src/logs/new'), 'new\n');
  t.deepEqual(box.events('recovery.moved'), []);
});

test('a stage that rewrites its own source is in doubt, and the working tree keeps the original', async (t) => {
  const box = project(t, {
    plan: { stages: { a: { run: 'echo 9 > src/lib/rate; touch out', outputs: ['out'] } } },
  });
  t.is((await run(box)).status, 3);
  t.deepEqual(box.status().stages[0].doubt.paths, ['src/lib/rate']);
  t.is(box.read('src/lib/rate'), 'rate 1\n');
  t.is(box.read(box.events('recovery.moved').at(-1).data.to), '9\n');
});

test('with `inputs: [.]` the folders are mounted around the outputs', async (t) => {
  const train = {
    run: `echo > ../starts; ${waitFor('../go')}; sh src/train.sh > src/out/model; cat top >> src/out/model`,
    outputs: ['src/out/model'],
  };
  const box = project(t, { files: { top: 'top\n' }, plan: { inputs: ['.'], stages: { train } } });
  await start(box);
  saveByRename(box, 'src/lib/rate', 'rate 2\n');
  box.write('top', 'edited\n');
  t.like(await finish(box), { state: 'completed' });
  t.is(box.read('src/out/model'), `${MODEL}top\n`);
});

test('without namespaces an edit stops the next stage, and the message says why and what to do', async (t) => {
  const box = project(t, { forbid: ['namespaces'] });
  await start(box);
  box.write('src/score.sh', 'echo edited');
  const { failure, stages } = await finish(box);
  t.is(stages[0].state, 'sealed');
  t.regex(
    failure.message,
    /src\/score.sh was altered.*has to read the working tree \(.*namespaces.*\).*tritium checkout.*--as/,
  );
  t.is((await run(box, '--frozen', '--detach')).status, 3);
  t.false(box.exists('work/score'));
});

test('a holdout that is replaced while it is hidden is recorded as exposed', async (t) => {
  const stages = {
    train: {
      run: `echo > ../starts; ${waitFor('../go')}; echo '{"a": 1}' > dev.json`,
      outputs: ['dev.json'],
    },
    choose: { select: { among: ['train'], highest: 'a' }, outputs: ['choice.json'] },
  };
  const box = project(t, { files: { 'test.txt': 'answers' }, plan: { holdout: ['test.txt'], stages } });
  await start(box);
  saveByRename(box, 'test.txt', 'answers');
  t.like(await finish(box), { state: 'completed' });
  t.deepEqual(
    box.events('holdout.exposed').map(({ data }) => data),
    [{ launch: 1, path: 'test.txt' }],
  );
});

test('a large tree of copies serves the next run, which sees no file of the last, and gc frees it', async (t) => {
  const files = Object.fromEntries(
    Array.from({ length: 300 }, (_, index) => [`src/many/${index}`, `${index}`]),
  );
  const box = project(t, {
    files,
    plan: { stages: { a: { run: 'cat src/lib/* > out', outputs: ['out'] } } },
  });
  t.like(await run(box), { status: 0 });
  renameSync(box.path('src/lib/rate'), box.path('src/lib/other'));
  box.write('src/lib/other', 'rate 2\n');
  t.like(await run(box, '--fresh'), { status: 0 });
  t.is(box.read('out'), 'rate 2\n');
  t.true(box.exists('.tritium/plan.yaml.copies'));
  await box.json('gc', '--delete');
  t.false(box.exists('.tritium/plan.yaml.copies'));
});

test('an edit is in doubt if a script hands the work to docker, or if an output links to the source', async (t) => {
  const wait = `echo > ../starts; ${waitFor('../go')}`;
  for (const [command, method] of [
    ['sh src/go.sh', 'none'],
    ['mkdir out; ln -s ../src/lib out/lib', 'namespaces'],
    ['ln -s src/lib/rate out', 'namespaces'],
  ]) {
    const files = { 'src/go.sh': 'mkdir out; command -v docker > out/found || true' };
    const box = project(t, {
      files,
      plan: { stages: { a: { run: `${wait}; ${command}`, outputs: ['out'] } } },
    });
    await start(box);
    box.write('src/lib/rate', 'rate 2\n');
    t.deepEqual((await finish(box)).stages[0].doubt.paths, ['src/lib/rate']);
    t.is(box.events('launch.started')[0].data.isolation.method, method);
  }
});

test('a file added beside the mounts of `.`, and a copy of the holdout, are out of reach when the run resumes frozen', async (t) => {
  const look =
    'test -e $LC_SANDBOX/go; for f in notes.md test.bak top; do cat $f 2> /dev/null || true; done > seen';
  const stages = {
    train: { run: `${look}; echo '{"a": 1}' > dev.json`, outputs: ['seen', 'dev.json'] },
    choose: { select: { among: ['train'], highest: 'dev.json#a' }, outputs: ['choice.json'] },
  };
  const files = { top: 'top', 'test.txt': 'answers', 'test.bak': 'answers' };
  const box = project(t, { files, plan: { inputs: ['.'], holdout: ['test.txt'], stages } });
  t.is((await run(box)).status, 1);
  box.write('notes.md', 'new');
  box.write('../go', '');
  symlinkSync('top', box.path('linked'));
  t.regex((await run(box, '--frozen')).stderr, /the input linked was added.*no copy can be mounted/);
  rmSync(box.path('linked'));
  t.like(await run(box, '--frozen'), { status: 0 });
  t.is(box.read('seen'), 'top');
  t.like(await run(box, '--as', 'a'), { status: 0 });
  t.is(box.read('runs/a/seen'), 'newtop');
  const { runs } = await box.json('verify');
  t.deepEqual(
    runs.map(({ sources }) => sources.moved_on),
    [['notes.md'], []],
  );
  t.deepEqual(
    runs[0].not_checked.filter(({ path }) => path !== '.tritium/' && path !== 'runs/'),
    [],
  );
});

test('mounted and unmounted stages see the ignored files that each other wrote, and an unedited linked input seals', async (t) => {
  const stages = {
    first: { run: 'echo 1 > src/a.tmp' },
    second: { run: 'cp src/a.tmp src/b.tmp', isolation: 'none' },
    third: { run: 'mkdir out; cp src/b.tmp out; ln -s ../src/lib out/lib', outputs: ['out'] },
  };
  const box = project(t, { plan: { ignore: ['*.tmp'], stages } });
  symlinkSync('rate', box.path('src/lib/latest'));
  t.like(await run(box), { status: 0 });
  t.is(box.read('out/b.tmp'), '1\n');
});

test('a stage that hard-links an input reads the working tree, and no other does', async (t) => {
  const stages = {
    file: { run: 'ln -f data.txt staged; wc -w < staged > count', outputs: ['count'] },
    folder: { run: 'cp -al src backup' },
    symbolic: { run: 'ln -sf data.txt pointer; cp -a src copy' },
    output: { run: 'echo 1 > model; ln model best', outputs: ['model'] },
  };
  const box = given(t, { inputs: ['data.txt', 'src'], stages }, { 'data.txt': 'a b', 'src/a': '' });

  await box.json('run', 'plan.yaml');

  t.is(box.read('count'), '2\n');
  t.deepEqual(
    box.events('launch.started').map(({ data }) => data.reads),
    ['working tree', 'working tree', 'copies', 'copies'],
  );
});
