// What a run in its own folder sees of the folders that are linked whole, and what it can do to them.
import { statSync, truncateSync } from 'node:fs';
import test from 'ava';
import { given, run } from '../../support/plans.js';
import { Sandbox } from '../../support/sandbox.js';

const DEEP = 'a/b/c/d/e/f/deep';
const NAMES = ['rows', 'history', 'edited', 'moved', 'shared', 'old/1', 'old/sub/2', 'gone/sub/3', DEEP];
const filesIn = (folder) => Object.fromEntries(NAMES.map((name) => [`${folder}/${name}`, 'mine']));
const contentsOf = async (box, folder) =>
  (await box.spawn('sh', ['-c', `cd ${folder}; grep -r '' . | sort; find . | sort`]).done).stdout;

/** Changes the folder `$1` in many ways, and prints what it finds before and after. */
const SCRIPT = `set -eo pipefail
list() { find . -type f -path "./$1/*" | sort | xargs grep ''; }
list $1; find $1 -type f | wc -l; find . -maxdepth 1 -type f -name '*.pt'
python3 - $1 <<'END'
import os, pathlib, shutil, sys
folder = pathlib.Path(sys.argv[1]).resolve()
for source in [folder / "shared", "model" + ".pt"]:
    os.link(source, "second", src_dir_fd=os.open(".", os.O_PATH), follow_symlinks=True)
    open("second", "w").write("run")
    os.remove("second")
shutil.rmtree(folder / "old")
(folder / "new/sub").mkdir(parents=True)
(folder / "new/sub/cache").write_text("run")
print(sorted(name for _, _, names in os.walk(folder) for name in names))
END
rm -r $1/gone
echo run > $1/rows
sed -i s/mine/run/ $1/edited
mv $1/moved $1/new/sub
(cd $1/a/b; sh -c 'echo run >> ../../history; echo run > made'; cat made)
cp -r $1/new $1/a/b/c
list $1
`;

/** What the script prints where nothing is linked, except that a hard link's write does not reach its original. */
async function expectation(t, folder) {
  const box = new Sandbox(t);
  for (const [name, text] of Object.entries({ ...filesIn(folder), 'model.pt': 'mine' }))
    box.write(name, text);
  return (await box.spawn('bash', ['-c', SCRIPT, 'bash', folder]).done).stdout.replace(
    'shared:run',
    'shared:mine',
  );
}

for (const forbid of [[], ['namespaces']]) {
  const where = forbid.length > 0 ? ', without namespaces' : '';

  test(`a plan's stage finds and changes a linked folder as if it were its own, across attempts${where}`, async (t) => {
    const first = 'test -e seen || { bash change.sh data > seen; exit 1; }';
    const command = `${first}; cat seen data/rows data/shared data/${DEEP} > out`;
    const box = new Sandbox(t, { forbid });
    const plan = { inputs: ['change.sh'], stages: { a: { run: command, outputs: ['out'] } } };
    const files = { ...filesIn('data'), 'model.pt': 'mine', 'change.sh': SCRIPT, 'plan.yaml': plan };
    for (const [name, text] of Object.entries(files)) box.write(name, text);
    const before = await contentsOf(box, 'data');

    t.is((await run(box, '--as', 'a')).status, 1);
    t.like(await run(box, '--as', 'a'), { status: 0 });

    t.is(box.read('runs/a/out'), `${await expectation(t, 'data')}run\nminemine`);
    t.deepEqual([await contentsOf(box, 'data'), box.read('model.pt')], [before, 'mine']);
  });
}

test("what a one-line run writes into a hidden folder is an output, and the user's is untouched", async (t) => {
  const box = new Sandbox(t);
  for (const [name, text] of Object.entries({
    ...filesIn('.cache'),
    'model.pt': 'mine',
    'change.sh': SCRIPT,
  }))
    box.write(name, text);
  const before = await contentsOf(box, '.cache');

  const { status, stdout, stderr } = await box.tritium('run', '--', 'bash', 'change.sh', '.cache');

  t.deepEqual([status, stdout], [0, await expectation(t, '.cache')], stderr);
  t.deepEqual(
    box.status().stages[0].outputs.map(({ path }) => path.replace('.cache/', '')),
    ['a/b/c/new', 'a/b/made', 'edited', 'history', 'new', 'rows'],
  );
  t.deepEqual([await contentsOf(box, '.cache'), box.read('model.pt')], [before, 'mine']);
});

test('a frozen folder with no copies is found whole, takes a cache, and cannot be overwritten or removed', async (t) => {
  const command = [
    'find data -type f > out',
    'python3 -c \'open("data/rows", "r+"); open("large", "r+")\'',
    'cd data; echo cached > rows~; mv rows~ cache-1.arrow; cd ..',
    'if echo run > data/rows || mv data/rows data/other || rm data/rows; then exit 1; fi',
  ];
  const plan = { inputs: ['data', 'large'], stages: { a: { run: command.join('\n'), outputs: ['out'] } } };
  const box = given(t, plan, { 'data/rows': '', large: '' });
  for (const name of ['data/rows', 'large']) truncateSync(box.path(name), 17 << 20);

  t.like(await run(box, '--as', 'a'), { status: 0 });

  t.deepEqual([box.read('runs/a/out'), statSync(box.path('data/rows')).size], ['data/rows\n', 17 << 20]);
});
