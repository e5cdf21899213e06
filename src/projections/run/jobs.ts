/** A Slurm job's launch is open from its submission until Slurm has let go of it, but charged only while it runs. */
import type { LedgerEvent } from '../../events/vocabulary.js';
import { chargedMs, stopCounting } from './budget.js';
import { demand, openLaunch } from './rules.js';
import { isCharged, isQueued, type Job, type Launch, type RunState } from './state.js';

/** The states in which Slurm ended a job from outside. */
const EVICTED = ['CANCELLED', 'PREEMPTED', 'TIMEOUT', 'NODE_FAIL', 'BOOT_FAIL', 'DEADLINE'];
const FINISHED = ['COMPLETED', 'FAILED', 'OUT_OF_MEMORY'];

export function isEviction(state: string | null | undefined): boolean {
  return EVICTED.includes(state ?? '');
}

/** A state that this release does not know counts as living. */
export function isFinal(state: string | null | undefined): boolean {
  return isEviction(state) || FINISHED.includes(state ?? '');
}

export function submittedJob(submittedAt: number): Job {
  const unknown = { id: null, state: null, reason: null, node: null };
  return { submittedAt, ...unknown, spentBeforeMs: null, durationMs: null };
}

function openJob(run: RunState, number: number): [Launch, Job] {
  const launch = openLaunch(run, number);
  demand(launch.job, `launch ${number} is no job`);
  return [launch, launch.job];
}

export function reportJob(run: RunState, { data }: LedgerEvent<'job.reported'>): void {
  const [, job] = openJob(run, data.launch);
  Object.assign(job, { id: data.job, state: data.state, reason: data.reason });
}

export function startJob(run: RunState, { data }: LedgerEvent<'job.started'>): void {
  const [launch, job] = openJob(run, data.launch);
  const { countedTo, spentMs } = run.budget;
  demand(isQueued(launch), `the job of launch ${data.launch} started twice`);
  demand(
    (data.allowance_ms ?? Infinity) <= (launch.allowance_ms ?? Infinity),
    `the job of launch ${data.launch} took more time than it was given`,
  );
  demand(
    countedTo === null || (countedTo.boot === data.clock.boot && countedTo.mono_ms === data.clock.mono_ms),
    `the job of launch ${data.launch} did not start where spend was counted to`,
  );
  run.budget.countedTo ??= { ...data.clock, wall: data.started_at };
  Object.assign(launch, { allowance_ms: data.allowance_ms, bound: data.bound });
  Object.assign(job, { id: data.job, node: data.node, spentBeforeMs: spentMs });
}

export function endJob(run: RunState, { data }: LedgerEvent<'job.ended'>): void {
  const [launch, job] = openJob(run, data.launch);
  demand(isCharged(launch), `the job of launch ${data.launch} is not running`);
  demand(chargedMs(run, launch) >= data.duration_ms, `launch ${data.launch} was not charged in full`);
  job.durationMs = data.duration_ms;
  stopCounting(run);
}

export function demandJobOver(launch: Launch, job: Job, { data }: LedgerEvent<'launch.ended'>): void {
  demand(!isCharged(launch), `launch ${data.launch} ended while its job ran`);
  demand(data.cause !== 'exit' || !isQueued(launch), `launch ${data.launch} exited without having started`);
  demand(data.duration_ms <= (job.durationMs ?? 0), `launch ${data.launch} was not charged in full`);
}

/** Jobs outlive the daemon's machine. Their time goes on being counted on the clock of its next boot. */
export function changeClock(run: RunState, { data, at }: LedgerEvent<'budget.rebased'>): void {
  const { countedTo } = run.budget;
  demand(countedTo && countedTo.boot !== data.clock.boot, 'spend was not being counted on another clock');
  demand(
    [...run.launches.values()].every((launch) => launch.job ?? launch.ended),
    'a launch that is no job outlived its boot',
  );
  run.budget.countedTo = { ...data.clock, wall: at };
}
