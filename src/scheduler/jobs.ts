/** What to record of a run's Slurm jobs. docs/slurm.md explains the rules. */
import type { Failure } from '../errors.js';
import type { FrozenPlan } from '../events/frozen-plan.js';
import type { Now } from '../events/values.js';
import type { Draft, EventData } from '../events/vocabulary.js';
import { chargedMs, readingOn, tickTo } from '../projections/run/budget.js';
import { isEviction, isFinal } from '../projections/run/jobs.js';
import { plannedStage } from '../projections/run/rules.js';
import { isCharged, isQueued, openLaunches, type Launch, type RunState } from '../projections/run/state.js';
import { boundOfJob } from './fence.js';
import { endedFromOutside } from './verdict.js';

/** It names no boot: its readings are the daemon's wall time. */
const WALL_CLOCK = 'wall';

export type Ending = Omit<EventData<'launch.ended'>, 'launch'>;

export interface JobStart {
  readonly job: string;
  readonly node: string;
  /** By the node's clock. */
  readonly wall: number;
  readonly allowance_ms: number | null;
}

/** Whether this machine sees what a job that is gone has written. `current` may be that an output was never written. */
export type FileVisibility = 'checking' | 'outputs missing' | 'current';

/** What the daemon sees of a job: its guard's two records, and Slurm's word. */
export interface JobSight {
  readonly start: JobStart | null;
  /** When this daemon last found no start record, on its monotonic clock. */
  readonly unstartedAtMs: number | null;
  readonly exit: Ending | null;
  /** With no exit record: the longest that its first node can have run it, by the guard's last heartbeat. */
  readonly maxDurationMs: number | null;
  readonly report: Omit<EventData<'job.reported'>, 'launch'> | null;
  readonly rejection: Failure | null;
  /** Slurm has no living job of this launch, and none that starts later can run. */
  readonly gone: boolean;
  readonly files: FileVisibility;
}

export type Sights = ReadonlyMap<number, JobSight>;

export interface Charge {
  /** On the clock on which spend is counted. */
  readonly monoMs: number;
  readonly launch: Launch;
  readonly drafts: readonly Draft[];
}

/** The node's clock says when, but only within what the daemon saw for itself. */
function startOf(run: RunState, plan: FrozenPlan, launch: Launch, sight: JobSight, now: Now): Charge[] {
  const { start, unstartedAtMs, exit } = sight;
  if (!start) return [];
  const { countedTo } = run.budget;
  const readingMs = countedTo ? readingOn(countedTo, now) : now.mono_ms;
  const sinceUnstartedMs =
    unstartedAtMs === null ? now.wall - (launch.job?.submittedAt ?? 0) : now.mono_ms - unstartedAtMs;
  const agoMs = Math.min(
    Math.max(0, exit?.duration_ms ?? 0, Math.min(now.wall - start.wall, sinceUnstartedMs)),
    readingMs - (countedTo?.mono_ms ?? -Infinity),
  );
  const [monoMs, started_at] = [readingMs - agoMs, now.wall - agoMs];
  const clock =
    monoMs >= 0
      ? { boot: (countedTo ?? now).boot, mono_ms: monoMs }
      : { boot: WALL_CLOCK, mono_ms: started_at };
  const { job, node } = start;
  // A damaged record must not lead to an event that the ledger refuses.
  const isCut = start.allowance_ms !== null && start.allowance_ms < (launch.allowance_ms ?? Infinity);
  const allowance_ms = isCut ? start.allowance_ms : launch.allowance_ms;
  const stage = plannedStage(plan, launch.name);
  const bound = isCut
    ? boundOfJob(run, plan, stage, { ...clock, wall: started_at }, start.allowance_ms)
    : launch.bound;
  const data = { launch: launch.launch, job, node, clock, started_at, allowance_ms, bound };
  return [{ monoMs, launch, drafts: [...tickTo(run, monoMs), { type: 'job.started', data }] }];
}

/** The heartbeat bounds only a job that is gone, since a suspended one writes none, and only its first node. */
function heartbeatBoundMs(plan: FrozenPlan, launch: Launch, { gone, maxDurationMs }: JobSight): number {
  const hasOneNode = plannedStage(plan, launch.name).slurm?.nodes === 1;
  return gone && hasOneNode ? (maxDurationMs ?? Infinity) : Infinity;
}

/** With no exit record, a job is charged until Slurm is known to have let it go, or until it must have ended. */
function endOf(run: RunState, plan: FrozenPlan, launch: Launch, sight: JobSight, now: Now): Charge[] {
  const { exit, gone } = sight;
  const { countedTo } = run.budget;
  if (!countedTo) return [];
  const startMs = countedTo.mono_ms - chargedMs(run, launch);
  const elapsedMs = Math.max(readingOn(countedTo, now), countedTo.mono_ms) - startMs;
  const allowanceMs = launch.allowance_ms ?? Infinity;
  if (!exit && !gone && elapsedMs < allowanceMs) return [];
  const livedMs = Math.max(heartbeatBoundMs(plan, launch, sight), chargedMs(run, launch));
  const duration_ms = exit?.duration_ms ?? Math.min(elapsedMs, allowanceMs, livedMs);
  const monoMs = startMs + duration_ms;
  const ended: Draft = { type: 'job.ended', data: { launch: launch.launch, duration_ms } };
  return [{ monoMs, launch, drafts: [...tickTo(run, monoMs), ended] }];
}

/** The earliest start or end of a job that the ledger lacks. Taken in order, they count each overlap once. */
export function nextCharge(run: RunState, plan: FrozenPlan, sights: Sights, now: Now): Charge | undefined {
  const charges = openLaunches(run).flatMap((launch) => {
    const sight = sights.get(launch.launch);
    if (sight && isQueued(launch)) return startOf(run, plan, launch, sight, now);
    return sight && isCharged(launch) ? endOf(run, plan, launch, sight, now) : [];
  });
  return charges.sort((left, right) => left.monoMs - right.monoMs)[0];
}

/** How the launch of a job that is gone has ended. */
function endingOf(launch: Launch, { exit }: JobSight): Ending {
  const { state, durationMs } = launch.job ?? {};
  const duration_ms = Math.min(exit?.duration_ms ?? Infinity, durationMs ?? 0);
  if (!exit) {
    const cause = isQueued(launch) && launch.stopping ? 'stopped' : 'lost';
    return { cause, phase: 'run', code: null, signal: null, duration_ms };
  }
  if (exit.cause !== 'exit') return { ...exit, duration_ms };
  if (exit.duration_ms > (launch.allowance_ms ?? Infinity))
    return { ...exit, cause: 'deadline', duration_ms };
  // Slurm may signal the command and not its guard, so even a success means nothing in a job that it ended.
  const evicted = isFinal(state) ? isEviction(state) : endedFromOutside(exit);
  return { ...exit, cause: evicted ? 'stopped' : 'exit', duration_ms };
}

/** Undefined while its launch must stay open: until the job is gone, and the outputs of a success have had time to show. */
export function finalEnding(launch: Launch, sight: JobSight): Ending | undefined {
  if (!sight.gone || sight.files === 'checking') return undefined;
  const ending = endingOf(launch, sight);
  if (sight.files === 'current' || ending.cause !== 'exit' || ending.code !== 0) return ending;
  // A pause does not wait, and must not blame the stage for outputs that may yet show.
  return launch.stopping ? { ...ending, cause: 'stopped' } : undefined;
}
