/** The transitions of jobs. A job's launch is open from its submission until it is gone, but charged only while it runs. */
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { LedgerEvent } from '../../events/vocabulary.js';
import { chargedMs, stopCounting } from './budget.js';
import { countEnforced } from './isolation.js';
import { assertLegal, openLaunch } from './rules.js';
import { isCharged, isQueued, openLaunches, type Job, type Launch, type RunState } from './state.js';

function openJob(run: RunState, number: number): [Launch, Job] {
  const launch = openLaunch(run, number);
  assertLegal(launch.job, `launch ${number} is no job`);
  return [launch, launch.job];
}

export function reportJob(run: RunState, { data: { launch, ...report } }: LedgerEvent<'job.reported'>): void {
  const [, job] = openJob(run, launch);
  job.report = report;
}

export function startJob(run: RunState, plan: FrozenPlan, { data }: LedgerEvent<'job.started'>): void {
  const [launch, job] = openJob(run, data.launch);
  const { countedTo, spentMs } = run.budget;
  assertLegal(isQueued(launch), `the job of launch ${data.launch} started twice`);
  assertLegal(
    (data.allowance_ms ?? Infinity) <= (launch.allowance_ms ?? Infinity),
    `the job of launch ${data.launch} took more time than it was given`,
  );
  assertLegal(
    countedTo === null || (countedTo.boot === data.clock.boot && countedTo.mono_ms === data.clock.mono_ms),
    `the job of launch ${data.launch} did not start where spend was counted to`,
  );
  run.budget.countedTo ??= { ...data.clock, wall: data.started_at };
  Object.assign(launch, { allowance_ms: data.allowance_ms, bound: data.bound });
  launch.status = { phase: 'running', spentBeforeMs: spentMs };
  job.report = { ...job.report, job: data.job };
  job.node = data.node;
  // A job that hands its work to a server was recorded as not isolated, whatever its node allows.
  if (data.isolation) launch.isolation ??= data.isolation;
  countEnforced(run, plan, launch);
}

export function endJob(run: RunState, { data }: LedgerEvent<'job.ended'>): void {
  const [launch] = openJob(run, data.launch);
  assertLegal(isCharged(launch), `the job of launch ${data.launch} is not running`);
  assertLegal(chargedMs(run, launch) >= data.duration_ms, `launch ${data.launch} was not charged in full`);
  launch.status = { phase: 'finishing', durationMs: data.duration_ms };
  stopCounting(run);
}

/** Continues the count of spend on the clock of a new boot, for the jobs that outlived the daemon's machine. */
export function changeClock(run: RunState, { data, at }: LedgerEvent<'budget.rebased'>): void {
  const { countedTo } = run.budget;
  assertLegal(
    countedTo && countedTo.boot !== data.clock.boot,
    'spend was not being counted on another clock',
  );
  assertLegal(
    openLaunches(run).every(({ job }) => job),
    'a launch that is no job outlived its boot',
  );
  run.budget.countedTo = { ...data.clock, wall: at };
}
