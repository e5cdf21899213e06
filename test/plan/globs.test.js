import test from 'ava';
import { Glob } from '../../dist/platform/files/globs.js';
import { keepingDefaults } from '../../dist/scheduler/amendment.js';
import { frozen } from './support.js';

const files = (...names) => Object.fromEntries(names.map((name) => [name, name]));
const stages = (inputs) =>
  Object.fromEntries(Object.entries(inputs).map(([name, own]) => [name, { run: 'x', inputs: own }]));

test('a glob freezes as its fixed folder, and a name that exists stays literal', (t) => {
  const inputs = [
    'src/**/*.py',
    './src/*.{yaml,json}',
    '*.py',
    'data[1]',
    'sets[2]/*.csv',
    'lib',
    'lib/*.py',
  ];
  const present = files('src/a/b.py', 'src/c.yaml', 'main.py', 'data[1]', 'sets[2]/a.csv', 'lib/x.py');
  const plan = frozen({ inputs, stages: stages({ a: [] }) }, present);
  t.deepEqual(plan.inputs, ['src', '.', 'data[1]', 'sets[2]', 'lib']);
  t.deepEqual(plan.filters, [
    { path: '.', globs: ['*.py'], project: false },
    { path: 'sets[2]', globs: ['*.csv'], project: false },
    { path: 'src', globs: ['**/*.py', '*.{yaml,json}'], project: false },
  ]);
  t.false('filters' in frozen({ inputs: ['lib'], stages: stages({ a: [] }) }, present));
});

test("a stage's input replaces a glob only if the glob covers it", (t) => {
  const own = { covered: ['src/a.py'], other: ['src/c.yaml'], folder: ['src/sub'], glob: ['lib/sub/*.py'] };
  const present = files('src/a.py', 'src/c.yaml', 'src/sub/b.py', 'lib/sub/x.py');
  const plan = frozen({ inputs: ['src/**/*.py', 'lib'], stages: stages(own) }, present);
  t.deepEqual(
    plan.stages.map(({ inputs }) => inputs),
    [
      ['lib', 'src/a.py'],
      ['src', 'lib', 'src/c.yaml'],
      ['src', 'lib', 'src/sub'],
      ['src', 'lib/sub'],
    ],
  );
});

test('a glob that cannot work is refused at its line and column', (t) => {
  const refusal = (text) => t.throws(() => frozen(text, files('out/a.pt', 'src/a.py'))).message;
  const stage = 'stages:\n  a:\n    run: x\n';
  t.regex(refusal(`inputs: [src, 'src/*.c']\n${stage}`), /^1:15: .*src\/\*\.c matches no file/);
  t.regex(refusal(`${stage}    inputs: [nowhere/*.py]`), /^4:14: .*nowhere\/\*\.py matches no file[^\n]*$/);
  t.regex(refusal(`inputs: ['*.yaml']\n${stage}`), /^1:10: .*matches no file/);
  t.regex(refusal(`inputs: [*.py]\n${stage}`), /^1:10: .*put quotes round/);
  t.regex(refusal(`holdout: [src/*.py]\n${stage}`), /^1:11: .*a holdout cannot be a glob/);
  t.regex(
    refusal(`inputs: [out/*.pt]\n${stage}    outputs: [out]`),
    /^5:15: .*out overlaps the inputs in out/,
  );
});

test('a glob covers what it matches, and enters only folders that could hold a match', (t) => {
  const cases = {
    '*.py': [['a.py', '.b.py'], ['a/b.py', 'a.pyc'], [], ['a']],
    '**/*.py': [['a.py', 'a/.b/c.py'], ['a/b'], ['a', 'a/b'], []],
    'v[!0]/x?': [['v1/xa', 'v1/xa/inside'], ['v0/xa', 'v1/x'], ['v1'], ['v0', 'v1/y']],
    '{a/b,c}/*': [['a/b/x', 'c/x'], ['a/x'], ['a', 'a/b', 'c'], []],
    '* (1).csv': [['a (1).csv'], ['a 1.csv'], [], []],
  };
  for (const [text, [covered, others, entered, passed]] of Object.entries(cases)) {
    const glob = new Glob(text);
    t.deepEqual(
      [...covered, ...others].filter((path) => glob.covers(path)),
      covered,
      text,
    );
    t.deepEqual(
      [...entered, ...passed].filter((path) => glob.reachesInto(path)),
      entered,
      text,
    );
  }
});

test('a stored plan in which `.` is the whole folder stays so, until it gets an output', (t) => {
  const plan = frozen({ inputs: ['.'], stages: { a: { run: 'x' } } });
  const { filters, ...stored } = plan;
  t.deepEqual(keepingDefaults(stored, plan), stored);
  const writing = frozen({ inputs: ['.'], stages: { a: { run: 'x', outputs: ['model'] } } });
  t.deepEqual(keepingDefaults(stored, writing).filters, filters);
});
