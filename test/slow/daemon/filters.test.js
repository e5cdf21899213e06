import { execFileSync } from 'node:child_process';
import { readFileSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import test from 'ava';
import { given, run, stageStates, stopped, waitFor } from '../../support/plans.js';
import { until } from '../../support/sandbox.js';

const named = (...names) => Object.fromEntries(names.map((name) => [name, `# ${name}\n`]));

function git(folder, ...words) {
  const identity = ['-c', 'user.name=a', '-c', 'user.email=a@example.org'];
  execFileSync('git', [...identity, ...words], { cwd: folder, stdio: 'pipe' });
}

function commit(folder) {
  git(folder, 'init');
  git(folder, 'add', '.');
  git(folder, 'commit', '-m', 'first');
}

/** The files of an input folder as it was last frozen. */
function frozenFiles(box, path) {
  const { digest } = box.events('input.frozen').findLast(({ data }) => data.path === path).data;
  const listing = readFileSync(join(box.home, 'blobs', digest.replace(':', '-')), 'utf8');
  return JSON.parse(listing).map((file) => file.path);
}

async function succeeds(t, result) {
  const { status, stdout, stderr } = await result;
  t.is(status, 0, stdout + stderr);
  return stdout;
}

test('`.` is the project without what git ignores, what the plan writes, and what it holds out', async (t) => {
  const stages = {
    train: {
      run: `echo '{"score": 1}' > out/score.json; mkdir -p saves`,
      outputs: ['out/score.json'],
      keep: ['saves'],
    },
    choose: { select: { among: ['train'], highest: 'score' }, outputs: ['choice.json'] },
    data: { run: 'cat data/rows > rows', inputs: ['data'], outputs: ['rows'] },
    narrow: { run: 'cat main.py > copy', inputs: ['main.py'], outputs: ['copy'] },
  };
  const box = given(
    t,
    { inputs: ['.'], holdout: ['sets/test.txt'], stages },
    {
      ...named('main.py', 'forced.bin', 'other.bin', 'data/rows', 'sets/test.txt', 'sets/train.txt'),
      ...named(
        'out/score.json',
        'out/README',
        'saves/old',
        'env/pyvenv.cfg',
        'vendor/lib.py',
        'vendor/a.bin',
      ),
      ...{ '.gitignore': '*.bin\ndata/\n', 'vendor/.gitignore': '*.tmp\n', 'vendor/built.tmp': 'x' },
    },
  );
  box.home = box.env.TRITIUM_HOME = box.path('state');
  symlinkSync('sets/test.txt', box.path('alias'));
  commit(box.path('vendor'));
  commit(box.work);
  git(box.work, 'add', '-f', 'forced.bin');
  git(box.work, 'config', 'core.fsmonitor', `touch ${box.root}/monitored`);
  box.write('untracked.py', '');

  await succeeds(t, run(box));
  t.deepEqual(frozenFiles(box, '.'), [
    ...['.gitignore', 'forced.bin', 'main.py', 'out/README', 'sets/train.txt', 'untracked.py'],
    ...['vendor/.gitignore', 'vendor/a.bin', 'vendor/lib.py'],
  ]);
  t.deepEqual(frozenFiles(box, 'data'), ['rows']);
  t.false(box.exists('../monitored'));

  await succeeds(t, box.tritium('report', 'work'));
  await succeeds(t, box.tritium('audit', 'export', 'work', '--evidence', '--output', 'run.bundle'));
  await succeeds(t, box.tritium('verify'));
  await succeeds(t, box.tritium('audit', 'unpack', 'run.bundle', '--output', '../unpacked'));
  t.is(box.read('../unpacked/evidence/vendor/lib.py'), '# vendor/lib.py\n');
  for (const path of ['sets/train.txt', '.'])
    t.regex(await succeeds(t, box.tritium('audit', 'why', path)), /the frozen input/);

  // `data` is outside `.` and adds to it, while `main.py` is inside and replaces it.
  const { plan } = box.events('run.created')[0].data;
  const frozen = JSON.parse(readFileSync(join(box.home, 'blobs', plan.replace(':', '-')), 'utf8'));
  t.deepEqual(
    frozen.stages.slice(2).map(({ inputs }) => inputs),
    [['.', 'data'], ['main.py']],
  );

  // Neither the plan file nor the report and the bundle are part of `.`.
  box.write('plan.yaml', { budget: '1h', inputs: ['.'], holdout: ['sets/test.txt'], stages });
  await succeeds(t, box.tritium('amend', 'work', '--reason', 'more time'));
  t.deepEqual(box.events('stage.reset'), []);
});

test('a folder that an outer repository ignores is in no repository, and globs pay git no heed', async (t) => {
  const plan = { inputs: ['.', '../lib/**/*.py'], stages: { a: { run: 'true' } } };
  const box = given(t, plan, {
    ...named(
      'main.py',
      'data.bin',
      '../lib/a/b.py',
      '../lib/a/c.txt',
      '../lib/venv/pyvenv.cfg',
      '../lib/venv/d.py',
    ),
    '../.gitignore': 'work/\n*.bin\n*.py\n',
  });
  commit(box.root);
  git(box.root, 'add', '-f', 'work/plan.yaml');
  await succeeds(t, run(box));
  t.deepEqual(frozenFiles(box, '.'), ['data.bin', 'main.py']);
  t.deepEqual(frozenFiles(box, '../lib'), ['a/b.py']);
});

for (const [where, forbid] of Object.entries({
  'as the kernel allows': [],
  'without namespaces': ['namespaces'],
})) {
  test(`a stage's by-products are no change to \`.\`, and the user's new files are: ${where}`, async (t) => {
    const litter =
      'echo a >> train.log; mkdir -p wandb/1 src/plots; echo a | tee wandb/1/main.py src/plots/a.png';
    const stages = {
      first: { run: `${litter}; echo a > draft; rm draft; echo a > first`, outputs: ['first'] },
      second: { run: `${litter}; test -e ../pass; echo a > second`, outputs: ['second'] },
    };
    const box = given(t, { inputs: ['.'], stages }, named('src/main.py', 'nohup.out'));
    box.forbid = forbid;
    t.is((await run(box)).status, 1);
    t.deepEqual(stageStates(box), { first: 'sealed', second: 'failed' });
    // A file's times come from a clock that may lag by a few milliseconds.
    await sleep(50);

    box.write('more.csv', 'a');
    t.regex((await run(box)).stderr, /more\.csv was added/);
    rmSync(box.path('more.csv'));
    box.write('../pass', '');
    box.write('nohup.out', 'more');
    await succeeds(t, run(box));
    t.deepEqual(frozenFiles(box, '.'), ['src/main.py']);
    t.deepEqual(box.events('input.changed'), []);
    await succeeds(t, box.tritium('verify'));

    // Nothing shows that it was not the user who added the plot.
    await run(box, '--fresh');
    t.deepEqual(frozenFiles(box, '.'), ['src/main.py', 'src/plots/a.png']);
  });
}

test('new code is a change even while a stage runs, unless git ignores it', async (t) => {
  const train = { run: `touch ../started; ${waitFor('../go')}; echo a > model`, outputs: ['model'] };
  const plan = { isolation: 'none', inputs: ['.'], stages: { train } };
  const box = given(t, plan, { ...named('main.py'), '.gitignore': 'scratch*\n' });
  commit(box.work);
  await box.json('run', 'plan.yaml', '--detach');
  await until(() => box.exists('../started'));
  for (const name of ['scratch.py', 'scratch/a.py', 'notes.txt', 'package/new.py']) box.write(name, 'a');
  box.write('../go', '');
  await stopped(box);
  const changed = box.events('input.changed').map(({ data }) => data.path);
  t.true(changed.length > 0 && changed.every((path) => path.startsWith('package')), String(changed));

  box.write('.gitignore', 'scratch*\nmain.py\n');
  git(box.work, 'rm', '--cached', 'main.py');
  await succeeds(t, box.tritium('amend', 'work', '--keep', 'train', '--reason', 'harmless'));
  t.deepEqual(frozenFiles(box, '.'), ['.gitignore', 'package/new.py']);
});

test("in a run's own folder, what a stage adds to `.` does not count, and the folder is no part of the next run", async (t) => {
  const command = 'cat src/main.py data/rows > model; echo a | tee made.py src/made.py';
  const plan = { inputs: ['.'], stages: { train: { run: command, outputs: ['model'] } } };
  const box = given(t, plan, { ...named('src/main.py', 'data/rows'), '.gitignore': 'data/\n' });
  commit(box.work);
  for (const name of ['one', 'two']) {
    await succeeds(t, run(box, '--as', name));
    t.deepEqual(frozenFiles(box, '.'), ['.gitignore', 'src/main.py']);
    t.is(box.read(`runs/${name}/model`), '# src/main.py\n# data/rows\n');
  }
  await succeeds(t, box.tritium('verify'));
});
