import test from 'ava';
import { assumedLiveness, statusOf } from '../../dist/projections/status.js';
import { keepingDefaults, planChanges } from '../../dist/scheduler/amendment.js';
import { addedMembers, keepingPredecessors } from '../../dist/scheduler/sweeps/members.js';
import { retriesOnRepeat } from '../../dist/scheduler/sweeps/retries.js';
import { frozen, History } from '../plan/support.js';

const FAILS = { code: 1 };
const train = { each: { x: ['1', '2'] }, optional: true, run: 'x', outputs: ['{{x}}.json'] };

const states = ({ run }) =>
  statusOf(run, assumedLiveness(run)).stages.map(({ name, state }) => `${name} ${state}`);
const retries = ({ run, plan, now }) => retriesOnRepeat(run, plan, now.wall);

function end(history, outcome = 'completed') {
  return history.add('attempt.ended', { attempt: history.run.attempts.length, outcome, failure: null });
}

/** A completed run in which `train[1]` failed, and `sum` took that long without it. */
function withoutFirst({ sumMs = 0, ...keys } = {}) {
  const stages = { train, sum: { run: 'x', outputs: ['sum'] }, plot: { run: 'x' } };
  const history = new History({ stages, ...keys });
  return end(history.ran('train[1]', 0, FAILS).ran('train[2]').ran('sum', sumMs).ran('plot'));
}

test('an optional stage uses its retries, and is then passed over with what cannot do without it', (t) => {
  const history = new History({
    budget: '100s',
    stages: {
      train: { ...train, retries: 1 },
      dev: { each: train.each, run: 'x', reserve: '30s' },
      all: { run: 'x', needs: 'dev' },
      first: { run: 'x', needs: ['all', 'dev[1]'] },
    },
  });

  t.deepEqual(history.ran('train[1]', 0, FAILS).decision(), ['launch train[1]']);
  t.deepEqual(history.ran('train[1]', 0, FAILS).decision(), ['launch train[2]']);
  t.is(history.allowance('train[2]').allowance_ms, 70_000, 'a skipped stage reserves nothing');
  t.deepEqual(history.attempt(null).ran('train[2]').decision(), ['launch dev[2]']);
  t.deepEqual(history.ran('dev[2]').ran('all').decision(), ['end completed']);
  t.deepEqual(states(end(history)), [
    ...[
      'train[1] failed',
      'train[2] sealed',
      'dev[1] skipped',
      'dev[2] sealed',
      'all sealed',
      'first skipped',
    ],
  ]);
});

test('a stage that only follows an optional one runs anyway, and is not redone for one without files', (t) => {
  const history = new History({ stages: { notify: { run: 'x', optional: true }, train: { run: 'x' } } });

  t.deepEqual(history.ran('notify', 0, FAILS).decision(), ['launch train']);
  end(history.ran('train', 3_600_000));
  t.deepEqual(retries(history), { stages: ['notify'], notices: ['it retries notify'] });
  history.add('stage.retried', { stage: 'notify' }).attempt('again');
  t.deepEqual(history.ran('notify').decision(), ['end completed']);
});

test("a failure that is not the stage's own stops the run", (t) => {
  const history = new History({ stages: { train } }).start('train[1]').end('train[1]');

  history.add('stage.failed', {
    stage: 'train[1]',
    launch: 1,
    failure: { kind: 'storage', message: 'full' },
  });

  t.deepEqual(history.decision(), ['end failed']);
});

test('a retry redoes what did without the stage only if it seals', (t) => {
  const history = withoutFirst();
  t.deepEqual(retries(history).notices, ['it retries train[1], and after a success it redoes sum, plot']);

  history.add('stage.retried', { stage: 'train[1]' }).attempt('second');
  t.deepEqual(history.decision(), ['launch train[1]']);
  t.deepEqual(history.ran('train[1]', 0, FAILS).decision(), ['end completed']);

  end(history).add('stage.retried', { stage: 'train[1]' }).attempt('third').ran('train[1]');
  for (const { type, data } of history.actions()[0].drafts) history.add(type, data);
  t.deepEqual(states(history), ['train[1] sealed', 'train[2] sealed', 'sum pending', 'plot pending']);
  t.deepEqual(history.ran('sum').ran('plot').decision(), ['end completed']);
});

test('a repeat risks neither long work, nor checkpoints, nor more time than is left', (t) => {
  const paused = new History({ stages: { train, final: { run: 'x', keep: ['ckpt'] } } });
  paused.ran('train[1]', 0, FAILS).ran('train[2]').ran('final', 0, { cause: 'stopped' });
  const cases = [
    [
      withoutFirst({ sumMs: 601_000 }),
      /would redo sum, plot, which took over 10 minutes; to allow that, run `tritium amend/,
    ],
    [withoutFirst({ sumMs: 60_000, budget: '100s' }), /too little time left/],
    [end(paused, 'paused'), /would void what final saved to resume from/],
  ];

  for (const [history, why] of cases) {
    t.deepEqual(retries(history).stages, []);
    t.regex(retries(history).notices[0], why);
  }
  t.deepEqual(paused.attempt('resume').decision(), ['launch final']);
});

test('only new values are amended unasked, and not between members that continue each other', (t) => {
  const plan = (x, keys, more) => ({
    name: 'n',
    stages: { train: { each: { x }, run: 'x', ...keys } },
    ...more,
  });
  const added = (before, after) => {
    const { run, plan: stored } = end(new History(before).ran('train[1]').ran('train[3]'));
    return addedMembers(
      run,
      stored,
      keepingPredecessors(stored, frozen(after), () => true),
    );
  };
  const [two, three, chained] = [['1', '3'], ['1', '2', '3'], { keep: ['ckpt'] }];

  t.deepEqual(added(plan(two), plan(three)), ['train[2]']);
  t.deepEqual(added(plan(two, chained), plan([...two, '4'], chained)), ['train[4]']);
  t.deepEqual(added(plan(two, chained), plan(three, chained)), []);
  t.deepEqual(added(plan(two), plan(['1', '2'])), []);
  t.deepEqual(added(plan(two), plan(three, { retries: 1 })), []);
  t.deepEqual(added(plan(two), plan(three, {}, { budget: '1h' })), []);
  t.deepEqual(added(...[two, three].map((x) => plan(x, {}, { amendable: false }))), []);
});

test('members that were frozen without their parameters are no change', (t) => {
  const submitted = frozen({ stages: { train: { each: train.each, run: 'x' } } });
  const stored = structuredClone(submitted);
  for (const stage of stored.stages) delete stage.parameters;

  t.deepEqual(planChanges(stored, keepingDefaults(stored, submitted)), []);
});

test('a history is illegal if it misuses a retry, or keeps work that is out of date', (t) => {
  const retried = () => withoutFirst().add('stage.retried', { stage: 'train[1]' }).attempt('again');
  const reset = (history, stage) => history.add('stage.reset', { stage, outdated: true });
  const required = () => new History({ stages: { a: { run: 'x' }, b: { run: 'x' } } }).ran('a', 0, FAILS);
  const cases = [
    [() => withoutFirst().attempt('again'), 'the run is over'],
    [() => withoutFirst().add('stage.retried', { stage: 'train[2]' }), /was not passed over/],
    [() => end(retried()), /a stage that is not sealed/],
    [() => reset(retried(), 'sum'), /not out of date/],
    [() => reset(retried().ran('train[1]'), 'train[2]'), /not out of date/],
    [() => end(retried().ran('train[1]')), /work that is out of date/],
    [() => retried().ran('train[1]', 0, FAILS).start('train[1]'), /while it was passed over/],
    [() => required().start('b'), /before a was sealed/],
  ];

  for (const [play, message] of cases) t.throws(play, { message });
});
