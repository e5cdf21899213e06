/** The members of an `each`: every combination of a grid, or the combinations that are listed. */
import { PLAN_LIMITS, problemAt } from '../problems.js';
import type { WrittenStage } from '../schema.js';

export type Combination = ReadonlyMap<string, string>;

/** Returns the names that a stage's `each` gives values to, in the order in which they appear in its members' names. */
export function eachNames({ each }: WrittenStage): string[] {
  return Object.keys([each].flat()[0] ?? {});
}

export function stageCount({ each, place }: WrittenStage): number {
  const count = Array.isArray(each)
    ? each.length
    : Object.values(each).reduce((product, values) => product * values.length, 1);
  if (count <= PLAN_LIMITS.stages) return count;
  throw problemAt([...place, 'each'], `makes ${count} stages; a plan may have ${PLAN_LIMITS.stages}`);
}

function listedCombination(written: WrittenStage, values: Record<string, string>, item: number): Combination {
  const names = eachNames(written);
  const place = [...written.place, 'each', item];
  const extra = Object.keys(values).find((name) => !names.includes(name));
  const remedy = `give each combination the same names (${names.join(', ')})`;
  if (extra !== undefined)
    throw problemAt([...place, extra], `the first combination has no ${extra}; ${remedy}`);
  const missing = names.find((name) => !Object.hasOwn(values, name));
  if (missing !== undefined) throw problemAt(place, `has no ${missing}; ${remedy}`);
  return new Map(names.map((name) => [name, values[name] ?? '']));
}

/** In a grid, the last name changes fastest. A stage without `each` has one combination, which is empty. */
export function* combinations(written: WrittenStage): Generator<Combination> {
  const { each } = written;
  const count = stageCount(written);
  for (let index = 0; index < count; index++) {
    let stride = count;
    yield Array.isArray(each)
      ? listedCombination(written, each[index] ?? {}, index)
      : new Map(
          Object.entries(each).map(([key, values]) => [
            key,
            values[Math.floor(index / (stride /= values.length)) % values.length] ?? '',
          ]),
        );
  }
}

export function memberName(group: string, values: Combination): string {
  return values.size === 0 ? group : `${group}[${[...values.values()].join(',')}]`;
}
