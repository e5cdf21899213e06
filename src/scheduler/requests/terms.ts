/**
 * How an amendment changes a run's limit and deadline. Each is replaced only by an edit of its own key, so raising
 * `budget.wall` never drops a deadline that came with a carry, and the reverse.
 */
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { Budget } from '../../events/values.js';
import type { Bound } from '../../events/vocabulary.js';
import { leftMs } from '../../projections/run/budget.js';
import type { RunState } from '../../projections/run/state.js';
import { budgetTerms } from '../allowance.js';

export function amendedTerms(run: RunState, before: FrozenPlan, after: FrozenPlan, wall: number): Budget {
  const { terms } = run.budget;
  const { budget } = after;
  const wall_ms = budget.wall_ms === before.budget.wall_ms ? terms.limit_ms : budget.wall_ms;
  const deadline = budget.deadline === before.budget.deadline ? terms.deadline : budget.deadline;
  const isUnchanged =
    wall_ms === terms.limit_ms && deadline === terms.deadline && budget.grace_ms === before.budget.grace_ms;
  return isUnchanged ? terms : budgetTerms({ ...after, budget: { ...budget, wall_ms, deadline } }, wall);
}

/** Describes each carried term that an amendment replaces. Neither plan shows such a term, so the record must. */
export function carriedTermChanges(run: RunState, before: FrozenPlan, after: FrozenPlan): string[] {
  const describe = (
    key: 'wall_ms' | 'deadline',
    name: string,
    current: number | null,
    format: (value: number) => string,
  ): string[] => {
    const [planned, next] = [before.budget[key], after.budget[key]];
    if (current === null || current === planned || next === planned || next === current) return [];
    const change = next === null ? 'is lifted' : `is replaced by ${format(next)}`;
    return [`the carried ${name} ${format(current)} ${change}`];
  };
  const { limit_ms, deadline } = run.budget.terms;
  return [
    ...describe('wall_ms', 'limit of', limit_ms, (ms) => `${ms / 1000}s`),
    ...describe('deadline', 'deadline', deadline, (ms) => new Date(ms).toISOString()),
  ];
}

/** The remedy for a run that has no time left. It names each key that must change for the run to go on. */
export function moreTimeRemedy(run: RunState, plan: FrozenPlan, bound: Bound, wall: number): string {
  if (!plan.amendable) return 'its plan forbids amendments, so only a new run can have more';
  const { limit_ms, deadline, grace_ms } = run.budget.terms;
  if (plan.one_line && deadline === null)
    return `give it more time in all with \`tritium run ${run.id} --budget TIME\``;
  const untilDeadlineMs = (deadline ?? Infinity) - wall;
  const isDeadlineBound = bound === 'deadline' || (bound === 'reserve' && untilDeadlineMs < leftMs(run));
  const edits: string[] = [];
  if (!isDeadlineBound || leftMs(run) <= grace_ms) {
    const isCarried = limit_ms !== plan.budget.wall_ms;
    edits.push(isCarried ? 'replace the carried limit by setting a new `budget.wall`' : 'raise `budget`');
  }
  if (isDeadlineBound || untilDeadlineMs <= grace_ms) {
    const isCarried = deadline !== plan.budget.deadline;
    edits.push(
      isCarried
        ? 'replace the carried deadline by setting a new `budget.deadline`'
        : 'set a later `budget.deadline`',
    );
  }
  return `${edits.join(' and ')}, then run \`tritium amend ${run.id} --reason TEXT\``;
}
