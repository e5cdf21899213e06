/** `select` and `holdout` in a plan file, in the rule, and in the fold. */
import { symlinkSync } from 'node:fs';
import test from 'ava';
import { frozenPlan } from '../../dist/events/frozen-plan.js';
import { choose } from '../../dist/projections/run/selection.js';
import { frozen, History, SOME_DIGEST } from './support.js';

const PLAN = `inputs: [data/dev.txt]
holdout: [data/test.txt]
stages:
  base: {run: x, outputs: [base.json, base.log]}
  dev:
    each: {step: [1, 2]}
    run: x
    outputs: ["dev/{{step}}/"]
  choose:
    select:
      among: dev
      highest: dev/{{step}}/agent.json#/pass@1.0
      provided: {figure: "dev/{{step}}/math.json#math.score", baseline: base, at_most_below: 0.02}
    outputs: [choice.json]
  test:
    run: x {{choose.step}} ./data/test.txt
  summary:
    run: x work/data/test.txt data/test.txt.bak
`;
const FILES = { 'data/dev.txt': '', 'data/test.txt': '' };

test('the rule is frozen with the file and keys of each figure, and only the stage that uses the holdout depends on it', (t) => {
  const plan = frozen(PLAN, FILES);
  const [choosing, testing, summary] = plan.stages.slice(-3);

  t.true(frozenPlan.safeParse(plan).success);
  t.deepEqual(choosing.needs, ['dev[1]', 'dev[2]', 'base']);
  t.deepEqual(choosing.select.candidates[1], {
    name: 'dev[2]',
    values: { step: '2' },
    score: { stage: 'dev[2]', path: 'dev/2/agent.json', keys: ['pass@1.0'] },
    second: { stage: 'dev[2]', path: 'dev/2/math.json', keys: ['math', 'score'] },
  });
  t.deepEqual(choosing.select.provided, {
    baseline: { stage: 'base', path: 'base.json', keys: ['math', 'score'] },
    side: 'below',
    margin: 0.02,
  });
  t.deepEqual(testing.inputs, ['data/dev.txt', 'data/test.txt']);
  t.deepEqual(summary.inputs, ['data/dev.txt']);
});

const EARLY = /stage \S+ names the holdout data\/test\.txt before the selection choose is sealed/;

/** Each edit of that plan, the line that is blamed, and the expected message. */
const MISTAKES = {
  "a holdout in an earlier stage's inputs": [
    '    run: x\n',
    '    run: x\n    inputs: [data/test.txt]\n',
    8,
    EARLY,
  ],
  "a holdout in an earlier stage's command": ['    run: x\n', '    run: x --data=data/test.txt\n', 7, EARLY],
  "a holdout in an earlier stage's env": ['{run: x,', '{run: x, env: {DATA: data/test.txt},', 4, EARLY],
  'a holdout in a stage beside the selection': [
    'x {{choose.step}} ./data/test.txt',
    'x data/test.txt\n    needs: [dev]',
    16,
    EARLY,
  ],
  "a holdout among the plan's inputs": ['[data/dev.txt]', '[data/dev.txt, data/test.txt]', 1, EARLY],
  'a holdout inside an input': ['[data/dev.txt]', '[data/]', 1, /input data overlaps the holdout/],
  'a link to a holdout as an input': ['[data/dev.txt]', '[alias]', 1, /input alias overlaps the holdout/],
  "a holdout in a service's command": [
    'stages:',
    'services: {gym: {run: x data/test.txt}}\nstages:',
    3,
    /service gym names/,
  ],
  'a holdout with no selection': [/ {2}choose:.*/s, '', 2, /the plan has none/],
  'a missing holdout': ['[data/test.txt]', '[data/tset.txt]', 2, /does not exist/],
  'a second selection after a look': [
    /$/,
    '  again: {select: {among: base, highest: a}, outputs: [again.json]}',
    16,
    /before the selection again/,
  ],
  'a choice used before it is made': [
    '    run: x\n',
    '    run: x {{choose}}\n',
    7,
    /not known before choose/,
  ],
  'a value that the candidates lack': ['choose.step', 'choose.stpe', 16, /did you mean choose\.step/],
  'a choice in an output': [
    './data/test.txt',
    './data/test.txt\n    outputs: ["{{choose}}"]',
    17,
    /can stand here/,
  ],
  'unknown candidates': ['among: dev', 'among: deb', 11, /did you mean dev/],
  'a figure that nothing seals': ['dev/{{step}}/agent.json', 'agent.json', 12, /no stage's output/],
  'two goals': ['among: dev', 'among: dev\n      lowest: loss', 10, /one of `highest` and `lowest`/],
  'no margin': [', at_most_below: 0.02', '', 13, /one of `at_most_below`/],
  'a negative margin': ['0.02', '-0.02', 13, /a number from 0/],
  'a baseline of several stages': ['baseline: base', 'baseline: dev', 13, /several stages/],
  'a `select` with a command': ['    select:', '    run: x\n    select:', 9, /has no `run`/],
  'a `select` with no output': ['    outputs: [choice.json]\n', '', 9, /has one output/],
  'a figure that each attempt makes anew': ['{run: x,', '{run: x, every_attempt: true,', 9, /would not last/],
};

for (const [mistake, [before, after, line, message]] of Object.entries(MISTAKES)) {
  test(`${mistake} is refused at line ${line}`, (t) => {
    const files = { ...FILES, alias: (path) => symlinkSync('data/test.txt', path) };

    const error = t.throws(() => frozen(PLAN.replace(before, after), files));

    t.is(error.kind, 'input');
    t.is(Number(error.message.split(':')[0]), line, error.message);
    t.regex(error.message, message);
  });
}

const below = (margin) => ({ goal: 'highest', provided: { side: 'below', margin } });

/** The rule, the scores, the second figures, the baseline, and the index and flag that must come out. */
const CHOICES = {
  'the highest': [{ goal: 'highest', provided: null }, [1, 3, 2], null, null, [1, true]],
  'the lowest': [{ goal: 'lowest', provided: null }, [0, -1, 2], null, null, [1, true]],
  'the earliest of a tie': [below(0), [1, 2, 2], [0, 0, 0], 0, [1, true]],
  'the best that qualifies': [below(0.02), [0.5, 0.9, 0.6], [0.3, 0.27, 0.29], 0.3, [2, true]],
  'one exactly at the margin': [below(0.1), [1, 2], [0.8, 0.7], 0.8, [1, true]],
  'not one a hair past it': [below(0.1), [1, 2], [0.8, 0.6999999999999998], 0.8, [0, true]],
  'the best, flagged, when none qualifies': [below(0.02), [0.5, 0.9, 0.9], [0, 0, 0], 0.3, [1, false]],
  'within a margin above': [
    { goal: 'lowest', provided: { side: 'above', margin: 5 } },
    [2, 1],
    [105, 106],
    100,
    [0, true],
  ],
  'among the smallest and largest numbers': [below(5e-324), [1, 2], [0, -1.7e308], 5e-324, [0, true]],
  'never one that diverged': [below(0), [null, 5, -1], [1, null, 1], 0, [2, true]],
};

for (const [what, [rule, scores, seconds, baseline, expected]] of Object.entries(CHOICES)) {
  test(`the rule chooses ${what}`, (t) => {
    const { index, accepted } = choose(rule, { scores, seconds, baseline });

    t.deepEqual([index, accepted], expected);
  });
}

function choosing(edit = {}) {
  const history = new History(PLAN, FILES)
    .ran('base')
    .ran('dev[1]')
    .ran('dev[2]')
    .start('choose')
    .end('choose');
  const figures = { scores: [0.5, 0.6], seconds: [0.3, 0.3], baseline: 0.3, prior_looks: 0 };
  const made = { stage: 'choose', launch: 4, chosen: 'dev[2]', accepted: true, ...figures, ...edit };
  return { history, select: () => history.add('selection.made', made).seq };
}

function look(history, selection, edit = {}) {
  const holdout = { path: 'data/test.txt', digest: SOME_DIGEST, kind: 'file', bytes: 1 };
  const launch = history.run.launchCount + 1;
  return history.add('holdout.used', { ...holdout, stage: 'test', launch, selection, ...edit });
}

test('the fold accepts a look after a sealed selection, and requires a record for each launch', (t) => {
  const { history, select } = choosing();
  const selection = select();

  look(history.settle('choose'), selection).ran('test', 0, { code: 1 });

  t.throws(() => history.start('test'), { message: /with no record of the look/ });
});

test('the fold refuses a look before the seal, or at other content', (t) => {
  const [early, other] = [choosing(), choosing()];
  const selection = other.select();
  const digest = `blake3:${'1'.repeat(64)}`;

  t.throws(() => look(early.history, early.select()), { message: /before the selection was sealed/ });
  t.throws(() => look(other.history.settle('choose'), selection, { digest }), {
    message: /not that holdout/,
  });
});

test('the fold refuses a plan that gives its holdout to a stage before the selection', (t) => {
  const history = new History(PLAN, FILES);
  history.stage('base').inputs.push('data/test.txt');

  t.throws(() => history.start('base'), { message: /used data\/test\.txt before the selection was sealed/ });
});

test('the fold applies the rule again, and refuses a seal without a choice', (t) => {
  for (const edit of [{ chosen: 'dev[1]' }, { accepted: false }, { seconds: [0.3, 0.1] }, { scores: [1] }])
    t.throws(choosing(edit).select, { message: /does not choose/ });
  t.throws(() => choosing().history.settle('choose'), { message: /sealed without its selection/ });
});
