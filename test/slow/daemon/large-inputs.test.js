import { readdirSync, rmSync } from 'node:fs';
import test from 'ava';
import { flipByte, given, run, stageStates, stopped, waitFor } from '../../support/plans.js';
import { until } from '../../support/sandbox.js';

/** More than a block of packed stamps holds. */
const SOURCES = Object.fromEntries(
  Array.from({ length: 550 }, (_, n) => [`src/${n % 10}/${n}.py`, `n = ${n}\n`]),
);

/** Starts three stages that read the working tree, and returns once the last waits for `go`. */
async function atThirdStage(t) {
  const stages = {
    a: { run: 'echo a > a', outputs: ['a'] },
    b: { run: 'echo b > b', outputs: ['b'] },
    c: { run: `touch waiting; ${waitFor('go')}; echo c > c`, outputs: ['c'] },
  };
  const box = given(t, { isolation: 'none', inputs: ['src'], stages }, SOURCES);
  await box.json('run', 'plan.yaml', '--detach');
  await until(() => box.exists('waiting'));
  return box;
}

function changeAndUndo(path) {
  flipByte(path);
  flipByte(path);
}

const changedPaths = (box) => box.events('input.changed').map(({ data }) => data.path);

test("launches share a large input's stamps, and a later one still sees an edit that was undone", async (t) => {
  const box = await atThirdStage(t);
  t.is(new Set(box.events('launch.started').map(({ data }) => data.stamps)).size, 1);
  changeAndUndo(box.path('src/7/297.py'));
  box.write('go', '');
  await stopped(box);
  t.deepEqual(changedPaths(box), ['src/7/297.py']);
  t.not(stageStates(box).c, 'sealed');
});

test('a new daemon finds both the shared stamps and those of the launch', async (t) => {
  const box = await atThirdStage(t);
  await box.killDaemon();
  for (const path of ['b', 'src/1/1.py']) changeAndUndo(box.path(path));
  box.write('go', '');
  await box.daemon();
  await stopped(box);
  t.deepEqual(changedPaths(box).sort(), ['b', 'src/1/1.py']);
  t.is((await box.tritium('audit', 'export', 'work', '--output', 'run.bundle')).status, 0);
});

test('an edit between two launches that read a large input stops the second', async (t) => {
  const stages = {
    a: { run: 'sleep 0.1', inputs: ['src'] },
    b: { run: 'true', inputs: ['src'] },
    edit: { run: 'echo n = 9 > src/1/1.py' },
    c: { run: 'touch started', inputs: ['src'] },
  };
  const box = given(t, { isolation: 'none', stages }, SOURCES);
  const { status, stderr } = await run(box);
  t.is(status, 3);
  t.regex(stderr, /src\/1\/1\.py was altered/);
  t.false(box.exists('started'));
});

test("a new run takes over the last one's copies, and sees only its own sources", async (t) => {
  const command = 'cat src/*/*.py > all; stat -c %i,%z src/2/2.py > inode';
  const plan = {
    isolation: 'required',
    inputs: ['src'],
    stages: { a: { run: command, outputs: ['all', 'inode'] } },
  };
  const box = given(t, plan, SOURCES);
  t.is((await run(box)).status, 0);
  const inode = box.read('inode');
  box.write('src/1/1.py', 'n = edited\n');
  rmSync(box.path('src/3'), { recursive: true });
  t.is((await run(box, '--fresh')).status, 0);

  const expected = Object.entries({ ...SOURCES, 'src/1/1.py': 'n = edited\n' }).filter(
    ([path]) => !path.startsWith('src/3'),
  );
  t.deepEqual(box.lines('all').sort(), expected.map(([, text]) => text.trim()).sort());
  t.is(box.read('inode'), inode);
  t.false(box.exists('src/3'));
  t.deepEqual(
    box
      .events('recovery.moved')
      .map(({ data }) => data.path)
      .sort(),
    ['all', 'inode'],
  );
  const copies = readdirSync(box.path('.tritium'), { recursive: true }).filter((path) =>
    path.endsWith('/2.py'),
  );
  t.deepEqual(copies, ['plan.yaml.copies/project/src/2/2.py']);
});
