/** Expands groups in `needs` into single stages, and sorts the stages topologically. */
import type { FrozenStage } from '../events/frozen-plan.js';
import { suggest } from '../formats/suggest.js';
import { PLAN_LIMITS, problemAt, TOO_LARGE } from './problems.js';
import type { Unrolled } from './unroll.js';

function byName(all: readonly Unrolled[]): Map<string, Unrolled> {
  const stages = new Map<string, Unrolled>();
  for (const each of all) {
    if (stages.has(each.stage.name))
      throw problemAt(each.place, `there are two stages named ${each.stage.name}; keep one`);
    stages.set(each.stage.name, each);
  }
  return stages;
}

function withExplicitNeeds(all: readonly Unrolled[]): Unrolled[] {
  const members = new Map([...byName(all).keys()].map((name) => [name, [name]]));
  for (const { group, stage } of all) {
    if (group === stage.name) continue;
    if (!members.has(group)) members.set(group, []);
    members.get(group)?.push(stage.name);
  }
  let characters = 0;
  return all.map((each) => {
    const needs = [...new Set(each.stage.needs)].flatMap((need) => {
      const found = members.get(need);
      if (found) return found;
      throw problemAt(
        [...each.place, 'needs', each.stage.needs.indexOf(need)],
        `there is no stage ${need}; ${suggest(need, [...members.keys()])}`,
      );
    });
    if ((characters += JSON.stringify(needs).length) > PLAN_LIMITS.characters)
      throw problemAt(
        [...each.place, 'needs'],
        `${TOO_LARGE}; put one stage between two large groups, or name single stages in \`needs\``,
      );
    return { ...each, stage: { ...each.stage, needs: [...new Set(needs)] } };
  });
}

/** Puts each stage after those that it needs, keeping the written order wherever possible. */
export function inRunningOrder(all: readonly Unrolled[]): Unrolled[] {
  const stages = byName(withExplicitNeeds(all));
  const ordered = new Map<string, Unrolled>();
  // An explicit stack, since a chain may be thousands of stages long.
  for (const first of stages.values()) {
    for (const trail = [first]; trail.length > 0;) {
      const current = trail[trail.length - 1] ?? first;
      const next = stages.get(current.stage.needs.find((need) => !ordered.has(need)) ?? '');
      if (!next) {
        ordered.set(current.stage.name, current);
        trail.pop();
      } else if (trail.includes(next)) {
        const cycle = [...trail.slice(trail.indexOf(next)), next].map(({ stage }) => stage.name).join(' -> ');
        throw problemAt(
          [...next.place, 'needs'],
          `these stages need each other in a cycle: ${cycle}; remove one need (a stage without \`needs\` follows the one above it)`,
        );
      } else {
        trail.push(next);
      }
    }
  }
  return [...ordered.values()];
}

/** Returns the stages that need `first`, directly or not. `stages` must be in running order. */
export function stagesAfter(stages: readonly FrozenStage[], first: string): Set<string> {
  const after = new Set<string>();
  for (const { name, needs } of stages)
    if (needs.some((need) => need === first || after.has(need))) after.add(name);
  return after;
}
