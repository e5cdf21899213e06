// What editors and tools leave in inputs and sealed folders raises no alarm, and hides no change.
import { appendFileSync, rmSync, symlinkSync } from 'node:fs';
import test from 'ava';
import { given, run, started, stopped, waitFor } from '../../support/plans.js';

const JUNK = [
  '.train.py.swp',
  'train.py~',
  '#train.py#',
  '.DS_Store',
  '._train.py',
  '.nfs000000000123abcd00000001',
  '.ipynb_checkpoints/a-checkpoint.ipynb',
  'sub/tool.egg-info/PKG-INFO',
  '.pytest_cache/v/cache/lastfailed',
  'cache-0a1b2c3d4e5f6071.arrow',
  'cache-0a1b2c3d4e5f6071_00001_of_00004.arrow',
  'tmpk3j_9xq2',
  'notes.log',
];
const EMPTY_JUNK = ['4913', '0.0.0_builder.lock'];

function addJunk(box, folder, contents) {
  for (const name of JUNK) box.write(`${folder}/${name}`, contents);
  for (const name of EMPTY_JUNK) box.write(`${folder}/${name}`, '');
}

/** The status of `verify`, the files that it blames, and those that it did not check. */
async function verdict(box) {
  const { status, stdout } = await box.tritium('verify', '--json');
  const { problems, runs } = JSON.parse(stdout);
  return {
    status,
    blamed: problems.map(({ path }) => path.slice(box.work.length + 1)).sort(),
    unchecked: runs[0].not_checked.map(({ path }) => path),
  };
}

test.serial('junk files block no stage, resume or amendment, and verify lists them', async (t) => {
  const prepare = { run: 'echo >> starts; mkdir set; echo rows > set/data.arrow', outputs: ['set'] };
  const plan = (command) => ({
    inputs: ['src'],
    ignore: ['*.log'],
    stages: { prepare, train: { run: command, outputs: ['model'] } },
  });
  const box = given(t, plan('false'), { 'src/train.py': '1', 'src/data.arrow': '2' });
  addJunk(box, 'src', 'before');
  t.is((await run(box)).status, 1);

  addJunk(box, 'src', 'after');
  addJunk(box, 'set', 'after');
  rmSync(box.path('src/.DS_Store'));
  symlinkSync('me@host.1234', box.path('set/.#data.arrow'));
  box.write('plan.yaml', plan('echo order > set/cache-77.arrow; echo weights > model'));
  const amended = await box.json('amend', '.', '--reason', 'a typo');
  t.deepEqual(amended.reset, ['train']);
  t.is((await run(box)).status, 0);

  t.is(box.lines('starts').length, 1);
  t.deepEqual(box.events('evidence.altered'), []);
  const { status, unchecked } = await verdict(box);
  t.is(status, 0);
  for (const name of [...JUNK, ...EMPTY_JUNK, '.#data.arrow', 'cache-77.arrow'])
    t.true(
      unchecked.some((path) => `set/${name}`.startsWith(path)),
      name,
    );
  t.regex((await box.tritium('verify')).stdout, /were not checked: .*src\/\._train\.py/);

  box.write('src/4913', 'a sample');
  box.write('set/uv.lock', 'version = 1');
  t.like(await verdict(box), { status: 3, blamed: ['set/uv.lock'] });
  const { runs } = JSON.parse((await box.tritium('verify', '--json')).stdout);
  t.deepEqual(runs[0].sources.moved_on, ['src/4913']);
});

test.serial('what a stage wrote is evidence whatever its name, and whatever the plan ignores', async (t) => {
  const names = ['cache-1.arrow', 'model.pt', '.DS_Store', 'tool.egg-info/PKG-INFO', '.a.swp', 'gone.pt~'];
  const outputs = [...names, 'added'].map((_, index) => `work/${index}`);
  const writes = [...names, 'data'].map(
    (name, index) => `mkdir -p $(dirname work/${index}/${name}); echo 1 > work/${index}/${name}`,
  );
  const box = given(t, { ignore: ['*.pt', 'work/'], stages: { make: { run: writes.join('\n'), outputs } } });
  await box.json('run', 'plan.yaml');
  t.deepEqual(await verdict(box), { status: 0, blamed: [], unchecked: [] });

  const paths = [...names, 'added'].map((name, index) => `work/${index}/${name}`);
  for (const path of paths) appendFileSync(box.path(path), 'more');
  rmSync(box.path('work/5/gone.pt~'));

  t.like(await verdict(box), { status: 3, blamed: paths });
  t.is((await run(box)).status, 3);
});

test.serial('an editor or the Finder that looks into an output before its seal does no harm', async (t) => {
  const stages = {
    train: {
      run: `mkdir out; echo 1 > out/log; : > out/x.lock; echo >> starts; ${waitFor('go')}`,
      outputs: ['out'],
    },
  };
  const box = given(t, { stages });
  await started(box);
  box.write('out/.log.swp', 'b0VIM 9.0');
  box.write('out/.DS_Store', '\0\0\0\x01Bud1 one');
  box.write('go', '');
  t.is((await stopped(box)).state, 'completed');

  rmSync(box.path('out/.log.swp'));
  rmSync(box.path('out/x.lock'));
  box.write('out/.DS_Store', '\0\0\0\x01Bud1 two');

  t.deepEqual(await verdict(box), { status: 0, blamed: [], unchecked: ['out/.DS_Store', 'out/x.lock'] });
  t.is((await box.tritium('audit', 'attest', '.')).status, 0);
  t.is((await box.tritium('audit', 'export', '.', '--evidence', '--output', 'bundle')).status, 0);
  t.is((await box.tritium('verify', 'bundle', '--dir', '.')).status, 0);
});
