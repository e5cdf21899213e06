/**
 * Nobody knows when a queued job will start, or what will run beside it. But spend grows no faster than time, so
 * whatever ends by "now, plus what is left" stays inside the budget. That time is the fence. It never moves back.
 */
import type { FrozenPlan, FrozenStage } from '../events/frozen-plan.js';
import type { Now } from '../events/values.js';
import type { Bound } from '../events/vocabulary.js';
import { leftMs, readingOn } from '../projections/run/budget.js';
import type { RunState } from '../projections/run/state.js';
import { reservedMs } from './allowance.js';

/** How far a fence may lag while a daemon is moving it on. */
const LAG_MS = 3000;

/** In wall time. A job that is always alone needs only its allowance, and the plan's deadline. */
export function fenceAt(run: RunState, plan: FrozenPlan, now: Now): number {
  const { countedTo, terms } = run.budget;
  const isAlone = plan.parallel === 1 && plan.services.length === 0;
  const uncountedMs = countedTo ? Math.max(0, readingOn(countedTo, now) - countedTo.mono_ms) : 0;
  return Math.min(terms.deadline ?? Infinity, isAlone ? Infinity : now.wall + leftMs(run) - uncountedMs);
}

/** What bounds a job that the fence cut short. Null means that it found an old fence, and deserves another launch. */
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
