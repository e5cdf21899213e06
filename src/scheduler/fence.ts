/**
 * The fence is the wall time by which every job must end. When a queued job starts, and what runs beside it, is unknown.
 * But spend grows no faster than time, so a job that ends by "now plus what is left" stays inside the budget.
 */
import type { FrozenPlan, FrozenStage } from '../events/frozen-plan.js';
import type { Now } from '../events/values.js';
import type { Bound } from '../events/vocabulary.js';
import { leftMs, readingOn } from '../projections/run/budget.js';
import type { RunState } from '../projections/run/state.js';
import { reservedMs } from './allowance.js';

/** How far a fence may lag while a daemon is updating it. */
const LAG_MS = 3000;

/** Returns the fence, which never moves back. A job that always runs alone needs only its allowance and the deadline. */
export function fenceAt(run: RunState, plan: FrozenPlan, now: Now): number {
  const { countedTo, terms } = run.budget;
  const isAlone = plan.parallel === 1 && plan.services.length === 0;
  const uncountedMs = countedTo ? Math.max(0, readingOn(countedTo, now) - countedTo.mono_ms) : 0;
  return Math.min(terms.deadline ?? Infinity, isAlone ? Infinity : now.wall + leftMs(run) - uncountedMs);
}

/** Returns the bound of a job that the fence cut short. Null means that the fence was stale, so the stage is launched again. */
export function boundOfJob(
  run: RunState,
  plan: FrozenPlan,
  stage: FrozenStage,
  start: Now,
  allowanceMs: number,
): Bound | null {
  const [fence, reserved] = [fenceAt(run, plan, start), reservedMs(run, plan, stage)];
  if (allowanceMs + LAG_MS < fence - reserved - start.wall) return null;
  if (reserved > 0) return 'reserve';
  return fence === run.budget.terms.deadline ? 'deadline' : 'budget';
}
