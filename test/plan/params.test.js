import test from 'ava';
import { variantName } from '../../dist/plan/variants/parameters.js';
import { frozen } from './support.js';

const needsOf = ({ stages }) => Object.fromEntries(stages.map(({ name, needs }) => [name, needs]));

test('a parameter is filled in as typed, in commands, env, paths, services and figures', (t) => {
  const plan = frozen(
    `
params: {lr: 1e-3, data: 0.10, note: it's $HOME, key: loss}
inputs: ["data/{{data}}.txt"]
env: {LR: "{{lr}}"}
services: {gym: {run: "gym --lr {{lr}} --port {{port}}"}}
stages:
  train:
    each: {seed: [01]}
    run: train --lr {{lr}} --note {{note}} --seed {{seed}} {{{{lr}}
    outputs: ["{{lr}}-{{seed}}.json"]
  choose: {select: {among: train, lowest: "{{key}}"}, outputs: [best.json]}
`,
    { 'data/0.10.txt': '' },
  );

  t.deepEqual(plan.parameters, { lr: '1e-3', data: '0.10', note: "it's $HOME", key: 'loss' });
  t.like(plan, { params: null, overridden: undefined, inputs: ['data/0.10.txt'] });
  t.like(plan.stages[0], {
    run: `train --lr 1e-3 --note 'it'\\''s $HOME' --seed 01 {{{{lr}}`,
    env: { LR: '1e-3' },
    outputs: [{ path: '1e-3-01.json' }],
  });
  t.deepEqual(plan.stages[0].parameters, { seed: '01' });
  t.is(plan.services[0].run, 'gym --lr 1e-3 --port {{port}}');
  t.deepEqual(plan.stages[1].select.candidates[0].score.keys, ['loss']);
});

test('a variant has one name for its values in any order, and different values have different names', (t) => {
  t.is(variantName('a/plan.yaml', { seed: '2', lr: '1e-3' }), 'lr-1e-3_seed-2');
  t.is(variantName('tune.yaml', { lr: '0.1' }), 'tune_lr-0.1');

  const long = 'x'.repeat(99);
  const values = ['a/b', 'a b', 'a-b', '../..', '', 'é', 'è', '1_z-2', `${long}1`, `${long}2`];
  const names = [...values.map((m) => ({ m })), { m: '1', z: '2' }].map((set) =>
    variantName('plan.yaml', set),
  );
  t.is(new Set(names).size, names.length);
  for (const name of names) t.regex(name, /^\w[\w.-]{0,59}$/);
});

test('each takes a list of combinations, whose names follow the first', (t) => {
  const { stages } = frozen(`
stages:
  train:
    each: [{lr: 1e-3, batch: 32}, {batch: 64, lr: 0.10}]
    run: train {{lr}} {{batch}}
`);

  t.deepEqual(
    stages.map(({ name, run, needs }) => [name, run, needs]),
    [
      ['train[1e-3,32]', 'train 1e-3 32', []],
      ['train[0.10,64]', 'train 0.10 64', ['train[1e-3,32]']],
    ],
  );
});

test('the members of an optional sweep need only their own earlier work, and run one at a time', (t) => {
  const plan = frozen({
    parallel: 4,
    stages: {
      train: { each: { lr: ['1', '2'] }, optional: true, run: 'x' },
      dev: { each: { set: ['a', 'b'], lr: ['1', '2'] }, run: 'x' },
      plot: { each: { lr: ['1', '2'] }, needs: 'train[{{lr}}]', run: 'x' },
      chain: { each: { step: ['1', '2'] }, needs: 'train', run: 'x' },
    },
  });

  t.deepEqual(needsOf(plan), {
    ...{ 'train[1]': [], 'train[2]': [], 'plot[1]': ['train[1]'], 'plot[2]': ['train[2]'] },
    ...{
      'dev[a,1]': ['train[1]'],
      'dev[a,2]': ['train[2]'],
      'dev[b,1]': ['train[1]'],
      'dev[b,2]': ['train[2]'],
    },
    ...{ 'chain[1]': ['train[1]', 'train[2]'], 'chain[2]': ['train[1]', 'train[2]', 'chain[1]'] },
  });
  t.deepEqual(plan.stages[1].lane, { name: 'train', width: 1 });
});

test('a selection waits for an optional candidate whose figure another stage writes', (t) => {
  const plan = frozen({
    stages: {
      train: { each: { x: ['1', '2'] }, optional: true, run: 'x' },
      score: { run: 'x', outputs: ['all.json'] },
      choose: { select: { among: 'train', highest: 'all.json#{{x}}' }, outputs: ['best.json'] },
    },
  });

  t.deepEqual(needsOf(plan).choose, ['score', 'train[1]', 'train[2]']);
});

test('mistakes in params, each and optional are refused with their place', (t) => {
  const stage = (keys) => `stages:\n  a: {run: x, ${keys}}\n`;
  const cases = [
    [`params: {lr: [1, 2]}\n${stage('')}`, /^1:10: params\.lr: must be text/],
    [`params: {lr: }\n${stage('')}`, /^1:\d+: params\.lr: has no value/],
    [`params: [lr]\n${stage('')}`, /^1:1: params: must be a map of names to values/],
    [`params: {a.b: 1}\n${stage('')}`, /^1:10: params\.a\.b: this name is used in/],
    [`params: {lr: 1}\n${stage('each: [{lr: 2}]')}`, /^1:14: params\.lr: .* taken by the `each` of stage a/],
    [`params: {port: 1}\n${stage('')}`, /\{\{port\}\} is already taken by tritium/],
    [
      `params: {rate: 1}\n${stage('check: "{{rat}}"')}`,
      /\{\{rat\}\} is not a parameter.*did you mean rate\?/,
    ],
    [stage('each: []'), /stages\.a\.each: needs at least one combination/],
    [stage('each: [1, 2]'), /^2:22: stages\.a\.each\[0\]: must be a combination such as/],
    [stage('each: [{}]'), /each\[0\]: needs at least one value/],
    [stage('each: [{x: [1]}]'), /each\[0\]\.x: must be text/],
    [
      stage('each: [{x: 1, y: 1}, {x: 2}]'),
      /each\[1\]: has no y; give each combination the same names \(x, y\)/,
    ],
    [stage('each: [{x: 1}, {x: 2, y: 1}]'), /each\[1\]\.y: the first combination has no y/],
    [stage('each: [{x: 1}, {x: 1}]'), /two stages named a\[1\]/],
    [stage('each: 3'), /each: must be a map such as .*, or a list such as/],
    [stage('optional: maybe'), /optional: must be true or false/],
    [
      `${stage('outputs: a.json')}  b: {select: {among: a, lowest: x}, outputs: b, optional: true}`,
      /b\.optional: .*cannot be optional/,
    ],
  ];

  for (const [text, message] of cases) t.throws(() => frozen(text), { message }, text);
});
