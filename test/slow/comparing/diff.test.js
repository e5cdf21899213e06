import { execFileSync } from 'node:child_process';
import { chmodSync, cpSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { Sandbox } from '../../support/sandbox.js';
import { Venv } from '../environment/support.js';

const TOKEN = `hf_${'aB3dE6gH9j'.repeat(4)}`;

function writeAll(box, files) {
  for (const [name, contents] of Object.entries(files)) box.write(name, contents);
}

function reasons({ sources }) {
  return Object.fromEntries(sources.map(({ path, change, reason }) => [path, reason ?? change]));
}

test('a diff gives parameters, packages and results, and its patch turns the first sources into the second', async (t) => {
  const box = new Sandbox(t);
  const run = `.venv/bin/python -c pass; echo {{lr}} > model; echo '{"type":"metric","loss":{{lr}}}' >> "$TRITIUM_EVENTS"`;
  const plan = (more) => ({
    params: { lr: '0.5' },
    inputs: ['src'],
    stages: { train: { run, outputs: ['model'], ...more } },
  });
  const code = Array.from({ length: 30 }, (_, line) => `x = ${line}\n`).join('');
  const texts = {
    'src/train.py': [code, code.replace('x = 3\n', '-- x\n').replace('x = 29\n', 'no newline')],
    'src/dos é.py': ['a\r\nb\r\n', 'a\r\nc\r\n'],
    'src/__init__.py': [undefined, ''],
    'src/gone.py': ['old\n', undefined],
    'src/new/added.py': [undefined, 'new\n'],
  };
  const side = (index) =>
    Object.fromEntries(
      Object.entries(texts).flatMap(([path, both]) =>
        both[index] === undefined ? [] : [[path, both[index]]],
      ),
    );
  writeAll(box, {
    ...side(0),
    'plan.yaml': plan(),
    'src/same.py': code,
    'src/w.bin': Buffer.of(0, 1),
    'src/big.txt': 'a\n'.repeat(1 << 20),
  });
  const venv = new Venv(box.path('.venv'), { torch: '2.5.1', numpy: '2.0.0' });
  await box.json('run', 'plan.yaml', '--as', 'one');
  cpSync(box.path('src'), box.path('../patched/src'), { recursive: true });
  cpSync(box.path('plan.yaml'), box.path('../patched/plan.yaml'));
  rmSync(box.path('src/gone.py'));
  writeAll(box, {
    ...side(1),
    'plan.yaml': plan({ retries: 2 }),
    'src/w.bin': Buffer.of(0, 2),
    'src/big.txt': 'b\n'.repeat(1 << 20),
  });
  venv.put('torch', '2.6.0');
  venv.put('peft', '0.9');
  await box.json('run', 'plan.yaml', '--as', 'two', '--set', 'lr=2e-1');
  const planText = box.read('plan.yaml');
  await box.killDaemon('SIGTERM');
  for (const name of ['src', 'runs', 'plan.yaml']) rmSync(box.path(name), { recursive: true });

  const [found, { stdout }] = [await box.json('diff', 'one', 'two'), await box.tritium('diff', 'one', 'two')];

  t.deepEqual(found.params, [{ name: 'lr', from: 0.5, to: 0.2 }]);
  t.deepEqual(found.metrics, [{ name: 'loss', from: 0.5, to: 0.2 }]);
  t.deepEqual(found.packages, [
    { name: 'peft', to: '0.9' },
    { name: 'torch', from: '2.5.1', to: '2.6.0' },
  ]);
  t.deepEqual(
    [...found.plan, ...found.outputs].map(({ name }) => name),
    ['train.run', 'train.retries', 'model'],
  );
  t.deepEqual(reasons(found), {
    ...{
      'plan.yaml': 'changed',
      'src/dos é.py': 'changed',
      'src/train.py': 'changed',
      'src/__init__.py': 'added',
    },
    ...{
      'src/gone.py': 'removed',
      'src/new/added.py': 'added',
      'src/big.txt': 'large',
      'src/w.bin': 'binary',
    },
  });
  t.regex(
    stdout,
    /\n {2}lr {2}0\.5 → 2e-1\n.*\n {2}torch {2}2\.5\.1 → 2\.6\.0\n.*\n {2}loss {2}0\.5 → 0\.2 {2}\(-0\.3\)\n/s,
  );
  execFileSync('git', ['apply', '--whitespace=nowarn'], { cwd: box.path('../patched'), input: stdout });
  for (const [path, text] of Object.entries({ ...side(1), 'plan.yaml': planText }))
    t.is(box.read(`../patched/${path}`), text, path);
  t.false(box.exists('../patched/src/gone.py'));

  t.deepEqual(reasons(await box.json('diff', 'one', 'two', './src/new/')), { 'src/new/added.py': 'added' });
  for (const [args, message] of [
    [['one', 'two', 'sr'], /neither run has sr among/],
    [['one', 'one'], /name two runs/],
  ]) {
    const { status, stderr } = await box.tritium('diff', ...args);
    t.is(status, 2);
    t.regex(stderr, message);
  }

  const copy = join(
    box.home,
    'store',
    found.sources.find(({ path }) => path === 'src/train.py').to.replace(':', '-'),
  );
  chmodSync(copy, 0o600);
  writeFileSync(copy, 'forged\n');
  const damaged = await box.tritium('diff', 'one', 'two');
  t.is(damaged.status, 3);
  t.regex(damaged.stdout, /src\/train\.py +changed +its stored copy is missing or was altered/);
  t.notRegex(damaged.stdout, /forged/);
});

test("a diff shows no secret, no holdout of any run, no escape and no data set's lines", async (t) => {
  const box = new Sandbox(t);
  const pick = { each: { n: [1] }, run: `echo '{"s": 1}' > s.json`, outputs: ['s.json'] };
  const choose = { select: { among: 'pick', highest: 's' }, outputs: ['choice.json'] };
  box.write('held/plan.yaml', {
    holdout: ['test.txt'],
    stages: { pick, choose, test: { run: 'cat test.txt' } },
  });
  box.write('held/test.txt', 'HIDDEN answers\n');
  await box.json('run', 'held/plan.yaml');
  box.write('plan.yaml', { inputs: ['src'], secrets: ['PASS'], stages: { train: { run: 'true' } } });
  const versions = {
    'src/.env': ['A=HIDDEN1\n', 'A=HIDDEN2\n'],
    'src/hub.py': [`HIDDEN = "${TOKEN}"\n`, 'HIDDEN = None\n'],
    'src/db.py': ['x = 1\n', 'x = "HIDDEN-value"\n'],
    'src/answers.txt': ['none\n', 'HIDDEN answers\n'],
    'src/loud.py': ['quiet\n', '\x1b]0;title\x07\rloud\n'],
    ...Object.fromEntries(
      Array.from({ length: 101 }, (_, n) => [`src/data/${n}.txt`, ['ROW\n', `ROW ${n}\n`]]),
    ),
  };
  for (const index of [0, 1]) {
    for (const [path, both] of Object.entries(versions)) box.write(path, both[index]);
    const { status } = await box.start(['run', 'plan.yaml', '--as', `v${index}`], {
      env: { PASS: 'HIDDEN-value' },
    }).done;
    t.is(status, 0);
  }

  const [found, { stdout }] = [await box.json('diff', 'v0', 'v1'), await box.tritium('diff', 'v0', 'v1')];
  const named = await box.json('diff', 'v0', 'v1', 'src/answers.txt', 'src/data/7.txt');

  t.like(reasons(found), {
    'src/.env': 'secret',
    'src/hub.py': 'secret',
    'src/db.py': 'secret',
    'src/data/7.txt': 'data',
  });
  t.deepEqual(
    found.sources.find(({ path }) => path === 'src/.env'),
    { path: 'src/.env', change: 'changed', reason: 'secret' },
  );
  t.deepEqual(reasons(named), { 'src/answers.txt': 'holdout', 'src/data/7.txt': 'changed' });
  t.is(found.packages, null);
  t.notRegex(stdout + JSON.stringify(found), /HIDDEN|ROW/);
  t.true(stdout.endsWith('-quiet\n+^[]0;title^G^Mloud\n'));
  t.regex(stdout, /and 76 more, which --all lists/);
});
