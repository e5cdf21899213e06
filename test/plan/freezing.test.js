import test from 'ava';
import { frozenPlan } from '../../dist/events/frozen-plan.js';
import { parseDuration } from '../../dist/formats/durations.js';
import { frozen } from './support.js';

const needsOf = ({ stages }) => Object.fromEntries(stages.map(({ name, needs }) => [name, needs]));

const EVERY_KEY = `
name: tune
budget: {wall: 8h, grace: 60s, deadline: 2027-01-05T19:00:00+01:00}
inputs: [src/, ./data/train.jsonl]
env: {SEED: 7}
services:
  gym: {run: "python src/gym.py --port {{port}}", ready: /identity}
stages:
  prepare: {run: python src/prepare.py, outputs: [work/tokens.json], every_attempt: true}
  train:
    each: {step: [64, 128]}
    run: [python, src/train.py, --until, "{{step}}", --gym, "{{gym}}"]
    uses: [gym]
    inputs: [src/train.py]
    keep: [work/checkpoints/]
    keep_checkpoints: 2
    outputs: ["work/model-{{step}}/", {path: "log-{{step}}", atomic: true}]
    check: python src/check.py work/model-{{step}}
    env: {RATE: 1e-4}
    limit: 3h
    reserve: 10m
    retries: 2
    gpus: 1
`;
const FILES = { 'src/train.py': '', 'data/train.jsonl': '' };

test('every key reaches the frozen form', (t) => {
  const plan = frozen(EVERY_KEY, FILES);

  t.true(frozenPlan.safeParse(plan).success);
  t.like(plan, {
    name: 'tune',
    budget: { wall_ms: 28_800_000, grace_ms: 60_000, deadline: Date.UTC(2027, 0, 5, 18) },
    inputs: ['src', 'data/train.jsonl', 'src/train.py'],
    services: [
      { name: 'gym', run: 'python src/gym.py --port {{port}}', ready: '/identity', timeout_ms: 180_000 },
    ],
  });
  t.like(plan.stages[0], { every_attempt: true, inputs: ['src', 'data/train.jsonl'], gpus: null });
  t.like(plan.stages[2], {
    name: 'train[128]',
    run: ['python', 'src/train.py', '--until', '128', '--gym', '{{gym}}'],
    check: 'python src/check.py work/model-128',
    env: { SEED: '7', RATE: '1e-4' },
    needs: ['prepare', 'train[64]'],
    inputs: ['data/train.jsonl', 'src/train.py'],
    outputs: [
      { path: 'work/model-128', atomic: false },
      { path: 'log-128', atomic: true },
    ],
    keep: ['work/checkpoints'],
    keep_checkpoints: 2,
    limit_ms: 10_800_000,
    reserve_ms: 600_000,
    retries: 2,
    gpus: 1,
  });
});

test('comments, line endings and encodings do not change a plan', (t) => {
  const windows = `\ufeff# saved by Notepad${EVERY_KEY}`.replaceAll('\n', '\r\n');

  for (const encoding of ['utf8', 'utf16le'])
    t.deepEqual(frozen(Buffer.from(windows, encoding), FILES), frozen(EVERY_KEY, FILES));
});

test('a stage follows the one above it, and a need of a group means all of it', (t) => {
  const plan = frozen(`
stages:
  report: {run: x, needs: [score]}
  prepare: {run: x, needs: []}
  train: {run: x, each: {step: [1, 2]}}
  score: {run: x, each: {step: [1, 2]}, parallel: 2, needs: ["train[{{step}}]"]}`);

  t.deepEqual(Object.entries(needsOf(plan)), [
    ['prepare', []],
    ['train[1]', ['prepare']],
    ['score[1]', ['train[1]']],
    ['train[2]', ['prepare', 'train[1]']],
    ['score[2]', ['train[2]']],
    ['report', ['score[1]', 'score[2]']],
  ]);
});

test('`each` with several names makes every combination, and `parallel` unchains them', (t) => {
  const plan = frozen({
    stages: { a: { run: 'x', each: { lr: ['1e-3', '1e-4'], seed: [1, 2] }, parallel: 3 } },
  });

  t.deepEqual(needsOf(plan), { 'a[1e-3,1]': [], 'a[1e-3,2]': [], 'a[1e-4,1]': [], 'a[1e-4,2]': [] });
  t.is(plan.parallel, 3);
});

test('numbers and words reach a command as they were typed', (t) => {
  const { stages } = frozen('stages: {a: {each: {v: [1e-4, 0.10, 010, no, true]}, run: [go, "{{v}}", 1.0]}}');

  t.deepEqual(
    stages.map(({ run }) => run.join(' ')),
    ['go 1e-4 1.0', 'go 0.10 1.0', 'go 010 1.0', 'go no 1.0', 'go true 1.0'],
  );
});

test('stages keep their written order even when their names are numbers, and may be a list', (t) => {
  const listed = frozen('stages: [{name: 20, run: x}, {name: 3, run: x}]');

  t.deepEqual(listed.stages, frozen('stages: {20: {run: x}, 3: {run: x}}').stages);
  t.deepEqual(listed.stages[1].needs, ['20']);
});

test('a stage may take its keys from another by an anchor', (t) => {
  const { stages } = frozen(
    'stages:\n  a: &base {run: x, retries: 2, env: {N: 1}}\n  b: {<<: *base, run: y}',
  );

  t.like(stages[1], { run: 'y', retries: 2, env: { N: '1' } });
});

test('a deadline may be written as `date` and people write it', (t) => {
  for (const deadline of ['2027-01-05T19:00:00+0100', '2027-01-05 19:00:00+01:00', '2027-01-05T18:00Z'])
    t.is(
      frozen({ budget: { deadline }, stages: { a: { run: 'x' } } }).budget.deadline,
      Date.UTC(2027, 0, 5, 18),
    );
});

test('durations', (t) => {
  const written = ['250ms', '90s', '1.5h', '1h 30m', '2 days', '5', '1h30', '-1s', '1w', ''];

  t.deepEqual(written.map(parseDuration), [
    250,
    90_000,
    5_400_000,
    5_400_000,
    172_800_000,
    ...Array(5).fill(),
  ]);
});
