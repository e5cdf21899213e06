/** Decides what to record of a run's jobs, from what their executors observe. */
import type { FrozenPlan } from '../events/frozen-plan.js';
import type { Now } from '../events/values.js';
import type { Draft, EventData } from '../events/vocabulary.js';
import type { ExitRecord, JobReport, Observation } from '../executors/executor.js';
import { chargedMs, readingOn, tickTo } from '../projections/run/budget.js';
import { isolationOf } from '../projections/run/isolation.js';
import { placementOf } from '../projections/run/placement.js';
import { plannedStage } from '../projections/run/rules.js';
import { isCharged, isQueued, openLaunches, type Launch, type RunState } from '../projections/run/state.js';
import type { Action, World } from './decide.js';
import { boundOfJob } from './fence.js';
import { endedFromOutside } from './verdict.js';

/** Placeholder boot id, used when timestamps are wall-clock time rather than monotonic. */
const WALL_CLOCK = 'wall';
const REPORT_KEYS = ['job', 'state', 'reason', 'meaning', 'remedy'] as const;

export type Ending = Omit<EventData<'launch.ended'>, 'launch'>;

/** Whether this machine sees what an ended job wrote. With `current`, a missing output was never written. */
export type FileVisibility = 'checking' | 'outputs missing' | 'current';

/** An executor's observation of a launch. `files` is set once a job on another machine has ended. */
export type Observed = Observation & { readonly files?: FileVisibility };

/** The start or the end of a job, and the tick that leads up to it. */
interface Charge {
  /** On the clock on which spend is counted. */
  readonly monoMs: number;
  readonly launch: Launch;
  readonly drafts: readonly Draft[];
}

export function isGone({ state }: Observation): boolean {
  return state === 'ended' || state === 'lost';
}

/** Converts an exit record to the launch's ending. `startMs` is on the same clock as the record. */
export function recordedEnding(launch: Launch, exit: ExitRecord, startMs: number): Ending {
  const { cause, phase, code, signal } = exit;
  const duration_ms = Math.max(0, exit.ended_mono_ms - startMs);
  // A guard that was itself frozen may see an exit only after the deadline, and that must not seal.
  const isLate = cause === 'exit' && duration_ms > (launch.allowance_ms ?? Infinity);
  return { cause: isLate ? 'deadline' : cause, phase, code, signal, duration_ms };
}

function jobExit(launch: Launch, { exit, job }: Observation): Ending | undefined {
  return exit && job?.start ? recordedEnding(launch, exit, job.start.mono_ms) : undefined;
}

/** Places a job's start on the daemon's clock. The node's clock says when, but only within what the daemon saw itself. */
function startCharge(run: RunState, plan: FrozenPlan, launch: Launch, seen: Observation, now: Now): Charge[] {
  const { start, unstartedAtMs } = seen.job ?? {};
  if (!start) return [];
  const { countedTo } = run.budget;
  const readingMs = countedTo ? readingOn(countedTo, now) : now.mono_ms;
  const sinceUnstartedMs =
    unstartedAtMs === undefined ? now.wall - (launch.job?.submittedAt ?? 0) : now.mono_ms - unstartedAtMs;
  const agoMs = Math.min(
    Math.max(0, jobExit(launch, seen)?.duration_ms ?? 0, Math.min(now.wall - start.wall, sinceUnstartedMs)),
    readingMs - (countedTo?.mono_ms ?? -Infinity),
  );
  const [monoMs, started_at] = [readingMs - agoMs, now.wall - agoMs];
  const clock =
    monoMs >= 0
      ? { boot: (countedTo ?? now).boot, mono_ms: monoMs }
      : { boot: WALL_CLOCK, mono_ms: started_at };
  const { job, node, isolation } = start;
  // A damaged record that claims a longer allowance must not lead to an event that the ledger refuses.
  const isCut = start.allowance_ms !== null && start.allowance_ms < (launch.allowance_ms ?? Infinity);
  const allowance_ms = isCut ? start.allowance_ms : launch.allowance_ms;
  const stage = plannedStage(plan, launch.name);
  const bound = isCut
    ? boundOfJob(run, plan, stage, { ...clock, wall: started_at }, start.allowance_ms)
    : launch.bound;
  const data = {
    launch: launch.launch,
    job,
    node,
    clock,
    started_at,
    allowance_ms,
    bound,
    ...(isolation && { isolation }),
  };
  return [{ monoMs, launch, drafts: [...tickTo(run, monoMs), { type: 'job.started', data }] }];
}

/** A heartbeat bounds only a job that is gone, since a suspended one writes none, and only a job on one node. */
function heartbeatBoundMs(plan: FrozenPlan, launch: Launch, seen: Observation): number {
  const hasOneNode = placementOf(plannedStage(plan, launch.name)).settings.nodes === 1;
  return isGone(seen) && hasOneNode ? (seen.job?.maxDurationMs ?? Infinity) : Infinity;
}

/** A job with no exit record is charged until it is known to be gone, or until it must have ended. */
function endCharge(run: RunState, plan: FrozenPlan, launch: Launch, seen: Observation, now: Now): Charge[] {
  const { countedTo } = run.budget;
  if (!countedTo) return [];
  const exit = jobExit(launch, seen);
  const startMs = countedTo.mono_ms - chargedMs(run, launch);
  const elapsedMs = Math.max(readingOn(countedTo, now), countedTo.mono_ms) - startMs;
  const allowanceMs = launch.allowance_ms ?? Infinity;
  if (!exit && !isGone(seen) && elapsedMs < allowanceMs) return [];
  const livedMs = Math.max(heartbeatBoundMs(plan, launch, seen), chargedMs(run, launch));
  const duration_ms = exit?.duration_ms ?? Math.min(elapsedMs, allowanceMs, livedMs);
  const monoMs = startMs + duration_ms;
  const ended: Draft = { type: 'job.ended', data: { launch: launch.launch, duration_ms } };
  return [{ monoMs, launch, drafts: [...tickTo(run, monoMs), ended] }];
}

/** Returns the earliest start or end of a job that the ledger lacks. Recorded in order, they count each overlap once. */
export function nextCharge(
  run: RunState,
  plan: FrozenPlan,
  { observed, now }: Pick<World, 'observed' | 'now'>,
): Charge | undefined {
  const charges = openLaunches(run).flatMap((launch) => {
    const seen = launch.job && observed.get(launch.launch);
    if (seen && isQueued(launch)) return startCharge(run, plan, launch, seen, now);
    return seen && isCharged(launch) ? endCharge(run, plan, launch, seen, now) : [];
  });
  return charges.sort((left, right) => left.monoMs - right.monoMs)[0];
}

/** Returns how the launch of a job that is gone has ended. */
function jobEnding(run: RunState, launch: Launch, seen: Observation): Ending {
  const exit = jobExit(launch, seen);
  const duration_ms = Math.min(exit?.duration_ms ?? Infinity, chargedMs(run, launch));
  if (!exit) {
    const cause = isQueued(launch) && launch.stopping ? 'stopped' : 'lost';
    return { cause, phase: 'run', code: null, signal: null, duration_ms };
  }
  if (exit.cause !== 'exit') return { ...exit, duration_ms };
  // A scheduler may signal the command and not its guard, so even a success means nothing in a job that it ended.
  const meaning = launch.job?.report.meaning;
  const hasEndedAlone = meaning === 'finished' || meaning === 'out of memory';
  if (meaning === 'evicted' || (!hasEndedAlone && endedFromOutside(exit)))
    return { ...exit, cause: 'stopped', duration_ms };
  const doubt = exit.code === 0 && seen.job?.doubt;
  return { ...exit, duration_ms, ...(doubt && { doubt }) };
}

/** Returns nothing while the launch must stay open: until the job is gone, and the outputs of a success have had time to show. */
function finalEnding(run: RunState, launch: Launch, seen: Observed): Ending | undefined {
  if (!isGone(seen) || seen.files === 'checking') return undefined;
  const ending = jobEnding(run, launch, seen);
  if (seen.files !== 'outputs missing' || ending.cause !== 'exit' || ending.code !== 0) return ending;
  // A pause does not wait, and must not blame the stage for outputs that may still show.
  return launch.stopping ? { ...ending, cause: 'stopped' } : undefined;
}

/** Moves the counting of spend to the clock of a new boot. Only jobs outlive a reboot. */
export function rebaseClock(run: RunState, { now }: World): Action[] {
  const { countedTo } = run.budget;
  if (!countedTo || countedTo.boot === now.boot || openLaunches(run).some(({ job }) => !job)) return [];
  const rebased: Draft = {
    type: 'budget.rebased',
    data: { clock: { boot: now.boot, mono_ms: now.mono_ms } },
  };
  return [{ do: 'charge', drafts: [...tickTo(run, readingOn(countedTo, now)), rebased] }];
}

/** Records that a part of a job ran outside its sandbox, and fails a job that lacks the isolation which it requires. */
function followIsolation(plan: FrozenPlan, launch: Launch, unisolated: string | undefined): Action[] {
  if (isQueued(launch)) return [];
  const { method = 'none', reason = 'its executor does not isolate jobs' } = launch.isolation ?? {};
  if (unisolated !== undefined && method !== 'none') {
    const data = { launch: launch.launch, reason: unisolated };
    return [{ do: 'report', launch, drafts: [{ type: 'job.unisolated', data }] }];
  }
  const isRequired = isolationOf(plan, plannedStage(plan, launch.name)) === 'required';
  if (!isRequired || method === 'namespaces' || launch.stopping) return [];
  const message = `stage ${launch.name} has \`isolation: required\`, but on ${String(launch.job?.node)} ${reason}; change that, or use \`isolation: auto\``;
  return [{ do: 'stop', launch, failure: { kind: 'unestablished', message } }];
}

/** Records each job's news, and closes the launches whose jobs are gone. Their time is charged by then. */
export function followJobs(run: RunState, plan: FrozenPlan, { observed }: World): Action[] {
  return openLaunches(run).flatMap((launch): Action[] => {
    const [seen, recorded] = [observed.get(launch.launch), launch.job?.report];
    if (!seen?.job || !recorded) return [];
    const { report: latest = recorded, rejection } = seen.job;
    const report: JobReport = { ...latest, job: latest.job ?? recorded.job };
    if (REPORT_KEYS.some((key) => report[key] !== recorded[key]))
      return [
        {
          do: 'report',
          launch,
          drafts: [{ type: 'job.reported', data: { ...report, launch: launch.launch } }],
        },
      ];
    if (rejection && !launch.stopping) return [{ do: 'stop', launch, failure: rejection(launch.name) }];
    const isolating = followIsolation(plan, launch, seen.job.unisolated);
    if (isolating.length > 0) return isolating;
    const ending = finalEnding(run, launch, seen);
    return ending ? [{ do: 'close', launch, ending }] : [];
  });
}
