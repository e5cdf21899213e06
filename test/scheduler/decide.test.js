import test from 'ava';
import { History } from '../plan/support.js';

const run = 'x';
const CHAIN = { stages: { a: { run }, b: { run } } };
const SERVED = {
  services: { gym: { run, timeout: '4s' } },
  stages: { a: { run, uses: ['gym'] }, b: { run }, c: { run, uses: ['gym'] } },
};
const FAILS = { code: 1 };
const LOST = { cause: 'lost', code: null };

/** Each rule: the plan, what has happened, what `decide` answers, and what else the daemon sees. */
const RULES = {
  'a new run launches its first stage': [CHAIN, (h) => h, ['launch a']],
  'files are checked before anything starts': [CHAIN, (h) => h, ['qualify'], { qualified: false }],
  'a running stage is waited for': [CHAIN, (h) => h.start('a').wait(4999), []],
  'spend is recorded every five seconds': [CHAIN, (h) => h.start('a').wait(5000), ['tick']],
  'a guard that has gone is closed': [
    CHAIN,
    (h) => h.start('a'),
    ['close a'],
    { observed: new Map([[1, { state: 'lost', exit: null }]]) },
  ],
  'an ended launch is settled': [CHAIN, (h) => h.start('a').end('a'), ['settle a']],
  'a sealed stage lets the next start': [CHAIN, (h) => h.ran('a'), ['launch b']],
  'a resume skips what is sealed': [CHAIN, (h) => h.ran('a').attempt('again'), ['launch b']],
  'the last seal completes the run': [CHAIN, (h) => h.ran('a').ran('b'), ['end completed']],
  "a dead daemon's launches are closed before its attempt is": [
    CHAIN,
    (h) => h.start('a'),
    ['close a'],
    { inherited: true, observed: new Map([[1, { state: 'lost', exit: null }]]) },
  ],
  'a living launch is adopted by a new attempt': [CHAIN, (h) => h.start('a'), ['renew'], { inherited: true }],

  'a failure with no retries fails the run': [CHAIN, (h) => h.ran('a', 0, FAILS), ['end failed']],
  'a failure with a retry left is retried': [
    { stages: { a: { run, retries: 1 } } },
    (h) => h.ran('a', 0, FAILS),
    ['launch a'],
  ],
  'a crash gives no retries back': [
    { stages: { a: { run, retries: 1 } } },
    (h) => h.ran('a', 0, FAILS).attempt(null).ran('a', 0, FAILS),
    ['end failed'],
  ],
  "a user's resume gives them back": [CHAIN, (h) => h.ran('a', 0, FAILS).attempt('again'), ['launch a']],
  'a lost guard uses no retry': [CHAIN, (h) => h.ran('a', 0, LOST).ran('a', 0, LOST), ['launch a']],
  'a third lost guard in a row fails the run': [
    CHAIN,
    (h) => h.ran('a', 0, LOST).ran('a', 0, LOST).ran('a', 0, LOST),
    ['end failed'],
  ],
  'a stopped launch does not seal, though it exits 0': [
    CHAIN,
    (h) => h.ran('a', 0, { cause: 'stopped' }),
    ['launch a'],
  ],

  'a pause stops the stage': [CHAIN, (h) => h.start('a').halt('paused'), ['stop a']],
  'a pause ends once nothing is left': [CHAIN, (h) => h.ran('a').halt('paused'), ['end paused']],
  "a pause comes before a dead daemon's attempt is renewed": [
    CHAIN,
    (h) => h.halt('paused'),
    ['end paused'],
    { inherited: true, qualified: false },
  ],

  'a stage cut off by the budget exhausts the run': [
    { ...CHAIN, budget: '10s' },
    (h) => h.ran('a', 9000, { cause: 'deadline' }),
    ['end exhausted'],
  ],
  'retries share the one budget': [
    { budget: '10s', stages: { a: { run, retries: 9 } } },
    (h) => h.ran('a', 3000, FAILS).ran('a', 3000, FAILS).ran('a', 3000, FAILS),
    ['end exhausted'],
  ],
  'a stage cut off by its own limit has failed': [
    { budget: '1h', stages: { a: { run, limit: '1s' } } },
    (h) => h.ran('a', 900, { cause: 'deadline' }),
    ['end failed'],
  ],
  'a stage with a reserve runs after another has starved': [
    { budget: '100s', stages: { a: { run }, b: { run, needs: [], reserve: '50s' } } },
    (h) => h.ran('a', 50_000, { cause: 'deadline' }),
    ['launch b'],
  ],

  'a preflight runs again in a new attempt, and holds back all that follows it': [
    { stages: { preflight: { run, every_attempt: true }, a: { run }, b: { run } }, parallel: 2 },
    (h) => h.ran('preflight').ran('a').attempt('again').start('preflight'),
    [],
  ],
  'stages run one at a time by default': [
    { stages: { a: { run }, b: { run, needs: [] } } },
    (h) => h.start('a'),
    [],
  ],
  '`parallel` starts another beside it': [
    { stages: { a: { run, each: { n: [1, 2, 3] }, parallel: 2 } } },
    (h) => h.start('a[1]'),
    ['launch a[2]'],
  ],
  "a stage's `parallel` holds under a wider plan's": [
    { parallel: 9, stages: { a: { run, each: { n: [1, 2, 3] }, parallel: 2 } } },
    (h) => h.start('a[1]').start('a[2]'),
    [],
  ],
  'stages that share a `keep` never run at once': [
    { stages: { a: { run, each: { n: [1, 2] }, parallel: 2, keep: ['k'] } } },
    (h) => h.start('a[1]'),
    [],
  ],
  'after a failure, what is running goes on and nothing starts': [
    { stages: { a: { run, each: { n: [1, 2, 3] }, parallel: 2 } } },
    (h) => h.start('a[1]').ran('a[2]', 0, FAILS),
    [],
  ],

  'a stage gets its devices': [
    { stages: { a: { run, gpus: 2 } } },
    (h) => h,
    ['launch a 3 5'],
    { freeGpus: ['3', '5', '6'] },
  ],
  'a small stage does not overtake one that waits for devices': [
    { stages: { a: { run, gpus: 2 }, b: { run, gpus: 1, needs: [] } } },
    (h) => h,
    ['queue a'],
    { freeGpus: ['0'] },
  ],
  'the deadline ends a wait for devices': [
    { budget: { deadline: '2027-01-01T00:01:00Z' }, stages: { a: { run, gpus: 1 } } },
    (h) => h.add('attempt.waiting', { stage: 'a', gpus: 1 }).wait(60_000),
    ['end exhausted'],
  ],
  'no service spends the budget while its stage waits for devices': [
    { services: SERVED.services, stages: { a: { run, uses: ['gym'], gpus: 1 } } },
    (h) => h.serve('gym').add('attempt.waiting', { stage: 'a', gpus: 1 }),
    ['stop gym'],
  ],

  'a service starts before its stage': [SERVED, (h) => h, ['serve gym']],
  'the stage waits for its answer': [SERVED, (h) => h.start('gym').wait(3999), []],
  'its answer is recorded': [SERVED, (h) => h.start('gym'), ['ready gym'], { answered: new Set([1]) }],
  'a silent service is stopped at its timeout': [SERVED, (h) => h.start('gym').wait(4000), ['stop gym']],
  'it stays up for a later stage': [SERVED, (h) => h.serve('gym').ran('a').start('b'), []],
  'it is stopped before the run ends': [
    SERVED,
    (h) => h.serve('gym').ran('a').ran('b').ran('c'),
    ['stop gym'],
  ],
  'a stage is stopped when its service dies': [
    SERVED,
    (h) => h.serve('gym').start('a').end('gym'),
    ['stop a'],
  ],
  'that stage fails even if it exits 0': [
    SERVED,
    (h) => h.serve('gym').start('a').end('gym').end('a').settle('a'),
    ['end failed'],
  ],
};

for (const [rule, [plan, happen, expected, world]] of Object.entries(RULES)) {
  test(rule, (t) => {
    t.deepEqual(happen(new History(plan)).decision(world), expected);
  });
}

test('of two guards that went unseen, the one that ended first is closed first', (t) => {
  const history = new History(SERVED).serve('gym').start('a');
  const endedAt = (gym, a) => ({
    observed: new Map([gym, a].map((ms, at) => [at + 1, { state: 'ended', exit: { ended_mono_ms: ms } }])),
  });

  t.deepEqual(history.decision(endedAt(2000, 3000)), ['close gym', 'close a']);
  t.deepEqual(history.decision(endedAt(3000, 2000)), ['close a', 'close gym']);
});
