/** Work that was done without a stage is out of date once a retry has sealed that stage. */
import type { FrozenPlan, FrozenStage } from '../../../events/frozen-plan.js';
import { assertLegal, plannedStage, stageState } from '../rules.js';
import { hasWork, type RunState } from '../state.js';

/** The needs that a launch of this stage would have to do without, and could have used. */
export function missingNeeds(run: RunState, plan: FrozenPlan, stage: FrozenStage): string[] {
  return stage.needs.filter((need) => {
    if (!stageState(run, need).passedOver) return false;
    // A single stage that declares no files, such as a notification, gives nothing to one that only follows it.
    const { outputs, keep, parameters } = plannedStage(plan, need);
    return !stage.only_follows || parameters !== undefined || outputs.length + keep.length > 0;
  });
}

/** The stages that did without one for which `isBack` holds, or were built on such work, in the plan's order. */
export function workDoneWithout(
  run: RunState,
  plan: FrozenPlan,
  isBack: (name: string) => boolean,
): string[] {
  const found = new Set<string>();
  for (const { name, needs } of plan.stages) {
    const stage = stageState(run, name);
    if (
      stage.without.some(isBack) ||
      (found.size > 0 && hasWork(stage) && needs.some((need) => found.has(need)))
    )
      found.add(name);
  }
  return [...found];
}

export function outdatedStages(run: RunState, plan: FrozenPlan): string[] {
  // The scheduler asks at every turn, and in most runs no stage has done without another.
  for (const { without } of run.stages.values())
    if (without.length > 0)
      return workDoneWithout(run, plan, (name) => run.stages.get(name)?.state === 'sealed');
  return [];
}

export function requireOutdated(run: RunState, plan: FrozenPlan, name: string): void {
  assertLegal(stageState(run, name).state !== 'running', `${name} was reset while it ran`);
  assertLegal(outdatedStages(run, plan).includes(name), `${name} was reset, but its work is not out of date`);
}
