import test from 'ava';
import { lostEndMonoMs } from '../../dist/projections/run/budget.js';
import { budgetTerms } from '../../dist/scheduler/allowance.js';
import { EPOCH, frozen, History } from '../plan/support.js';

const run = 'x';
const plan = (budget, a = {}, b = {}) => ({ budget, stages: { a: { run, ...a }, b: { run, ...b } } });
const IN_100_S = new Date(EPOCH + 100_000).toISOString();
const allowed = (allowance_ms, grace_ms, bound) => ({ allowance_ms, grace_ms, bound });

/** Each rule: the plan, what has happened, and what stage a may have. */
const RULES = {
  'no budget sets no end': [plan(), (h) => h, allowed(null, 30_000, null)],
  'the grace is a tenth of a short budget': [plan('5s'), (h) => h, allowed(5000, 500, 'budget')],
  'and 30 s of a long one': [plan('8h'), (h) => h, allowed(28_800_000, 30_000, 'budget')],
  'an earlier attempt has spent its part': [
    plan('5s'),
    (h) => h.ran('a', 3000, { code: 1 }).attempt('again'),
    allowed(2000, 500, 'budget'),
  ],
  'time between launches is free': [
    plan('5s'),
    (h) => h.ran('a', 1000, { code: 1 }).wait(86_400_000),
    allowed(4000, 500, 'budget'),
  ],
  'launches that overlap are charged once': [
    { budget: '10s', services: { gym: { run } }, stages: { b: { run, uses: ['gym'] }, a: { run } } },
    (h) => h.serve('gym').wait(1000).ran('b', 2000).wait(500).end('gym'),
    allowed(6500, 1000, 'budget'),
  ],
  'nothing starts inside the grace': [plan('5s'), (h) => h.ran('a', 4500, { code: 1 }), 'budget'],
  'a limit has a grace in proportion': [
    plan('8h', { limit: '10s' }),
    (h) => h,
    allowed(10_000, 1000, 'limit'),
  ],
  'a limit cannot reach past the budget': [
    plan('5s', { limit: '1h' }),
    (h) => h,
    allowed(5000, 500, 'budget'),
  ],
  'a deadline draws near while nothing runs': [
    plan({ wall: '1h', deadline: IN_100_S }),
    (h) => h.wait(60_000),
    allowed(40_000, 10_000, 'deadline'),
  ],
  'nothing starts after it': [plan({ deadline: IN_100_S }), (h) => h.wait(100_000), 'deadline'],
  "a later stage's reserve is held back": [
    plan('100s', {}, { reserve: '30s' }),
    (h) => h,
    allowed(70_000, 10_000, 'reserve'),
  ],
  "a stage's own reserve is its to spend": [
    plan('100s', { reserve: '30s' }),
    (h) => h,
    allowed(100_000, 10_000, 'budget'),
  ],
  "a sealed stage's reserve is free again": [
    plan('100s', {}, { reserve: '30s', needs: [] }),
    (h) => h.ran('b', 1000),
    allowed(99_000, 10_000, 'budget'),
  ],
};

for (const [rule, [written, happen, expected]] of Object.entries(RULES)) {
  test(rule, (t) => {
    t.deepEqual(happen(new History(written)).allowance('a'), expected);
  });
}

test('a reserve shorter than the grace still gives its stage that long to work', (t) => {
  const history = new History(plan('1h', {}, { reserve: '20s', needs: [] }));

  history.ran('a', history.allowance('a').allowance_ms, { cause: 'deadline', code: null, signal: 9 });

  t.deepEqual(history.allowance('b'), allowed(50_000, 30_000, 'budget'));
});

test('a clock that is set back does not move the deadline away', (t) => {
  const history = new History(plan({ deadline: IN_100_S })).ran('a', 60_000, { code: 1 });

  history.now = { ...history.now, wall: EPOCH };

  t.is(history.allowance('a').allowance_ms, 40_000);
});

test('no launch may be recorded with more than is left', (t) => {
  const history = new History(plan('5s')).ran('a', 3000, { code: 1 });
  history.allowance = () => allowed(2001, 500, 'budget');

  t.throws(() => history.start('a'), { message: /more than was left of the budget/ });
});

test("a successor keeps the tighter of its own terms and its predecessor's", (t) => {
  const inherited = { limit_ms: 60_000, grace_ms: 0, deadline: EPOCH + 900_000 };

  t.like(budgetTerms(frozen(plan({ wall: '1h', deadline: IN_100_S })), EPOCH, inherited), {
    limit_ms: 60_000,
    deadline: EPOCH + 100_000,
  });
});

/** What a launch with 100 s is charged, if it ticked at 5 s and is found with no record at this time. */
function chargeFoundAt(now) {
  const history = new History(plan('100s')).start('a').wait(5000).tick();
  const launch = history.launch('a');
  return lostEndMonoMs(history.run, launch, now) - launch.clock.mono_ms;
}

test('within a boot, an unclosed launch is charged by the monotonic clock alone', (t) => {
  t.is(chargeFoundAt({ boot: 'first', mono_ms: 31_000, wall: EPOCH - 3_600_000 }), 30_000);
  t.is(chargeFoundAt({ boot: 'first', mono_ms: 999_000, wall: EPOCH }), 100_000);
});

test('a gap across boots is charged by the wall clock, downtime included, up to the deadline', (t) => {
  t.is(chargeFoundAt({ boot: 'second', mono_ms: 7, wall: EPOCH + 42_000 }), 42_000);
  t.is(chargeFoundAt({ boot: 'second', mono_ms: 7, wall: EPOCH + 86_400_000 }), 100_000);
});

test('across boots a backwards clock is refused, and a small step back lowers nothing', (t) => {
  const error = t.throws(() => chargeFoundAt({ boot: 'second', mono_ms: 7, wall: EPOCH }));

  t.is(error.kind, 'unestablished');
  t.regex(error.message, /the clock went backwards/);
  t.is(chargeFoundAt({ boot: 'second', mono_ms: 7, wall: EPOCH + 4000 }), 5000);
});
