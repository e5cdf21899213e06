/** What a stage's outputs can have been made from. */
import type { FrozenPlan, FrozenStage } from '../events/frozen-plan.js';

/** The stages that this one needs, directly or not, in the plan's order. */
export function ancestorsOf(plan: FrozenPlan, stage: FrozenStage): FrozenStage[] {
  const needed = new Set(stage.needs);
  for (const { name, needs } of plan.stages.toReversed()) {
    if (needed.has(name)) needs.forEach((need) => needed.add(need));
  }
  return plan.stages.filter(({ name }) => needed.has(name));
}
