/**
 * Spend is the time during which any launch of a run runs. Every such launch began at or before the
 * instant up to which spend is counted, so moving that one instant forward counts overlaps once.
 */
import { TritiumError } from '../../errors.js';
import type { Instant, Now, RunMarks } from '../../events/values.js';
import type { Draft, LedgerEvent } from '../../events/vocabulary.js';
import { assertLegal } from './rules.js';
import { isCharged, isQueued, openLaunches, type Launch, type RunState } from './state.js';

/** Time services step the clock by about this much in ordinary use. */
const CLOCK_TOLERANCE_MS = 2000;

export function leftMs({ budget }: RunState): number {
  return budget.terms.limit_ms === null ? Infinity : budget.terms.limit_ms - budget.spentMs;
}

/** Returns how much of a launch's time has been counted. It is measured in spend, which survives a change of clock. */
export function chargedMs({ budget }: RunState, { status }: Launch): number {
  switch (status.phase) {
    case 'queued':
      return 0;
    case 'finishing':
      return status.durationMs;
    case 'ended':
      return status.ending.duration_ms;
    default:
      return budget.spentMs - status.spentBeforeMs;
  }
}

/** Returns how much of a launch's allowance has not been counted yet. */
export function remainingMs(run: RunState, launch: Launch): number {
  return (launch.allowance_ms ?? Infinity) - chargedMs(run, launch);
}

export function assertAllowanceFits(run: RunState, { data, at }: LedgerEvent<'launch.started'>): void {
  const { countedTo, terms } = run.budget;
  const allowance = data.allowance_ms ?? Infinity;
  assertLegal(allowance <= leftMs(run), `launch ${data.launch} was given more than was left of the budget`);
  assertLegal(
    terms.deadline === null || at + allowance <= terms.deadline,
    `launch ${data.launch} was allowed to run past the deadline`,
  );
  assertLegal(
    countedTo === null || (countedTo.boot === data.clock.boot && countedTo.mono_ms >= data.clock.mono_ms),
    `launch ${data.launch} began before the time of the open launches was counted`,
  );
}

export function countTick({ budget }: RunState, { data }: LedgerEvent<'budget.tick'>): void {
  const { countedTo } = budget;
  assertLegal(countedTo?.boot === data.clock.boot, 'a tick has no open launch on its clock');
  const elapsedMs = data.clock.mono_ms - countedTo.mono_ms;
  assertLegal(elapsedMs >= 0 && data.spent_ms >= budget.spentMs, 'spend fell');
  assertLegal(data.spent_ms === budget.spentMs + elapsedMs, 'spend does not match the time that passed');
  budget.spentMs = data.spent_ms;
  budget.countedTo = { ...data.clock, wall: countedTo.wall + elapsedMs };
}

/** Stops counting spend if no launch is charged any more. */
export function stopCounting(run: RunState): void {
  if (!openLaunches(run).some(isCharged)) run.budget.countedTo = null;
}

/** Returns the tick that counts spend up to an instant on the open launches' clock, if it is not counted yet. */
export function tickTo({ budget }: RunState, monoMs: number): Draft<'budget.tick'>[] {
  const { countedTo, spentMs } = budget;
  if (countedTo === null || monoMs <= countedTo.mono_ms) return [];
  const clock: Instant = { boot: countedTo.boot, mono_ms: monoMs };
  return [{ type: 'budget.tick', data: { spent_ms: spentMs + monoMs - countedTo.mono_ms, clock } }];
}

export function refuseBackwardsClock(now: Now, latestAt: number): void {
  if (now.wall >= latestAt - CLOCK_TOLERANCE_MS) return;
  const [reads, recorded] = [now.wall, latestAt].map((ms) => new Date(ms).toISOString());
  throw new TritiumError(
    'unestablished',
    `the clock went backwards: it reads ${String(reads)}, but this run has a record of ${String(recorded)}; correct the clock and repeat the command`,
  );
}

/** Returns what the clock on which spend is counted would read now. Only wall time can span a reboot. */
export function readingOn(countedTo: Now, now: Now): number {
  if (now.boot === countedTo.boot) return now.mono_ms;
  refuseBackwardsClock(now, countedTo.wall);
  return countedTo.mono_ms + Math.max(0, now.wall - countedTo.wall);
}

/** A guard's synced record that its launch was alive at this instant, and would live at most `bound_ms` longer. */
export interface Heartbeat extends Instant {
  readonly bound_ms: number;
}

/**
 * Returns when a launch with no exit record counts as ended: now, at its deadline, or when its last heartbeat
 * expired, whichever is earliest. It is never before the heartbeat, which may show that it outlived its guard.
 */
export function unclosedEndMonoMs(countedTo: Now, deadline: number, now: Now, heartbeat?: Heartbeat): number {
  const latest = Math.min(readingOn(countedTo, now), deadline);
  if (heartbeat?.boot !== countedTo.boot) return latest;
  const { mono_ms, bound_ms } = heartbeat;
  if (mono_ms > deadline) return unclosedEndMonoMs(countedTo, Infinity, now, heartbeat);
  return Math.max(mono_ms, Math.min(latest, Math.max(mono_ms + bound_ms, countedTo.mono_ms)));
}

/** The same, for a launch in the ledger. */
export function lostEndMonoMs(
  run: RunState,
  { clock, allowance_ms }: Launch,
  now: Now,
  heartbeat?: Heartbeat,
): number {
  const countedTo = run.budget.countedTo ?? { ...clock, wall: run.latestAt };
  return unclosedEndMonoMs(countedTo, clock.mono_ms + (allowance_ms ?? Infinity), now, heartbeat);
}

/** Returns the open span for an anchor. Without the ledger a queued job's start is unknown, so it counts from its submission. */
function openMarks(run: RunState): RunMarks['open'] {
  const open = openLaunches(run);
  const queued = open.filter(isQueued);
  const [first] = queued;
  const from = run.budget.countedTo ?? (first?.job ? { ...first.clock, wall: first.job.submittedAt } : null);
  if (!from) return null;
  const runningMs = Math.max(...open.filter(isCharged).map((launch) => remainingMs(run, launch)));
  const withQueuedMs = queued.reduce((sum, launch) => sum + remainingMs(run, launch), Math.max(0, runningMs));
  const until = from.mono_ms + (first ? Math.min(withQueuedMs, Math.max(0, leftMs(run))) : runningMs);
  return { ...from, until_mono_ms: Number.isFinite(until) ? Math.max(0, until) : null };
}

export function marksOf(run: RunState): RunMarks {
  const { terms, spentMs } = run.budget;
  return {
    run: run.id,
    folder: run.folder,
    key: run.key,
    events: run.events,
    attempts: run.attempts.length,
    spent_ms: spentMs,
    budget: terms,
    open: openMarks(run),
  };
}

/** Returns the marks with their open launches charged as lost. `heartbeat` must cover all of them. */
export function closedMarks(marks: RunMarks, now: Now, heartbeat?: Heartbeat): RunMarks {
  const { open } = marks;
  if (open === null) return marks;
  const unclosedMs = unclosedEndMonoMs(open, open.until_mono_ms ?? Infinity, now, heartbeat) - open.mono_ms;
  return { ...marks, spent_ms: marks.spent_ms + Math.max(0, unclosedMs), open: null };
}

/** Describes how a run falls short of its anchored high-water marks, if it does. */
export function shortfall(run: RunState | undefined, marks: RunMarks): string | undefined {
  if (!run) return `it has no run ${marks.run}`;
  const compared = [
    ['events', run.events, marks.events],
    ['attempts', run.attempts.length, marks.attempts],
    ['ms of spend', run.budget.spentMs, marks.spent_ms],
  ] as const;
  const short = compared.find(([, held, anchored]) => held < anchored);
  return short && `it has ${short[1]} ${short[0]} for run ${run.id}, but ${short[2]} were anchored`;
}
