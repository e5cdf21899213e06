// What is read from files, compared with what Python and git say themselves.
import { chmodSync, mkdirSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { findPythons, gitState } from '../../../dist/environment/probe.js';
import { Sandbox } from '../../support/sandbox.js';
import { describe, git, output, Venv } from './support.js';

function probe(box, command, variables) {
  const { pythons, commands } = findPythons(
    [{ role: 'stage', name: 's', commands: [command], variables }],
    box.work,
  );
  return (commands[0]?.programs ?? []).map(({ python, unresolved }) => unresolved ?? pythons[python]);
}

function script(box, name, text) {
  chmodSync(box.write(name, text), 0o755);
}

test('a command leads to the Python that it would start', (t) => {
  const box = new Sandbox(t);
  const [active, local, nested, conda] = ['active', '.venv', 'sub/.venv', 'conda/envs/ml'].map(
    (name) => new Venv(box.path(name)),
  );
  const long = new Venv(box.path('a name with spaces'));
  const [pip, ...install] = long.pipCommand('torch', '2.0');
  output(pip, install);
  mkdirSync(join(conda.folder, 'conda-meta'));
  box.write('pyproject.toml', '');
  script(box, 'active/bin/accelerate', `#!${local.python}\n`);
  script(box, 'train.py', '#!/usr/bin/env python3\n');
  script(box, 'train.sh', '#!/bin/bash\npython train.py\n');
  script(
    box,
    'sub/own.sh',
    '#!/bin/sh\ncd "$(dirname "$0")"\n. .venv/bin/activate\nexec python train.py "$@"\n',
  );
  script(box, 'opaque.sh', '#!/bin/sh\n./a.out; ./opaque.sh; ./opaque.sh; ./opaque.sh; ./opaque.sh\n');
  box.write('env.sh', 'source .venv/bin/activate');
  const variables = {
    PATH: `${active.folder}/bin:/usr/bin:/bin`,
    MAMBA_ROOT_PREFIX: box.path('conda'),
    OTHER: nested.python,
  };

  for (const [command, ...expected] of [
    ['python train.py > log 2>&1', active],
    [['python3', 'train.py'], active],
    ['.venv/bin/python train.py', local],
    ['cd sub && .venv/bin/python train.py', nested],
    ['source .venv/bin/activate && python a.py && python b.py', local],
    ['python a.py\n. sub/.venv/bin/activate\npython b.py | tee log', active, nested],
    ['PATH="$PWD/.venv/bin:$PATH" python train.py', local],
    ['export PATH=sub/.venv/bin:$PATH; for seed in 1 2; do python train.py $seed; done', nested],
    ['"$OTHER" a.py; ${UNSET:-.venv/bin/python} b.py', nested, local],
    ['timeout 1h env A=1 nice -n 5 .venv/bin/python train.py', local],
    ["bash -ec 'cd sub; exec .venv/bin/python train.py'", nested],
    ['accelerate launch train.py', local],
    ['"a name with spaces/bin/torchrun" train.py', long],
    ['./train.py', active],
    ['./train.sh', active],
    [['bash', 'train.sh'], active],
    ['sub/own.sh --lr 1', nested],
    ['./opaque.sh', active],
    ['source env.sh && python train.py', local],
    ['module load cuda; /usr/bin/env -u test python train.py', active],
    ['uv run --frozen train.py', local],
    ['conda run --no-capture-output -n ml python train.py -p 3', conda],
    ['micromamba activate ml; python train.py', conda],
    ['echo python; which python; zcat a.gz | wc -l'],
    ['uv run --with torch train.py', 'only uv knows which environment it uses'],
    ['docker run image python train.py', 'it runs its program in another environment'],
    ['module load python; python train.py', '`module` chooses it when the command runs'],
    ['"$(cat where)"/python train.py', 'its path is computed when the command runs'],
    ['later/bin/python train.py', 'it was not found'],
  ]) {
    const found = probe(box, command, variables).map((python) => python.prefix ?? python);
    t.deepEqual(
      found,
      expected.map((venv) => venv.folder ?? venv),
      String(command),
    );
  }
});

test('the version and packages are those that Python reports, and none of its code runs', (t) => {
  const box = new Sandbox(t);
  const own = new Venv(box.path('own'), { Typing_Extensions: '4.1', torch: '2.5.1+cu124' }, ['--copies']);
  const layered = new Venv(box.path('layered'), { pip: '1.0' }, ['--system-site-packages']);
  writeFileSync(
    join(layered.site, 'more.pth'),
    `${own.site}\nimport os; os.makedirs('${box.path('ran')}', exist_ok=True)\n`,
  );
  const variables = { PATH: process.env.PATH, HOME: box.root };

  const found = [own.python, layered.python, 'python3'].map((python) => [
    python,
    probe(box, [python], variables)[0],
  ]);

  t.false(box.exists('ran'));
  for (const [python, { prefix, version, packages }] of found) {
    const told = describe(python, { env: variables, cwd: box.work });
    t.deepEqual({ prefix, packages }, { prefix: told.prefix, packages: told.packages }, python);
    t.true(
      version === told.version || (python === 'python3' && told.version.startsWith(`${version}.`)),
      version,
    );
  }
  t.true(box.exists('ran'));
});

test('an install from git gives its commit but not its URL, and a pipe in place of a file blocks nothing', (t) => {
  const box = new Sandbox(t);
  const venv = new Venv(box.path('.venv'));
  venv.put('trl', '1.0.dev0', {
    url: 'https://ada:hunter2@example.org/trl',
    vcs_info: { commit_id: 'ab'.repeat(20) },
  });
  venv.put('mine', '0.1', { url: 'file:///mine', dir_info: { editable: true } });
  output('mkfifo', [join(venv.site, 'pipe.pth')]);

  const [{ packages, editable }] = probe(box, [venv.python], {});

  t.deepEqual(packages, { mine: '0.1', trl: '1.0.dev0@abababababab' });
  t.deepEqual(editable, ['mine']);
});

test('git state covers tracked files, and runs nothing that the repository names', async (t) => {
  const box = new Sandbox(t);
  const state = (folder = '.') => gitState(box.path(folder), join(box.root, 'scratch'));
  box.write('sub/train.py', 'one');
  git(box.work, 'init', '--initial-branch=trunk');
  t.is(await state(), null);
  box.write('.gitattributes', '*.py filter=mark');
  git(box.work, 'add', '.');
  git(box.work, 'commit', '-m', 'one');
  const commit = git(box.work, 'rev-parse', 'HEAD');
  git(box.work, 'worktree', 'add', '--detach', '../linked');
  git(box.work, 'config', 'core.fsmonitor', `touch ${box.path('monitored')}; false`);
  git(box.work, 'config', 'filter.mark.clean', `touch ${box.path('filtered')}; cat`);
  box.write('untracked', '');
  utimesSync(box.path('sub/train.py'), 1, 1);

  t.deepEqual(await state('sub'), { commit, branch: 'trunk', dirty: false });
  box.write('sub/train.py', 'two');
  t.deepEqual(await state(), { commit, branch: 'trunk', dirty: true });
  t.deepEqual(await state('../linked'), { commit, branch: null, dirty: false });

  const traces = () => ['monitored', 'filtered'].filter((name) => box.exists(name));
  t.deepEqual(traces(), []);
  git(box.work, 'status');
  t.deepEqual(traces(), ['monitored', 'filtered']);
});
