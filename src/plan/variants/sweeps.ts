/** How `optional` changes what stages need, so that a member which fails holds up only the work that uses it. */
import { familyOf } from '../../projections/run/rules.js';
import type { WrittenPlan, WrittenStage } from '../schema.js';
import { combinations, eachNames, memberName, type Combination } from './combinations.js';

function sharedNames(stage: WrittenStage, above: WrittenStage): string[] {
  return eachNames(stage).filter((name) => eachNames(above).includes(name));
}

/**
 * Returns the stages that the run may have to do without, in whole or in part: the `optional` ones, and each group
 * whose members need single members of such a group. The members of these groups never need each other.
 */
export function dispensableGroups({ stages }: WrittenPlan): Set<string> {
  const found = new Set(stages.filter(({ optional }) => optional).map(({ name }) => name));
  const isPaired = (stage: WrittenStage, above?: WrittenStage): boolean =>
    stage.needs
      ? eachNames(stage).length > 0 &&
        stage.needs.some((need) => need.includes('{{') && found.has(familyOf(need)))
      : above !== undefined && found.has(above.name) && sharedNames(stage, above).length > 0;
  // A stage may need one that is written below it.
  for (let size = 0; size < found.size;) {
    size = found.size;
    for (const [index, stage] of stages.entries())
      if (isPaired(stage, stages[index - 1])) found.add(stage.name);
  }
  return found;
}

export interface DefaultNeeds {
  readonly needs: readonly string[];
  /** The stage only comes after these, and runs even if they all fail. */
  readonly onlyFollows: boolean;
}

/**
 * Returns what each member of a stage without `needs` waits for. That is the whole stage above, unless the run may do
 * without members of that: a member then needs those that have its own values, as `eval[0.1]` needs `train[0.1]`.
 */
export function defaultNeeds(
  stage: WrittenStage,
  above: WrittenStage | undefined,
  dispensable: ReadonlySet<string>,
): (values: Combination) => DefaultNeeds {
  const whole = { needs: above ? [above.name] : [], onlyFollows: above?.optional === true };
  const shared = above && dispensable.has(above.name) ? sharedNames(stage, above) : [];
  if (!above || shared.length === 0) return () => whole;
  const keyOf = (values: Combination): string => JSON.stringify(shared.map((name) => values.get(name)));
  const partners = new Map<string, string[]>();
  for (const values of combinations(above)) {
    const names = partners.get(keyOf(values)) ?? [];
    names.push(memberName(above.name, values));
    partners.set(keyOf(values), names);
  }
  return (values) => {
    const needs = partners.get(keyOf(values));
    return needs ? { needs, onlyFollows: false } : whole;
  };
}
