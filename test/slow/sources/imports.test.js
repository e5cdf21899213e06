// These need a `python` with pip and setuptools.
import { mkdirSync, readdirSync, rmSync, statSync, symlinkSync, utimesSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { run, stopped, waitFor } from '../../support/plans.js';
import { Sandbox, until } from '../../support/sandbox.js';
import { installEditable, makeEnvironment, succeed } from './python.js';

const FROZEN = 'WHICH = "frozen"\n';
const EDITED = 'WHICH = "edited"\n';

/** Each package is found in another way. */
const PACKAGES = {
  by_finder: 'flat/by_finder',
  by_link_tree: 'strict/src/by_link_tree',
  by_pth: 'pth/by_pth',
  by_link: 'linked/by_link',
  by_other_finder: 'exact/by_other_finder',
  by_variable: 'variable/by_variable',
  by_insert: 'inserted/by_insert',
};

const CHECK = (project) => `import importlib, multiprocessing, os, subprocess, sys
sys.path.insert(0, "${project}/inserted")

def found(_=None):
    return " ".join(importlib.import_module(name + ".late").WHICH for name in ${JSON.stringify(Object.keys(PACKAGES))})

if __name__ == "__main__":
    import sitecustomize, library, lone
    print(found(), lone.WHICH)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(found))
    subprocess.run([sys.executable, "-c", "import by_pth.late as late; print(late.WHICH)"], env={}, check=True)
    print(sitecustomize.WHICH, library.WHICH, open(os.environ["SETTINGS"]).read().strip())
`;
const CHECKED = `${'frozen '.repeat(7)}frozen\n${'frozen '.repeat(6)}frozen\nfrozen\nfrozen installed ${FROZEN}`;

function gate(box) {
  return `echo >> ${box.root}/starts; ${waitFor(`${box.root}/go`)}`;
}

/** Runs the plan, and calls `disturb` while its first stage waits. */
async function disturbed(box, name, args, disturb) {
  for (const file of ['starts', 'go']) rmSync(join(box.root, file), { force: true });
  const { id } = await box.json('run', ...args, '--as', name, '--detach');
  await until(() => box.exists('../starts') || box.status(id).failure);
  disturb();
  box.write('../go', '');
  return stopped(box, id);
}

async function installEverything(box) {
  const site = await makeEnvironment(box, '.venv');
  for (const folder of Object.values(PACKAGES)) box.write(`${folder}/__init__.py`, '');
  writeSources(box, FROZEN);
  const setup = (name) => `[project]\nname = "${name}"\nversion = "1"\n`;
  box.write(
    'flat/pyproject.toml',
    `${setup('flat')}[tool.setuptools]\npackages = ["by_finder"]\npy-modules = ["lone"]\n`,
  );
  box.write('strict/pyproject.toml', setup('strict'));
  await installEditable(box, 'flat');
  await installEditable(box, 'strict', '--config-settings', 'editable_mode=strict');
  // As hatchling, poetry, pdm, uv, flit and `setup.py develop` do; then as `flit install --symlink` and `editables` do.
  box.write(`${site}/by_pth.pth`, `${box.path('pth')}\n`);
  symlinkSync(box.path(PACKAGES.by_link), box.path(site, 'by_link'));
  box.write(`${site}/other.pth`, 'import other\n');
  box.write(
    `${site}/other.py`,
    `import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        if name == "by_other_finder":
            return importlib.util.spec_from_file_location(name, "${box.path(PACKAGES.by_other_finder)}/__init__.py")
sys.meta_path.append(Finder)
`,
  );
  box.write(`${site}/library.py`, 'WHICH = "installed"\n');
  Object.assign(box.env, { PYTHONPATH: box.path('variable'), SETTINGS: box.path('flat/lone.py') });
}

function writeSources(box, text) {
  const modules = Object.values(PACKAGES).map((folder) => `${folder}/late.py`);
  for (const file of [...modules, 'flat/lone.py', 'variable/sitecustomize.py']) box.write(file, text);
}

for (const forbid of [[], ['namespaces']]) {
  test(`every kind of install leads to the copies, ${forbid.length > 0 ? 'without' : 'with'} namespaces, and in a checkout`, async (t) => {
    const box = new Sandbox(t, { forbid });
    await installEverything(box);
    const inputs = ['flat', 'strict/src', 'pth', 'linked', 'exact', 'variable', 'inserted', 'code'];
    box.write('code/check.py', CHECK(box.work));
    const stages = { check: { run: `${gate(box)}; python code/check.py > found`, outputs: ['found'] } };
    box.write('plan.yaml', { inputs, stages });
    const edit = () => writeSources(box, EDITED);
    const remove = () => inputs.forEach((input) => rmSync(box.path(input), { recursive: true }));

    t.like(await disturbed(box, 'edited', ['plan.yaml'], edit), { state: 'completed' });
    t.is(box.read('runs/edited/found'), CHECKED);
    t.regex(await succeed(box, 'python', 'code/check.py'), /^(edited ){7}edited\n/, 'outside a run');

    await box.json('checkout', 'edited', '--output', '../again');
    await box.json('run', '../again/plan.yaml');
    t.is(box.read('../again/found'), CHECKED);

    writeSources(box, FROZEN);
    t.like(await disturbed(box, 'deleted', ['plan.yaml'], remove), { state: 'completed' });
    t.is(box.read('runs/deleted/found'), CHECKED);
  });

  test(`a linked script and a service import the copies, and another run's folder is left alone, ${forbid.length > 0 ? 'without' : 'with'} namespaces`, async (t) => {
    const box = new Sandbox(t, { forbid });
    box.write('rate.py', FROZEN);
    box.write('main.py', 'print("frozen")\n');
    symlinkSync('main.py', box.path('alias.py'));
    box.write('runs/other/theirs.py', 'WHICH = "theirs"\n');
    mkdirSync(box.path('runs/other/.tritium'));
    const theirs = `sys.path.append("${box.path('runs/other')}")`;
    box.write('tool.py', `import sys\n${theirs}\nimport rate, theirs\nprint(rate.WHICH, theirs.WHICH)\n`);
    const served = join(box.root, 'served');
    const serve = `${waitFor(`${box.root}/go`)}; python tool.py > ${served}.new; mv ${served}.new ${served}; sleep 600`;
    const command = `${gate(box)}; ${waitFor(served)}; { python tool.py; python alias.py; cat ${served}; } > found`;
    box.write('plan.yaml', {
      inputs: ['rate.py', 'main.py'],
      services: { helper: { run: `python -m http.server --bind 127.0.0.1 {{port}} & ${serve}` } },
      stages: { check: { run: command, uses: ['helper'], outputs: ['found'] } },
    });
    const edit = () => [box.write('rate.py', EDITED), box.write('main.py', 'print("edited")\n')];

    t.like(await disturbed(box, 'a', ['plan.yaml'], edit), { state: 'completed' });
    t.is(box.read('runs/a/found'), 'frozen theirs\nfrozen\nfrozen theirs\n');
  });
}

test('a launch that could get around the redirection is watched in the working tree, and no other', async (t) => {
  const box = new Sandbox(t, { forbid: ['namespaces'] });
  const site = await makeEnvironment(box, '../venv');
  box.write(`${site}/pkg.pth`, `${box.path('src')}\n`);
  box.write('src/pkg/__init__.py', '');
  box.write('src/pkg/rate.py', `${FROZEN}print(WHICH)\n`);
  box.write('src/outer.sh', 'sh "$(dirname "$0")/inner.sh"\n');
  box.write('src/inner.sh', 'export PYTHONPATH=lib\npython -m pkg.rate\n');
  box.write(
    'tool.py',
    'from pathlib import Path\nprint((Path(__file__).resolve().parent / "src/inner.sh").read_text())\n',
  );
  const commands = {
    copies: [
      'python -u -m pkg.rate -I',
      'PYTHONPATH=lib:$PYTHONPATH python -m pkg.rate',
      'PYTHONPATH="$PWD/src" python -m pkg.rate',
      `ls ${box.path('plan.yaml')} ${box.work}-other || true`,
    ],
    'working tree': [
      'PYTHONPATH=lib python -m pkg.rate',
      'python -u -I -m pkg.rate',
      'env -u PYTHONPATH python -m pkg.rate',
      'sh src/outer.sh',
      `cd ${box.work}; cat src/pkg/rate.py`,
      'python tool.py',
    ],
  };
  const cases = Object.entries(commands).flatMap(([reads, all]) => all.map((command) => [command, reads]));
  const stages = Object.fromEntries(cases.map(([command], index) => [`s${index}`, { run: command }]));
  box.write('plan.yaml', { inputs: ['src'], stages });
  await box.json('run', 'plan.yaml', '--as', 'all');
  t.deepEqual(
    box.events('launch.started').map(({ data }) => [stages[data.name].run, data.reads]),
    cases,
  );

  const train = { run: `${gate(box)}; python -I -m pkg.rate > found`, outputs: ['found'] };
  box.write('plan.yaml', { inputs: ['src'], stages: { train } });
  const edit = () => box.write('src/pkg/rate.py', `${EDITED}print(WHICH)\n`);
  const {
    stages: [edited],
  } = await disturbed(box, 'isolated', ['plan.yaml'], edit);
  t.true(edited.doubt.paths.includes('../../src/pkg/rate.py'));

  // A checkout is held to the tree that it came from.
  await box.json('checkout', 'isolated', '--output', '../again');
  const refused = await box.tritium('run', '../again/plan.yaml');
  t.is(refused.status, 3);
  t.regex(
    refused.stderr,
    /src\/pkg\/rate.py was altered.*its command runs Python with -I.*\.tritium\/origin/,
  );
  box.write('src/pkg/rate.py', `${FROZEN}print(WHICH)\n`);
  const {
    stages: [again],
  } = await disturbed(box, 'twin', ['../again/plan.yaml'], edit);
  t.true(again.doubt.paths.includes('../../../work/src/pkg/rate.py'));

  box.write('src/settings.yaml', `rate: ${box.path('src/pkg/rate.py')}\n`);
  box.write('plan.yaml', { inputs: ['src'], stages: { train: { run: 'true' } } });
  await box.json('run', 'plan.yaml', '--as', 'configured');
  t.like(box.events('launch.started').at(-1).data, { reads: 'working tree' });
});

for (const { title, forbid, inputs, flags = [], hasPrefix } of [
  { title: 'in its own folder', forbid: ['namespaces'], inputs: ['src/rate.py'], flags: ['--as', 'a'] },
  { title: 'under a mounted folder', inputs: ['src'] },
  { title: 'under a mounted file', inputs: ['src/rate.py'], hasPrefix: true },
  { title: 'in the working tree', forbid: ['namespaces'], inputs: ['src'], hasPrefix: true },
]) {
  test(`stale bytecode never runs ${title}, and libraries are compiled ${hasPrefix ? 'once' : 'no more'}`, async (t) => {
    const box = new Sandbox(t, { forbid });
    const command = `cd src; python -c 'import json, rate, sys; print(rate.WHICH, bool(sys.pycache_prefix))' > ../found`;
    box.write('plan.yaml', { inputs, stages: { a: { run: command, outputs: ['found'] } } });
    // Python takes two sources of one size and time for the same.
    const save = (text) => utimesSync(box.write('src/rate.py', text), 1e9, 1e9);
    save('WHICH = "planted"\n');
    await succeed(box, 'python', '-m', 'compileall', 'src');
    box.env.PYTHONDONTWRITEBYTECODE = undefined;
    const folder = flags.length > 0 ? 'runs/a' : '.';
    const cache = box.path(folder, '.tritium/pycache');
    const libraryTimes = () =>
      readdirSync(cache, { recursive: true })
        .filter((path) => /json\/decoder/.test(path))
        .map((path) => statSync(join(cache, path)).mtimeMs);
    const times = [];
    for (const which of ['earlier', 'changed']) {
      save(`WHICH = "${which}"\n`);
      t.like(await run(box, ...flags, '--fresh'), { status: 0 });
      t.is(box.read(`${folder}/found`), `${which} ${hasPrefix ? 'True' : 'False'}\n`);
      if (hasPrefix) times.push(...libraryTimes());
    }
    if (hasPrefix) t.deepEqual(times, [times[0], times[0]]);
  });
}
