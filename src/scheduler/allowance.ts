/** How long a launch may live. */
import type { FrozenPlan, FrozenStage } from '../events/frozen-plan.js';
import type { Budget } from '../events/values.js';
import type { Bound } from '../events/vocabulary.js';
import { leftMs } from '../projections/run/budget.js';
import { isSettled } from '../projections/run/optional/passed-over.js';
import { oncePerPlan, stageState } from '../projections/run/rules.js';
import type { RunState } from '../projections/run/state.js';

const MAX_DEFAULT_GRACE_MS = 30_000;

function minOrNull(...values: (number | null | undefined)[]): number | null {
  const smallest = Math.min(...values.map((value) => value ?? Infinity));
  return Number.isFinite(smallest) ? smallest : null;
}

/** Returns the terms of a new or amended run. A predecessor's limit and deadline still bind its successor. */
export function budgetTerms({ budget }: FrozenPlan, wall: number, inherited?: Budget): Budget {
  const limit_ms = minOrNull(budget.wall_ms, inherited?.limit_ms);
  const deadline = minOrNull(budget.deadline, inherited?.deadline);
  const spanMs = minOrNull(limit_ms, deadline === null ? null : Math.max(0, deadline - wall)) ?? Infinity;
  return {
    limit_ms,
    deadline,
    grace_ms: budget.grace_ms ?? Math.floor(Math.min(MAX_DEFAULT_GRACE_MS, spanMs / 10)),
  };
}

export interface Allowance {
  readonly allowance_ms: number | null;
  readonly grace_ms: number;
  readonly bound: Bound | null;
}

const stagesWithReserve = oncePerPlan(({ stages }) => stages.filter(({ reserve_ms }) => reserve_ms > 0));

/** Returns the budget that is held back for the stages still to come, other than `except`. */
export function reservedMs(run: RunState, plan: FrozenPlan, except: FrozenStage): number {
  const { grace_ms } = run.budget.terms;
  // The grace lies inside a reserve too, so a short one is stretched until its stage has time to work.
  const heldBack = (reserve: number): number => Math.max(reserve, grace_ms + Math.min(reserve, grace_ms));
  return stagesWithReserve(plan)
    .filter((stage) => stage !== except && !isSettled(stageState(run, stage.name)))
    .reduce((sum, stage) => sum + heldBack(stage.reserve_ms), 0);
}

/** Returns a launch's allowance, or the bound that leaves it no time to start. With no stage, the launch is a service's. */
export function allowanceFor(
  run: RunState,
  plan: FrozenPlan,
  wall: number,
  stage?: FrozenStage,
): Allowance | Bound {
  const { deadline, grace_ms } = run.budget.terms;
  const untilDeadlineMs = deadline === null ? Infinity : deadline - Math.max(wall, run.latestAt);
  const wholeMs = Math.min(leftMs(run), untilDeadlineMs);
  const wholeBound = leftMs(run) <= untilDeadlineMs ? 'budget' : 'deadline';
  // SIGTERM comes one grace before the end, so a shorter allowance would be stopped as it starts.
  if (wholeMs <= grace_ms) return wholeBound;
  const freeMs = wholeMs - (stage ? reservedMs(run, plan, stage) : 0);
  if (freeMs <= grace_ms) return 'reserve';

  const limitMs = stage?.limit_ms ?? Infinity;
  if (limitMs < freeMs) {
    const share = plan.budget.grace_ms === null ? 10 : 2;
    return {
      allowance_ms: limitMs,
      grace_ms: Math.min(grace_ms, Math.floor(limitMs / share)),
      bound: 'limit',
    };
  }
  if (!Number.isFinite(freeMs)) return { allowance_ms: null, grace_ms, bound: null };
  return { allowance_ms: freeMs, grace_ms, bound: freeMs < wholeMs ? 'reserve' : wholeBound };
}
