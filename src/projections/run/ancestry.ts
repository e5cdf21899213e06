/** What a stage's outputs can have been made from. */
import type { FrozenPlan, FrozenStage } from '../../events/frozen-plan.js';

/** The stages that this one needs, directly or not, in the plan's order. */
export function ancestorsOf(plan: FrozenPlan, stage: FrozenStage): FrozenStage[] {
  const needed = new Set(stage.needs);
  for (const { name, needs } of plan.stages.toReversed()) {
    if (needed.has(name)) needs.forEach((need) => needed.add(need));
  }
  return plan.stages.filter(({ name }) => needed.has(name));
}

/** Bounds the checks, so that a long chain does not reread all of its outputs at every stage. */
const WATCHED_AT_EACH_END = 8;

/** The stages whose outputs are checked for a launch: its needs, and the first and the last of the stages before those. */
export function upstreamOf(plan: FrozenPlan, stage: FrozenStage): string[] {
  const direct = new Set(stage.needs);
  const earlier = ancestorsOf(plan, stage).filter(
    ({ name, outputs }) => outputs.length > 0 && !direct.has(name),
  );
  const ends = [...earlier.slice(0, WATCHED_AT_EACH_END), ...earlier.slice(-WATCHED_AT_EACH_END)];
  return [...new Set([...stage.needs, ...ends.map(({ name }) => name)])];
}
