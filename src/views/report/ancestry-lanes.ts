/** Lays a plan's stages out as a graph that runs down the page, as `git log --graph` does. */
import type { FrozenStage } from '../../events/frozen-plan.js';

export interface GraphRow {
  readonly lane: number;
  /** The lanes that come down into its stage, and those that pass it by. */
  readonly joining: number[];
  readonly passing: number[];
  /** Whether a later stage needs it. */
  readonly continues: boolean;
}

type Stage = Pick<FrozenStage, 'name' | 'needs'>;

/** A need that another need already implies adds a line and no information. */
function directNeeds(stages: readonly Stage[]): string[][] {
  const ancestors = new Map<string, Set<string>>();
  return stages.map(({ name, needs }) => {
    const implied = new Set(needs.flatMap((need) => [...(ancestors.get(need) ?? [])]));
    ancestors.set(name, new Set([...implied, ...needs]));
    return needs.filter((need) => !implied.has(need));
  });
}

export function graphOf(stages: readonly Stage[]): GraphRow[] {
  const needs = directNeeds(stages);
  const lastUse = new Map(needs.flatMap((names, row) => names.map((name) => [name, row] as const)));
  const lanes: (string | null)[] = [];
  const lanesOf = (matches: (name: string) => boolean): number[] =>
    lanes.flatMap((name, lane) => (name !== null && matches(name) ? [lane] : []));
  return stages.map(({ name }, row) => {
    const joining = lanesOf((need) => needs[row]?.includes(need) === true);
    for (const ended of lanesOf((need) => lastUse.get(need) === row)) lanes[ended] = null;
    const passing = lanesOf(() => true);
    const lane = [...lanes, null].indexOf(null);
    const continues = lastUse.has(name);
    lanes[lane] = continues ? name : null;
    return { lane, joining, passing, continues };
  });
}
