// These need `python` and git.
import { readdirSync, renameSync, rmSync, statSync, truncateSync } from 'node:fs';
import { basename } from 'node:path';
import test from 'ava';
import { stopped, waitFor } from '../../support/plans.js';
import { Sandbox, until } from '../../support/sandbox.js';
import { makeEnvironment } from './python.js';
import { git } from './support.js';

function project(t, files, options) {
  const box = new Sandbox(t, options);
  for (const [name, contents] of Object.entries(files)) box.write(name, contents);
  return box;
}

const outputsOf = ({ stages }) => stages[0].outputs.map(({ path }) => path);
const gate = (box, name = 'go') => waitFor(`${box.root}/${name}`);

test('one line runs a script with its arguments untouched, shows its output live, and says so when a repeat runs nothing', async (t) => {
  const box = project(t, { 'notes.txt': 'no source', 'lib/util.py': '' });
  box.env.MY_KEY = 'swordfish-42';
  box.write(
    'train.sh',
    `printf '<%s>' "$@"; echo; echo "key $MY_KEY" >&2; printf '\\r1/2 [bar]'; ${gate(box)}; mkdir -p model/a; echo w > model/a/w; echo 1 > lib/table; printf ' last'`,
  );
  const words = ['--lr', '1e-3', '{{x}}', '$HOME a', 'opt.wd=0.10', '--help', '--json'];
  const line = ['run', '--budget', '1h', '--secret', 'MY_KEY', '--', 'sh', 'train.sh', ...words];
  const early = `${words.map((word) => `<${word}>`).join('')}\nkey ***\n\r1/2 [bar]`;

  const first = box.start(line);
  await until(() => first.output.stdout === early);
  const { name, id } = box.status();
  const follower = box.start(['logs', name, '--follow', '--tail', '2']);
  await until(() => follower.output.stdout.includes('[bar]'));
  box.write('../go', '');
  const { status, stdout, stderr } = await first.done;

  t.deepEqual([status, stdout], [0, `${early} last`], stderr);
  t.like(await follower.done, { status: 0, stdout: 'key ***\n\r1/2 [bar] last' });
  t.true(stderr.endsWith(`its outputs are in runs/${name}/: lib/table, model/\n`), stderr);
  t.is(box.read(`runs/${name}/model/a/w`), 'w\n');
  t.like(box.reading((reader) => reader.planOf(id)).parameters, {
    lr: '1e-3',
    'opt.wd': '0.10',
    help: 'true',
  });
  t.like(await box.tritium('logs', name, '--tail', '1'), { stdout: '\r1/2 [bar] last' });

  box.write('notes.txt', 'edited');
  const again = await box.tritium(...line);
  t.like(again, { status: 0, stdout: '' });
  t.regex(again.stderr, /nothing ran, since it has finished/);

  box.write('lib/util.py', '# edited');
  const edited = await box.tritium(...line);
  t.regex(edited.stderr, new RegExp(`lib/util.py changed since run ${name}, so this is a new run`));
  t.like(box.status(), { name: `${name}-2`, state: 'completed' });

  await box.json('checkout', name, '--output', '../old');
  t.is(box.read('../old/lib/util.py'), '');
  // Once the attempt has ended, the log has an asterisk for each character of the secret.
  const rerun = await box.tritium('run', '../old/one-line.yaml');
  t.is(rerun.stdout.replace(/\*+/, '***'), `${early} last`);
  await box.json('audit', 'export', id, '--evidence', '--output', '../run.bundle');
  t.like(await box.json('verify', '../run.bundle'), { ok: true });

  // The first version is back, in a project that has moved.
  box.write('lib/util.py', '');
  renameSync(box.work, `${box.root}/moved`);
  const moved = await box.start(line, { cwd: `${box.root}/moved` }).done;
  t.regex(moved.stderr, new RegExp(`\\(${id}\\) is completed; it has moved here .*nothing ran`));
});

test("outside git, JSON settings are frozen, and the advice after an edit keeps a failed run's files", async (t) => {
  const settings = ['configs/model/base.json', 'hparams.json'];
  const box = project(t, {
    ...Object.fromEntries([...settings, 'data/rows.json'].map((name) => [name, '1'])),
    'train.sh': 'echo step >> saved; grep -q 2 hparams.json',
    'plan.yaml': 'stages: {only: {run: "true"}}',
  });
  t.is((await box.tritium('run', '--name', 'fit', '--', 'sh', 'train.sh')).status, 1);
  for (const name of [...settings, 'data/rows.json']) box.write(name, '2');
  t.deepEqual(
    [...settings, 'data/rows.json'].map((name) => box.read(`runs/fit/${name}`)),
    ['1', '1', '2'],
  );

  const refused = await box.tritium('run', 'fit');
  const [, advice] = /`tritium (amend [^`]+)`, or start a new run with --name NAME/.exec(refused.stderr);
  await box.json(...advice.split(' '));
  t.is((await box.tritium('run', 'fit')).status, 0);
  t.is(box.read('runs/fit/saved'), 'step\nstep\n');

  await box.json('run', 'plan.yaml', '--as', 'variant');
  t.regex((await box.tritium('run', 'variant')).stderr, /variant is a run of plan.yaml; .* add --frozen/);
});

const OVERWRITES = `import ctypes, os, pathlib, sqlite3, sys, time
tag = sys.argv[1]
print(os.listdir("outputs"), open("data/rows").read(), open("checkpoints/base").read(), os.listdir("checkpoints"))
for path in ["model.pt", "exp/last.pt", "metrics.json", "large.bin", "outputs/figures/loss", "checkpoints/base"]:
    open(path, "w").write(tag)
open("history.csv", "a").write(tag)
os.system("echo %s > exp/shell" % tag)
resolved = pathlib.Path("exp/resolved").resolve()
resolved.with_suffix(".tmp").write_text(tag)
resolved.with_suffix(".tmp").replace(resolved)
buffer = ctypes.create_string_buffer(4096)
ctypes.CDLL(None).realpath(b"exp/canonical", buffer)
open(buffer.value, "w").write(tag)
sqlite3.connect("exp/study.db").execute("create table trials (loss)")
assert os.read(os.open("data/rows", os.O_NOFOLLOW), 9) == b"mine"
print("written")
while not os.path.exists(sys.argv[2]): time.sleep(0.02)
`;

for (const forbid of [[], ['namespaces']]) {
  test(`variants overwrite neither each other's results nor the user's${forbid.length > 0 ? ', without namespaces' : ''}`, async (t) => {
    const mine = [
      'model.pt',
      'exp/last.pt',
      'exp/shell',
      'exp/other',
      'exp/resolved',
      'exp/canonical',
      'metrics.json',
      'history.csv',
      'outputs/figures/loss',
      'outputs/version_0/a',
      'checkpoints/base',
      'checkpoints/last',
      'data/rows',
    ];
    const files = {
      ...Object.fromEntries(mine.map((name) => [name, 'mine'])),
      'train.py': OVERWRITES,
      'large.bin': '',
      'exp/study.db': '',
    };
    const box = project(
      t,
      { ...files, '.gitignore': 'model.pt\nexp/\nhistory.csv\ndata/\ncheckpoints/\n' },
      { forbid },
    );
    truncateSync(box.path('large.bin'), 17 << 20);
    git(box, 'init', '-q');
    const start = (tag) =>
      box.start([
        'run',
        '--name',
        tag,
        '--',
        'python',
        'train.py',
        tag,
        `${box.root}/go`,
        '--from',
        'checkpoints/base',
      ]);

    const runs = ['a', 'b'].map(start);
    await until(() =>
      runs.every(({ output, child }) => output.stdout.includes('written') || child.exitCode !== null),
    );
    box.write('../go', '');

    for (const [index, tag] of ['a', 'b'].entries()) {
      const { status, stdout, stderr } = await runs[index].done;
      t.deepEqual([status, stdout], [0, "['figures'] mine mine ['base']\nwritten\n"], stderr);
      const outputs = [
        'checkpoints/base',
        'exp/canonical',
        'exp/last.pt',
        'exp/resolved',
        'exp/shell',
        'exp/study.db',
        'history.csv',
        'large.bin',
        'metrics.json',
        'model.pt',
        'outputs',
      ];
      t.deepEqual(outputsOf(box.status(tag)), outputs);
      t.deepEqual(
        ['model.pt', 'exp/last.pt', 'history.csv'].map((name) => box.read(`runs/${tag}/${name}`)),
        [tag, tag, `mine${tag}`],
      );
    }
    for (const name of mine) t.is(box.read(name), 'mine', name);
    t.is(box.read('exp/study.db'), '');
    t.is(statSync(box.path('large.bin')).size, 17 << 20);
    t.like(await box.json('verify'), { ok: true, runs: [{ sources: { moved_on: [] } }] });
    box.write('runs/a/model.pt', 'forged');
    t.is((await box.tritium('verify')).status, 3);
  });
}

test("a script's own checkpoints outlast a power cut, a spent budget and an edit, and only --fresh moves them", async (t) => {
  const box = project(t, { 'state.txt': 'start\n' });
  const script = `echo step >> state.txt; mkdir -p ckpt; echo step >> ckpt/last; echo saved; ${gate(box)}`;
  box.write('train.sh', script);
  git(box, 'init', '-q');
  const line = (...flags) => ['run', '--name', 'fit', ...flags, '--', 'sh', 'train.sh'];
  const steps = (name = 'fit') => box.lines(`runs/${name}/ckpt/last`).length;

  const first = box.start(line('--budget', '1h'));
  await until(() => first.output.stdout.includes('saved'));
  const attached = box.start(line());
  await until(() => attached.output.stdout.includes('saved'));
  t.like(await box.tritium(...line('--budget', '2h')), { status: 5 });
  await box.killEverything();
  box.write('plot.png', 'no reason to start again');
  const second = box.start(line());
  await until(() => steps() === 2);
  second.child.kill('SIGINT');
  t.like(await second.done, { status: 7 });

  const spent = await box.tritium(...line('--budget', '0.01s'));
  t.is(spent.status, 4, spent.stderr);
  t.regex(spent.stderr, /`tritium run \w+ --budget TIME`/);
  t.regex((await box.tritium(...line())).stderr, /nothing ran, since its time is spent/);
  t.regex((await box.tritium('status', 'fit')).stdout, /tritium run fit --budget TIME/);

  rmSync(box.path('plot.png'));
  box.write('train.sh', `${script}; echo edited`);
  box.write('../go', '');
  const edited = await box.tritium(...line());
  t.regex(
    edited.stderr,
    /train.sh changed since run fit, so this is a new run; that one is exhausted, and keeps its files/,
  );
  t.deepEqual([steps(), steps('fit-2')], [2, 1]);

  await box.json('amend', 'fit', '--reason', 'without --keep, by mistake');
  box.write('train.sh', script);
  t.like(await box.json('amend', 'fit', '--reason', 'back again'), { restored: ['main'] });
  box.write('train.sh', `${script}; echo edited`);
  await box.json('amend', 'fit', '--keep', 'main', '--budget', '1h', '--reason', 'the edit is harmless');
  t.like(await box.tritium('run', 'fit'), { status: 0, stdout: 'saved\nedited\n' });
  t.is(box.read('runs/fit/state.txt'), 'start\nstep\nstep\nstep\n');
  t.deepEqual(outputsOf(box.status('fit')), ['ckpt', 'state.txt']);

  t.like(await box.tritium(...line('--fresh')), { status: 0 });
  t.deepEqual([steps(), box.read('runs/fit/state.txt')], [1, 'start\nstep\n']);
  const kept = readdirSync(box.path('runs/fit/recovery'), { recursive: true }).find(
    (path) => basename(path) === 'last',
  );
  t.is(box.read(`runs/fit/recovery/${kept}`), 'step\nstep\nstep\n');
  t.like(await box.json('verify'), { ok: true });
});

test("a run never finds the user's checkpoints, whether they are nested or appear before it resumes", async (t) => {
  const box = project(t, {
    '.gitignore': 'exp/\noutputs/\nlate/\nckpt/\n',
    'exp/a/mine': '',
    'exp/b/other': '',
    'ckpt/base': '',
    'train.sh':
      'for f in exp/a late outputs; do mkdir -p $f; touch $f/own; done; echo ckpt/* exp/*/* late/* outputs/*; exit 1',
  });
  git(box, 'init', '-q');
  const words = '--save_dir exp/a --log_dir late --from ckpt --out runs/x'.split(' ');
  const line = ['run', '--name', 'x', '--', 'sh', 'train.sh', ...words];
  const seen = { status: 1, stdout: 'ckpt/base exp/a/own exp/b/other late/own outputs/own\n' };

  t.like(await box.tritium(...line), seen);
  for (const folder of ['late', 'outputs']) box.write(`${folder}/mine`, '');
  t.like(await box.tritium(...line), seen);
  t.is(box.events('run.created').length, 1);
});

test('a log or a note is no reason for a new run, unlike data that is too large to have a copy', async (t) => {
  const box = project(t, {
    'train.sh': gate({ root: '$1' }),
    'tee.log': '',
    'README.md': '',
    'data.bin': '',
  });
  truncateSync(box.path('data.bin'), 17 << 20);
  git(box, 'init', '-q');
  const line = ['--name', 'x', '--', 'sh', 'train.sh', box.root];

  const id = (await box.tritium('run', '--detach', ...line)).stdout.trim();
  for (const name of ['tee.log', 'README.md']) box.write(name, 'more');
  t.is((await box.tritium('run', '--detach', ...line)).stdout.trim(), id);
  box.write('README.md', '');
  box.write('../go', '');
  await stopped(box, id);
  t.regex((await box.tritium('run', ...line)).stderr, /nothing ran/);

  truncateSync(box.path('data.bin'), 18 << 20);
  const { status, stderr } = await box.tritium('run', ...line);
  t.is(status, 0, stderr);
  t.regex(stderr, /the input data.bin was altered since run x, so this is a new run/);
});

test('a background writer is waited for, and a run that changes its own code is held in doubt', async (t) => {
  const box = project(t, { 'lib.py': '' });

  const late = await box.tritium(
    'run',
    '--keep',
    'ckpt',
    '--',
    'echo c > ckpt; (sleep 0.5; echo w > late) &',
  );
  t.deepEqual(outputsOf(box.status()), ['late'], late.stderr);

  t.like(await box.tritium('run', '--name', 'odd', '--', 'echo w > model; echo 1 > lib.py'), { status: 3 });
  t.like(box.status('odd').stages[0].doubt, { paths: ['lib.py'], finished: true });
  await box.json('discard', 'odd');
  t.false(box.exists('runs/odd/model'));
});

test('with --output only that is sealed, and other files outlast a failure but not --fresh', async (t) => {
  const box = project(t, { 'train.sh': 'exit 1' });
  const line = (...flags) => ['run', '--name', 'x', '--output', 'model', ...flags, '--', 'sh', 'train.sh'];

  t.like(await box.tritium(...line()), { status: 1 });
  box.write('train.sh', 'echo try >> tries; cp tries model; [ $(wc -l < tries) = 2 ]');
  await box.json('amend', 'x', '--keep', 'main', '--reason', 'it left nothing to keep');
  t.like(await box.tritium(...line('--retries', '1')), { status: 0 });
  t.deepEqual(outputsOf(box.status()), ['model']);

  t.like(await box.tritium(...line('--fresh')), { status: 1 });
  t.is(box.read('runs/x/tries'), 'try\n');
});

test('near misses and bad flags get a remedy, and create nothing', async (t) => {
  const box = project(t, { 'train.py': '', 'plan.yaml': { stages: { a: { run: 'true' } } } });
  const cases = [
    ['train.py', /: tritium run -- python train.py\n/],
    ['--budget 1h python train.py --lr=3', /: tritium run --budget 1h -- python train.py --lr=3\n/],
    ['/dev/stdin', /a plan cannot come from standard input/],
    ['-- train.py --json', /write `-- python train.py --json`/],
    ['plan.yaml --budget 1h', /--budget goes with a command/],
    ['--input data -- true', /--input: data does not exist/],
    [`-- true --token hf_${'aB3'.repeat(12)}`, /add --secret NAME/],
  ];
  for (const [text, remedy] of cases) {
    const { status, stdout, stderr } = await box.tritium('run', ...text.split(' '));
    t.deepEqual([status, stdout], [2, ''], text);
    t.regex(stderr, remedy);
  }
  t.false(box.exists('runs'));

  await box.tritium('run', '--name', 'x', '--', 'true');
  t.regex((await box.tritium('run', '--name', 'x', '--', 'false')).stderr, /the name x is taken/);
  await box.json('run', 'plan.yaml');
  t.regex((await box.tritium('run', 'plan.yaml')).stderr, /nothing ran/);
});

test("an install of another git worktree leads to the run's own code, unlike a worktree that a script adds itself", async (t) => {
  const script =
    'import sys, pkg; sys.path.insert(0, sys.argv[1]); import base; print(pkg.WHICH, base.WHICH)';
  const box = project(t, {
    'src/pkg.py': 'WHICH = "main"',
    'base.py': 'WHICH = "committed"',
    'show.py': script,
  });
  git(box, 'init', '-q');
  git(box, 'add', '.');
  git(box, 'commit', '-qm', 'First');
  for (const name of ['branch', 'baseline']) git(box, 'worktree', 'add', '-q', `../${name}`);
  box.write(`${await makeEnvironment(box, '../venv')}/pkg.pth`, `${box.work}/src\n`);
  for (const name of ['src/pkg.py', 'base.py']) box.write(`../branch/${name}`, 'WHICH = "branch"');
  const command = ['python', 'show.py', `${box.root}/baseline`];
  box.write('../branch/plan.yaml', { inputs: ['.'], stages: { show: { run: command } } });

  const { stdout, stderr } = await box.start(['run', '--', ...command], { cwd: `${box.root}/branch` }).done;
  const { id } = await box.json('run', '../branch/plan.yaml', '--detach');
  await stopped(box, id);

  t.is(stdout, 'branch committed\n', stderr);
  t.is((await box.tritium('logs', id)).stdout, 'branch committed\n');
});
