/** Changes to the members of an `each` that must not void the work of the others. */
import { isDeepStrictEqual as same } from 'node:util';
import type { FrozenPlan, FrozenStage } from '../../events/frozen-plan.js';
import { familyOf, stageState } from '../../projections/run/rules.js';
import { hasWork, type RunState } from '../../projections/run/state.js';
import { affectedStages } from '../amendment.js';
import { costOfRedoing } from './redoing.js';

/**
 * A member that runs in order needs the one before it, so a new value, `optional` or `parallel` changes its `needs`.
 * This gives the members for which `stands` holds the `needs` with which they ran. It does not where a member goes on
 * from the `keep` paths of its new predecessor, which would then find later work there.
 */
export function keepingPredecessors(
  before: FrozenPlan,
  after: FrozenPlan,
  stands: (name: string) => boolean,
): FrozenPlan {
  const oldNeeds = new Map(before.stages.map(({ name, needs }) => [name, needs]));
  const earlier = new Set<string>();
  const lastMembers = new Map<string, FrozenStage>();
  const stages = after.stages.map((stage) => {
    const [family, needs] = [familyOf(stage.name), oldNeeds.get(stage.name)];
    const previous = lastMembers.get(family);
    earlier.add(stage.name);
    lastMembers.set(family, stage);
    if (!needs || family === stage.name || stage.every_attempt || same(needs, stage.needs)) return stage;
    const continuesPrevious =
      previous &&
      stage.needs.includes(previous.name) &&
      previous.keep.some((path) => stage.keep.includes(path));
    const differsInPredecessor = same(
      needs.filter((need) => familyOf(need) !== family),
      stage.needs.filter((need) => need !== previous?.name),
    );
    const isKept = differsInPredecessor && !continuesPrevious && needs.every((need) => earlier.has(need));
    return isKept && stands(stage.name) ? { ...stage, needs } : stage;
  });
  return after.recipe === null ? { ...after, stages } : after;
}

/** Returns the stage as it would be without the added members, and without its place in the order of its own group. */
function apartFrom(added: ReadonlySet<string>, stage: FrozenStage): FrozenStage {
  const { name, needs, select } = stage;
  return {
    ...stage,
    needs: needs.filter((need) => !added.has(need) && familyOf(need) !== familyOf(name)),
    select: select && { ...select, candidates: select.candidates.filter((each) => !added.has(each.name)) },
  };
}

/**
 * Returns the members that `after` adds to the run's groups, if that is its only change and voids little work.
 * `tritium run` records such an amendment by itself. Otherwise the list is empty.
 */
export function addedMembers(run: RunState, before: FrozenPlan, after: FrozenPlan): string[] {
  if (!before.amendable || before.recipe !== null) return [];
  const added = new Set(after.stages.map(({ name }) => name).filter((name) => !run.stages.has(name)));
  const groups = new Set(
    before.stages.filter(({ name }) => name !== familyOf(name)).map(({ name }) => familyOf(name)),
  );
  if (added.size === 0 || [...added].some((name) => !groups.has(familyOf(name)))) return [];
  const rest = (plan: FrozenPlan): FrozenPlan => ({
    ...plan,
    stages: plan.stages.filter(({ name }) => !added.has(name)).map((stage) => apartFrom(added, stage)),
  });
  if (!same(rest(before), rest(after))) return [];

  const grown = new Set([...added].map(familyOf));
  const voided = affectedStages(before, after, { changedInputs: new Set(), alteredStages: new Set() }).filter(
    (name) => hasWork(stageState(run, name)),
  );
  const voidsMember = voided.some(
    (name) => grown.has(familyOf(name)) && stageState(run, name).state === 'sealed',
  );
  return voidsMember || costOfRedoing(run, before, voided) ? [] : [...added];
}
