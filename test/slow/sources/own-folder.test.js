import {
  chmodSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  rmSync,
  statSync,
  symlinkSync,
  truncateSync,
} from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { given, run, stopped } from '../../support/plans.js';
import { until } from '../../support/sandbox.js';
import { git, MODEL, project, saveByRename, SCORE, SOURCES } from './support.js';

async function startAs(box, name, starts = 1) {
  await box.json('run', 'plan.yaml', '--as', name, '--detach');
  await until(() => box.lines('../starts').length >= starts);
}

for (const forbid of [[], ['namespaces', 'landlock']]) {
  test(`two variants keep their own code through edits, a deletion and a reboot, without ${forbid.join(' or ') || 'limits'}`, async (t) => {
    const box = project(t, { forbid });
    git(box, 'init');
    git(box, 'add', '.');
    git(box, 'commit', '-m', 'first');
    await startAs(box, 'one');
    saveByRename(box, 'src/lib/rate', 'rate 2\n');
    await startAs(box, 'two', 2);
    t.is(git(box, 'status', '--porcelain'), ' M src/lib/rate\n');
    rmSync(box.path('src'), { recursive: true });
    box.write('data/train.txt', 'other rows\n');

    await box.killEverything();
    box.write('../go', '');
    await box.daemon();
    for (const name of ['one', 'two']) t.is((await stopped(box, name)).state, 'completed');
    t.deepEqual([box.read('runs/one/work/model'), box.read('runs/one/work/score')], [MODEL, SCORE]);
    t.is(box.read('runs/two/work/model'), 'rate 2\nrows\n');
    t.false(box.exists('work'));
    t.is((await box.tritium('verify')).status, 0);
  });
}

test('sources are real copies, the rest of the project is linked, and outputs are never links', async (t) => {
  const files = {
    'src/.env': 'A=1',
    'src/logs/old': 'log',
    'src/big.bin': '',
    '../shared/cfg': 'venv',
    'work/model': 'mine',
    'work/notes': 'notes',
  };
  const command =
    'cat src/.env src/logs/old .venv/cfg work/notes > work/model; stat -Lc %s src/big.bin >> work/model';
  const stages = {
    train: { run: `${command}; echo x > stray; mkdir src/__pycache__`, outputs: ['work/model'] },
  };
  const box = project(t, { files, plan: { ignore: ['logs/'], stages } });
  mkdirSync(box.path('.venv'));
  symlinkSync('../../shared/cfg', box.path('.venv/cfg'));
  truncateSync(box.path('src/big.bin'), 17 << 20);
  chmodSync(box.path('src/lib'), 0o700);
  chmodSync(box.path('src/train.sh'), 0o750);
  t.like(await run(box, '--as', 'a'), { status: 0 });

  t.is(box.read('runs/a/work/model'), `A=1logvenvnotes${17 << 20}\n`);
  t.is(box.read('work/model'), 'mine');
  const isLink = (name) => lstatSync(box.path('runs/a', name)).isSymbolicLink();
  t.deepEqual([...Object.keys(SOURCES), 'work', 'work/model', 'stray'].filter(isLink), []);
  t.true(['src/.env', 'src/logs/old', '.venv', 'work/notes'].every(isLink));
  t.deepEqual(
    ['src/lib', 'src/train.sh'].map((name) => statSync(box.path('runs/a', name)).mode & 0o777),
    [0o700, 0o750],
  );
  t.like(await box.spawn('find', ['-L', 'runs']).done, { status: 0 }, 'no link leads in a circle');
  t.not(statSync(box.path('runs/a/src/train.sh')).ino, statSync(box.path('src/train.sh')).ino);
});

test('after an edit a plain run refuses, --frozen needs not even the plan file, and an amendment renews the copies', async (t) => {
  const box = project(t, { files: { 'src/old.sh': 'old' } });
  await startAs(box, 'a');
  await box.tritium('pause', 'a');
  box.write('src/lib/rate', 'rate 2\n');
  rmSync(box.path('src/old.sh'));
  const refused = await run(box, '--as', 'a');
  t.is(refused.status, 3);
  t.regex(refused.stderr, /src\/lib\/rate was altered.*--frozen.*tritium amend.*--as NAME or --fresh/);
  t.regex(
    (await box.tritium('status', 'a')).stdout,
    /moved on[^]*src\/lib\/rate[^]*run plan.yaml --as a --frozen/,
  );
  t.deepEqual((await box.json('status', 'a')).runs[0].moved_on, ['src/lib/rate', 'src/old.sh']);

  const plan = box.read('plan.yaml');
  rmSync(box.path('plan.yaml'));
  box.write('runs/a/src/score.sh', 'echo edited in the copy');
  box.write('../go', '');
  t.like(await run(box, '--as', 'a', '--frozen'), { status: 0 });
  t.is(box.read('runs/a/work/score'), SCORE);
  const moved = box.events('recovery.moved').find(({ data }) => data.path === 'src/score.sh');
  t.is(box.read(join('runs/a', moved.data.to)), 'echo edited in the copy');

  box.write('plan.yaml', plan);
  await box.json('amend', 'a', '--reason', 'a new rate');
  t.like(await run(box, '--as', 'a'), { status: 0 });
  t.is(box.read('runs/a/work/score'), 'scored\nrate 2\n');
  t.deepEqual(readdirSync(box.path('runs/a/src')).sort(), ['lib', 'score.sh', 'train.sh']);
});

test('a script that was not executable runs after chmod, and a damaged stored copy is repaired from the working tree', async (t) => {
  const box = given(
    t,
    { inputs: ['go.sh'], stages: { a: { run: './go.sh > out', outputs: ['out'] } } },
    { 'go.sh': '#!/bin/sh\necho hi\n' },
  );
  t.is((await run(box, '--as', 'a')).status, 1);
  chmodSync(box.path('go.sh'), 0o755);
  const [stored] = readdirSync(join(box.home, 'store'));
  rmSync(join(box.home, 'store', stored));
  box.write(`../home/store/${stored}`, '#!/bin/sh\necho no\n');
  rmSync(box.path('runs/a/go.sh'));
  t.like(await run(box, '--as', 'a'), { status: 0 });
  t.is(box.read('runs/a/out'), 'hi\n');
});

test('an absolute path into the project leads to the copy, or without namespaces puts an edit in doubt', async (t) => {
  for (const forbid of [[], ['namespaces']]) {
    const box = project(t, { forbid });
    const wait = `echo >> ${box.root}/starts; until [ -e ${box.root}/go ]; do sleep 0.02; done`;
    const train = { run: `${wait}; cat ${box.work}/src/lib/rate > model`, outputs: ['model'] };
    box.write('plan.yaml', { inputs: ['src'], stages: { train } });
    await startAs(box, 'a');
    saveByRename(box, 'src/lib/rate', 'rate 2\n');
    box.write('../go', '');
    const { state, stages } = await stopped(box, 'a');
    if (forbid.length === 0) t.deepEqual([state, box.read('runs/a/model')], ['completed', 'rate 1\n']);
    else t.true(stages[0].doubt.paths.includes('../../src/lib/rate'));
  }
});

test('a name that is taken or unfit, and an input above the plan, are refused and nothing is lost', async (t) => {
  const stages = { a: { run: 'true' } };
  const box = given(
    t,
    { stages },
    {
      'runs/board/events': 'logs',
      'other.yaml': { stages },
      'sub/plan.yaml': { inputs: ['../other.yaml'], stages },
    },
  );
  t.is((await box.tritium('run', 'other.yaml', '--as', 'b')).status, 0);
  for (const [args, message] of [
    [
      ['plan.yaml', '--as', 'board'],
      /runs\/board holds files that are no run of this plan; choose another name/,
    ],
    [['plan.yaml', '--as', 'b'], /is the folder of a run of other.yaml/],
    [['plan.yaml', '--as', '../x'], /cannot name a run's folder/],
    [['plan.yaml', '--frozen'], /has no run in .* to resume; leave out --frozen/],
    [['sub/plan.yaml', '--as', 'c'], /the input ..\/other.yaml would be elsewhere/],
  ]) {
    const { status, stderr } = await box.tritium('run', ...args);
    t.is(status, 2);
    t.regex(stderr, message);
  }
  t.deepEqual(readdirSync(box.path('runs/board')), ['events']);
});

test("a holdout, ignored data inside `.` and another run's large output all reach the stage that names them", async (t) => {
  const inputs = ['.', 'src/cache/big', 'runs/base/model'];
  const stages = {
    train: {
      run: `stat -Lc %s src/cache/big runs/base/model > sizes; echo '{"a": 1}' > dev.json`,
      outputs: ['dev.json', 'sizes'],
    },
    choose: { select: { among: ['train'], highest: 'dev.json#a' }, outputs: ['choice.json'] },
    test: { run: 'cp data/test.txt seen', outputs: ['seen'] },
  };
  const files = {
    '.gitignore': 'cache/\nruns/\n',
    'data/test.txt': 'answers',
    'src/cache/big': '',
    'runs/base/model': '',
  };
  const box = project(t, { files, plan: { inputs, holdout: ['data/test.txt'], stages } });
  for (const name of inputs.slice(1)) truncateSync(box.path(name), 17 << 20);
  git(box, 'init');
  for (const [folder, flags] of [
    ['runs/a', ['--as', 'a']],
    ['.', []],
  ]) {
    t.like(await run(box, ...flags), { status: 0 });
    t.is(box.read(`${folder}/sizes`) + box.read(`${folder}/seen`), `${17 << 20}\n${17 << 20}\nanswers`);
  }
});

test('a live run is not joined after an edit, its plan can be amended apart from the edit, and --fresh leaves no old source', async (t) => {
  const box = project(t, { files: { 'old.py': 'old' }, plan: { inputs: ['.'] } });
  await startAs(box, 'a');
  box.write('src/lib/rate', 'rate 2\n');
  rmSync(box.path('old.py'));
  const refused = await run(box, '--as', 'a');
  t.is(refused.status, 3);
  t.regex(
    refused.stderr,
    /under way on its stored copies, and old.py has changed since; follow it with --frozen/,
  );

  await box.json('pause', 'a');
  box.write('plan.yaml', { ...JSON.parse(box.read('plan.yaml')), budget: '1h' });
  t.like(await box.json('amend', 'a', '--frozen', '--reason', 'a budget'), {
    changes: ['`budget` changed'],
    reset: [],
  });
  box.write('../go', '');
  t.like(await box.tritium('run', 'a', '--frozen'), { status: 0 });
  t.is(box.read('runs/a/work/score'), SCORE);

  t.like(await run(box, '--as', 'a', '--fresh'), { status: 0 });
  t.is(box.read('runs/a/work/score'), 'scored\nrate 2\n');
  t.false(box.exists('runs/a/old.py'));
});

test('a walk finds every file of an input, in an own folder, in place and in a checkout, and the umask holds', async (t) => {
  const walk = `python3 -c "import pathlib; print(*sorted(map(str, pathlib.Path('data').rglob('*.bin'))))" > out/seen`;
  const files = { 'data/big/deep/1.bin': '', 'data/small/2.bin': 'small', 'data/raw/3.bin': 'ignored' };
  const stages = { a: { run: `${walk}; test -e ../go -o -e ../../../go`, outputs: ['out/seen'] } };
  const box = given(t, { inputs: ['data'], ignore: ['raw/'], stages }, files);
  truncateSync(box.path('data/big/deep/1.bin'), 17 << 20);
  t.is((await run(box, '--as', 'a')).status, 1);
  box.write('../go', '');
  for (const [folder, flags] of [
    ['runs/a', ['--as', 'a']],
    ['.', []],
  ]) {
    t.like(await run(box, ...flags), { status: 0 });
    t.is(box.read(`${folder}/out/seen`), 'data/big/deep/1.bin data/raw/3.bin data/small/2.bin\n');
  }
  t.deepEqual(
    box.events('recovery.moved').map(({ data }) => data.path),
    ['out/seen'],
  );
  for (const name of ['out', 'data/big'])
    t.is(statSync(box.path('runs/a', name)).mode, statSync(box.path(name)).mode);

  await box.json('checkout', 'a', '--output', '../old');
  t.like(await box.tritium('run', '../old/plan.yaml'), { status: 0 });
  t.is(box.read('../old/out/seen'), 'data/big/deep/1.bin data/small/2.bin\n');
});

test("data with an empty folder and a dangling link runs, and an install of another run's folder leads to this run's code", async (t) => {
  const install = 'echo "$PWD/src" > "$(echo .venv/lib/*/site-packages)/it.pth"';
  const use = '.venv/bin/python -c "import it; print(it.VALUE)" > out; test -s data/big';
  const plan = {
    inputs: ['src', 'data'],
    stages: {
      a: { run: `test -e .venv/lib/*/site-packages/it.pth || ${install}; ${use}`, outputs: ['out'] },
    },
  };
  const box = given(t, plan, { 'data/big': '' });
  truncateSync(box.path('data/big'), 17 << 20);
  mkdirSync(box.path('data/empty'));
  symlinkSync('nowhere', box.path('data/dangling'));
  await box.spawn('python3', ['-m', 'venv', '--without-pip', '.venv']).done;
  for (const [value, flags] of [
    ['one', ['--as', 'one']],
    ['two', ['--as', 'two']],
    ['here', []],
  ]) {
    box.write('src/it.py', `VALUE = '${value}'`);
    t.like(await run(box, ...flags), { status: 0 });
    t.is(box.read(flags.length > 0 ? `runs/${value}/out` : 'out'), `${value}\n`);
  }
});
