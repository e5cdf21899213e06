import test from 'ava';
import { closedMarks, marksOf } from '../../dist/projections/run/budget.js';
import { IllegalEvent } from '../../dist/projections/run/rules.js';
import { isQueued } from '../../dist/projections/run/state.js';
import { assumedLiveness, statusOf } from '../../dist/projections/status.js';
import { fenceAt } from '../../dist/scheduler/fence.js';
import { verdictOf } from '../../dist/scheduler/verdict.js';
import { EPOCH } from '../plan/support.js';
import { JobHistory } from './job-history.js';

const run = 'x';
const HOUR = 3_600_000;
const ONE = { budget: '100s', slurm: true, stages: { a: { run } } };
const TWO = { ...ONE, parallel: 2, stages: { a: { run }, b: { run, needs: [] } } };
const MIXED = { ...TWO, stages: { a: { run }, b: { run, needs: [], slurm: false } } };
const submitted = (plan = ONE) => new JobHistory(plan).start('a');
const started = (plan) => submitted(plan).begins('a').follow();

/** Each rule: what has happened, and the spend once the daemon has caught up. */
const CHARGES = {
  'the queue is free': [() => submitted().wait(HOUR), 0],
  'a job is charged from its start': [() => submitted().wait(HOUR).begins('a').wait(6000), 6000],
  'a job that came and went unseen is charged its own time': [
    () => submitted().wait(HOUR).begins('a').wait(HOUR).exits('a', 7000),
    7000,
  ],
  "Slurm's tidying up is free": [() => started().wait(900).exits('a', 900).follow().wait(HOUR), 900],
  "a node's clock that is ahead takes nothing off": [
    () => submitted().begins('a', { skewMs: HOUR }).wait(3000).follow().wait(4000).exits('a', 7000),
    7000,
  ],
  "a node's clock that is behind does not charge the queue that the daemon saw": [
    () => {
      const h = submitted().wait(HOUR);
      return h.sees('a', { unstartedAtMs: h.now.mono_ms }).begins('a', { skewMs: -60_000 }).wait(5000);
    },
    5000,
  ],
  'a dead node is charged until Slurm lets its job go': [
    () => started().wait(40_000).leaves('a', 'NODE_FAIL'),
    40_000,
  ],
  'a job of which nothing is heard is charged no more than its allowance': [
    () => started().wait(HOUR),
    100_000,
  ],
  'a dead node that no daemon saw is charged by its heartbeat': [
    () => started().wait(HOUR).sees('a', { maxDurationMs: 60_000 }).leaves('a', null),
    60_000,
  ],
  'a heartbeat takes nothing off what was counted': [
    () => started().wait(70_000).follow().sees('a', { maxDurationMs: 60_000 }).wait(HOUR).leaves('a', null),
    70_000,
  ],
  'nor off a job that Slurm still holds': [
    () => started().wait(HOUR).sees('a', { maxDurationMs: 60_000 }),
    100_000,
  ],
  'nor off a job that had other nodes': [
    () =>
      started({ ...ONE, slurm: { nodes: 2 } })
        .wait(HOUR)
        .sees('a', { maxDurationMs: 60_000 })
        .leaves('a', null),
    100_000,
  ],
  'a job is charged no more than its allowance, even one whose record claims a longer one': [
    () => submitted().begins('a', { allowanceMs: HOUR }).wait(HOUR),
    100_000,
  ],
  'overlapping jobs are charged once': [
    () =>
      submitted(TWO)
        .start('b')
        .begins('b')
        .wait(4000)
        .begins('a')
        .wait(HOUR)
        .exits('a', 5000)
        .exits('b', 6000),
    9000,
  ],
  'the gap between two jobs is free': [
    () =>
      submitted(TWO)
        .start('b')
        .begins('b')
        .wait(50_000)
        .begins('a')
        .wait(HOUR)
        .exits('a', 5000)
        .exits('b', 6000),
    11_000,
  ],
  'a local stage beside a queued job is charged alone': [
    () => submitted(MIXED).ran('b', 3000).wait(HOUR),
    3000,
  ],
  "a running job is counted across the daemon's reboot": [
    () => started().wait(20_000).reboot().follow().wait(3000).exits('a', 23_000),
    23_000,
  ],
  'so is one that started before the new boot': [
    () => submitted().wait(HOUR).begins('a').wait(20_000).reboot().follow().wait(5000),
    25_000,
  ],
};

for (const [rule, [history, spentMs]] of Object.entries(CHARGES)) {
  test(rule, (t) => t.is(history().follow().spent, spentMs));
}

const ran = (ending, state) => started().wait(1000).exits('a', 1000, ending).leaves('a', state);
const STOPPED = { cause: 'stopped', code: null, signal: 15 };
const rejection = () => ({ kind: 'input', message: 'no such partition' });
const doubt = { reason: 'it may have been preempted', remedy: 'look' };

/** Each rule: what has happened, the stage's state, and what `decide` answers next. */
const VERDICTS = {
  'a success seals': [() => ran({}), 'sealed', ['end completed']],
  'nothing follows an exit until the job is gone': [() => started().exits('a', 0), 'running', []],
  'a failure fails': [() => ran({ code: 1 }, 'FAILED'), 'failed', ['end failed']],
  'a timeout leads to a new attempt': [() => ran(STOPPED, 'TIMEOUT'), 'interrupted', ['renew']],
  'a preempted command that exits 0 does not seal': [() => ran({}, 'PREEMPTED'), 'interrupted', ['renew']],
  'a dead node leads to a new attempt': [() => started().leaves('a', 'NODE_FAIL'), 'interrupted', ['renew']],
  'a forgotten job that was terminated is resumed': [
    () => ran({ code: 143 }, null),
    'interrupted',
    ['renew'],
  ],
  'a forgotten job that succeeded seals': [() => ran({}, null), 'sealed', ['end completed']],
  'a job that ran out of memory fails': [
    () => started().leaves('a', 'OUT_OF_MEMORY'),
    'failed',
    ['end failed'],
  ],
  'a job that ended before its guard started fails': [
    () => submitted().leaves('a', 'FAILED'),
    'failed',
    ['end failed'],
  ],
  'a job that vanished from the queue is submitted again': [
    () => submitted().leaves('a', null),
    'interrupted',
    ['launch a'],
  ],
  'a rejection is not retried': [
    () =>
      submitted({ ...ONE, stages: { a: { run, retries: 3 } } })
        .sees('a', { rejection })
        .follow()
        .leaves('a', null),
    'failed',
    ['end failed'],
  ],
  'a success whose outputs were synced past the allowance still seals': [
    () => started().wait(HOUR).follow().exits('a', 80_000).leaves('a'),
    'sealed',
    ['end completed'],
  ],
  'an exit past the allowance does not': [
    () => started().wait(HOUR).exits('a', 100_001).leaves('a'),
    'interrupted',
    ['end exhausted'],
  ],
  'a job that an old fence cut short is submitted again': [
    () =>
      submitted(TWO)
        .start('b')
        .wait(HOUR)
        .begins('a', { allowanceMs: 0 })
        .exits('a', 1, { cause: 'deadline' })
        .leaves('a'),
    'interrupted',
    ['launch a'],
  ],
};

for (const [rule, [history, state, next]] of Object.entries(VERDICTS)) {
  test(rule, (t) => {
    const h = history().follow();
    t.deepEqual([h.run.stages.get('a').state, h.decision()], [state, next]);
  });
}

test('any number of preemptions use no retry, and the attempt after one launches the stage', (t) => {
  const h = new JobHistory(ONE);

  for (let count = 0; count < 5; count++)
    h.start('a').begins('a').exits('a', 0, STOPPED).leaves('a', 'PREEMPTED').follow().attempt(null);

  t.deepEqual(h.decision(), ['launch a']);
});

test('a third job in a row that never starts fails the run', (t) => {
  const h = new JobHistory(ONE);

  for (let count = 0; count < 3; count++) h.start('a').leaves('a', 'CANCELLED').follow();

  t.deepEqual(h.decision(), ['end failed']);
});

const WITHDRAWALS = {
  'the deadline comes': () =>
    submitted({ ...ONE, budget: { deadline: new Date(EPOCH + HOUR).toISOString() } }).wait(HOUR),
  'another stage spends the budget': () => submitted(MIXED).ran('b', 95_000),
  'another stage fails for good': () => submitted(MIXED).ran('b', 0, { code: 1 }),
  'the run is paused': () => submitted().halt('paused'),
};

for (const [when, history] of Object.entries(WITHDRAWALS)) {
  test(`a queued job is withdrawn when ${when}`, (t) => t.deepEqual(history().decision(), ['stop a']));
}

test('a job takes no local GPU', (t) => {
  t.deepEqual(new JobHistory({ ...ONE, stages: { a: { run, gpus: 8 } } }).decision(), ['launch a']);
});

test('a service does not stay up, at a cost, beside a queued job', (t) => {
  const served = { run, uses: ['gym'], slurm: false };
  const h = new JobHistory({
    ...ONE,
    services: { gym: { run } },
    stages: { b: served, a: { run }, c: served },
  });

  t.deepEqual(h.serve('gym').ran('b').start('a').decision(), ['stop gym']);
});

test('a lost local launch is charged to its deadline, not to the start of a later job', (t) => {
  const plan = { ...MIXED, stages: { ...MIXED.stages, b: { ...MIXED.stages.b, limit: '10s' } } };
  const h = submitted(plan).start('b').wait(HOUR).begins('a');

  t.deepEqual(h.decision({ observed: new Map([[2, { state: 'lost', exit: null }]]) }), ['close b']);
});

test('nor is it charged for downtime beyond its heartbeat because a job started later', (t) => {
  const h = submitted({ ...MIXED, budget: undefined }).start('b');
  const heartbeat = { boot: h.now.boot, mono_ms: h.now.mono_ms, bound_ms: 50_000 };
  h.wait(HOUR).reboot().begins('a');

  t.deepEqual(h.decision({ observed: [[2, { state: 'lost', exit: null, heartbeat }]] }), ['close b']);
});

test("an executor's doubt holds a success, and changes nothing about a failure", (t) => {
  const verdict = (code) => {
    const h = ran({ code }, null).sees('a', { doubt }).follow({ inherited: true, qualified: false });
    return verdictOf(h.run, h.launch('a')).type;
  };

  t.deepEqual([0, 1].map(verdict), ['in doubt', 'stage.failed']);
});

test('the fence moves on while all is queued, and stands while anything runs', (t) => {
  const h = submitted(TWO).wait(HOUR);
  const fence = () => fenceAt(h.run, h.plan, h.now) - EPOCH;
  t.is(fence(), HOUR + 100_000);

  h.begins('a').follow().wait(4000);

  t.is(fence(), HOUR + 100_000);
});

test('a lost ledger charges a queued job as if it had started, up to its allowance', (t) => {
  const h = submitted();
  const marks = marksOf(h.run);

  t.deepEqual(
    [30_000, HOUR].map((ms) => closedMarks(marks, h.wait(ms).now).spent_ms),
    [30_000, 100_000],
  );
});

test('status says that the stage is queued, and why', (t) => {
  const h = submitted()
    .sees('a', { report: { job: '7', state: 'PENDING', reason: 'Resources' } })
    .follow();

  t.like(statusOf(h.run, assumedLiveness(h.run)), {
    state: 'queued',
    stages: [{ state: 'queued', job: { id: '7', state: 'PENDING', reason: 'Resources', node: null } }],
  });
});

const startAt = ({ now: { boot, mono_ms, wall } }, changes) => ({
  ...{ launch: 1, job: '7', node: 'n1', clock: { boot, mono_ms }, started_at: wall },
  ...{ allowance_ms: 100_000, bound: 'budget', ...changes },
});
const rebase = (h) => h.add('budget.rebased', { clock: { boot: 'another', mono_ms: 0 } });

const FORGERIES = {
  'started twice': () => started().add('job.started', startAt(started())),
  'took more time than it was given': () =>
    submitted().add('job.started', startAt(submitted(), { allowance_ms: 100_001 })),
  'did not start where spend was counted to': () => {
    const h = submitted(MIXED).start('b').wait(1000);
    h.add('job.started', startAt(h));
  },
  'was not charged in full': () => started().add('job.ended', { launch: 1, duration_ms: 1 }),
  'ended while its job ran': () => started().end('a'),
  'exited without having started': () => submitted().end('a'),
  'is no job': () => submitted(MIXED).start('b').add('job.ended', { launch: 2, duration_ms: 0 }),
  'no open launch on its clock': () =>
    submitted().add('budget.tick', { spent_ms: 0, clock: { boot: 'first', mono_ms: 1000 } }),
  'outlived its boot': () => rebase(started(MIXED).start('b')),
};

for (const [complaint, forge] of Object.entries(FORGERIES)) {
  test(`a history is refused that says: ${complaint}`, (t) => {
    t.throws(forge, { instanceOf: IllegalEvent, message: new RegExp(complaint) });
  });
}

test('whenever jobs start and the daemon dies, what ran is inside the budget and is charged in full', (t) => {
  const stages = { s: { run, each: { n: ['1', '2', '3', '4'] }, parallel: 4 } };
  const STEP_MS = 1000;
  let exhausted = 0;
  for (let seed = 1; seed <= 40; seed++) {
    let state = seed;
    const below = (most) => (state = (state * 48_271) % 2_147_483_647) % most;
    const h = new JobHistory({ budget: { wall: '60s', grace: '0s' }, slurm: true, stages });
    const jobs = h.plan.stages.map(({ name }) => ({
      name,
      startsAt: below(200),
      wantsMs: (1 + below(50)) * STEP_MS,
    }));
    for (const { name } of jobs) h.start(name);
    let [fence, trueMs, daemonLives] = [fenceAt(h.run, h.plan, h.now), 0, true];

    for (let step = 0; step < 300; step++, h.wait(STEP_MS)) {
      for (const job of jobs) {
        if (step === job.startsAt && !h.launch(job.name).stopping) {
          const allowanceMs = Math.max(0, Math.min(60_000, fence - h.now.wall));
          Object.assign(job, { ranMs: Math.min(job.wantsMs, allowanceMs) });
          job.endsAt = h.begins(job.name, { allowanceMs }).now.wall + job.ranMs;
        }
        if (job.endsAt === h.now.wall) h.exits(job.name, job.ranMs);
      }
      if (jobs.some(({ endsAt }) => endsAt > h.now.wall)) trueMs += STEP_MS;
      if (below(25) === 0) daemonLives = !daemonLives;
      if (!daemonLives && below(40) === 0) h.reboot();
      if (daemonLives && [...h.follow().run.launches.values()].some(isQueued))
        fence = fenceAt(h.run, h.plan, h.now);
    }

    t.is(h.follow().spent, trueMs, `seed ${seed}`);
    t.true(trueMs <= 60_000, `seed ${seed}`);
    exhausted += Number(trueMs === 60_000);
  }
  t.true(exhausted > 0, 'some runs met their limit');
});
