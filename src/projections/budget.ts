/**
 * Spend is the time during which any launch of a run lives. Every open launch began at or before the
 * instant up to which spend is counted, so moving that one instant forward counts overlaps once.
 */
import { TritiumError } from '../events/errors.js';
import type { Instant, Now, RunMarks } from '../events/values.js';
import type { Draft, LedgerEvent } from '../events/vocabulary.js';
import { demand } from './rules.js';
import { openLaunches, type Launch, type RunState } from './state.js';

/** Time services step the clock by about this much in ordinary use. */
const CLOCK_TOLERANCE_MS = 2000;

export function leftMs({ budget }: RunState): number {
  return budget.terms.limit_ms === null ? Infinity : budget.terms.limit_ms - budget.spentMs;
}

export function deadlineMonoMs({ clock, allowance_ms }: Launch): number {
  return clock.mono_ms + (allowance_ms ?? Infinity);
}

export function countLaunchStart(run: RunState, { data, at }: LedgerEvent<'launch.started'>): void {
  const { countedTo, terms } = run.budget;
  const allowance = data.allowance_ms ?? Infinity;
  demand(allowance <= leftMs(run), `launch ${data.launch} was given more than was left of the budget`);
  demand(
    terms.deadline === null || at + allowance <= terms.deadline,
    `launch ${data.launch} was allowed to run past the deadline`,
  );
  demand(
    countedTo === null || (countedTo.boot === data.clock.boot && countedTo.mono_ms >= data.clock.mono_ms),
    `launch ${data.launch} began before the time of the open launches was counted`,
  );
  run.budget.countedTo ??= { ...data.clock, wall: at };
}

export function countTick({ budget }: RunState, { data }: LedgerEvent<'budget.tick'>): void {
  const { countedTo } = budget;
  demand(countedTo?.boot === data.clock.boot, 'a tick has no open launch on its clock');
  const elapsedMs = data.clock.mono_ms - countedTo.mono_ms;
  demand(elapsedMs >= 0 && data.spent_ms >= budget.spentMs, 'spend fell');
  demand(data.spent_ms === budget.spentMs + elapsedMs, 'spend does not match the time that passed');
  budget.spentMs = data.spent_ms;
  budget.countedTo = { ...data.clock, wall: countedTo.wall + elapsedMs };
}

/** Call once the launch is marked as ended. */
export function countLaunchEnd(run: RunState, launch: Launch, durationMs: number): void {
  const counted = run.budget.countedTo?.mono_ms ?? -1;
  demand(counted >= launch.clock.mono_ms + durationMs, `launch ${launch.launch} was not charged in full`);
  if (openLaunches(run).length === 0) run.budget.countedTo = null;
}

/** The tick that counts spend up to an instant on the open launches' clock, if it is not counted yet. */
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

/**
 * When a launch that left no record is taken to have ended, on its own clock: now or at its deadline,
 * whichever is earlier. Only wall time can span a reboot.
 */
export function unclosedEndMonoMs(countedTo: Now, deadline: number, now: Now): number {
  if (now.boot === countedTo.boot) return Math.min(now.mono_ms, deadline);
  refuseBackwardsClock(now, countedTo.wall);
  return Math.min(countedTo.mono_ms + Math.max(0, now.wall - countedTo.wall), deadline);
}

export function marksOf(run: RunState): RunMarks {
  const { terms, spentMs, countedTo } = run.budget;
  const until = Math.max(...openLaunches(run).map(deadlineMonoMs));
  return {
    run: run.id,
    folder: run.folder,
    key: run.key,
    events: run.events,
    attempts: run.attempts.length,
    spent_ms: spentMs,
    budget: terms,
    open: countedTo && { ...countedTo, until_mono_ms: Number.isFinite(until) ? until : null },
  };
}

/** The marks with their open launches charged as unclosed. */
export function closedMarks(marks: RunMarks, now: Now): RunMarks {
  const { open } = marks;
  if (open === null) return marks;
  const unclosedMs = unclosedEndMonoMs(open, open.until_mono_ms ?? Infinity, now) - open.mono_ms;
  return { ...marks, spent_ms: marks.spent_ms + Math.max(0, unclosedMs), open: null };
}

/** How a run falls short of its anchored high-water marks, or undefined. */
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
