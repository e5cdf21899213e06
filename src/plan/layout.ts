/** The rules on where a plan's files may be, with symlinks resolved. */
import { dirname, join, posix } from 'node:path';
import type { FrozenPlan } from '../events/frozen-plan.js';
import { contains, pathIdentity } from '../platform/files/paths.js';
import { PRIVATE_FOLDER, RECOVERY_FOLDER } from '../platform/run-folder.js';
import { policyOf } from '../projections/run/policy.js';
import { oncePerPlan } from '../projections/run/rules.js';

/** Finds an entry whose path contains, equals or is inside a given one. */
export class PathIndex<Value> {
  private readonly exact = new Map<string, Value>();
  private readonly below = new Map<string, Value>();

  add(path: string, value: Value): void {
    this.exact.set(path, value);
    for (let above = path; above !== '/';) this.below.set((above = dirname(above)), value);
  }

  overlapping(path: string): Value | undefined {
    let found = this.below.get(path) ?? this.exact.get(path);
    for (let above = path; found === undefined && above !== '/';)
      found = this.exact.get((above = dirname(above)));
    return found;
  }
}

/** Every path that a run writes, as the plan gives it. */
export function claimedPaths(plan: FrozenPlan): string[] {
  const written = plan.stages.flatMap(({ outputs, keep }) => [...outputs.map(({ path }) => path), ...keep]);
  return [...new Set([...written, ...plan.claims])];
}

/** The same paths, normalised. */
export const claimedPathSet = oncePerPlan(
  (plan): ReadonlySet<string> => new Set(claimedPaths(plan).map((path) => posix.join(path))),
);

export interface LayoutProblem {
  readonly stage: string;
  readonly key: 'outputs' | 'keep';
  readonly item: number;
  readonly message: string;
}

const FROZEN_FIRST = 'inputs are frozen before the first stage, so use `needs` for what a stage makes';

export function layoutProblems(plan: FrozenPlan, folder: string, source: string): LayoutProblem[] {
  const taken = new PathIndex<string>();
  for (const own of [PRIVATE_FOLDER, RECOVERY_FOLDER])
    taken.add(join(folder, own), `tritium's own ${own}/; choose another path`);
  taken.add(pathIdentity(source, folder), `${source} itself; choose another path`);
  // A filter leaves out what is written inside its folder, but the folder itself must not be written.
  const filtered = new Map(plan.filters?.map(({ path }) => [path, pathIdentity(path, folder)]));
  const globbedWithin = (identity: string): string | undefined => {
    const [path] = [...filtered].find(([, inner]) => contains(identity, inner)) ?? [];
    return path && `the inputs in ${path}; ${FROZEN_FIRST}`;
  };
  for (const input of plan.inputs.filter((path) => !filtered.has(path))) {
    taken.add(pathIdentity(input, folder), `the input ${input}; ${FROZEN_FIRST}`);
  }

  const problems: LayoutProblem[] = [];
  const kept = new Set<string>();
  for (const { name: stage, outputs, keep } of plan.stages) {
    const lists = [
      ['outputs', outputs.map(({ path }) => path)],
      ['keep', keep],
    ] as const;
    for (const [key, paths] of lists) {
      paths.forEach((path, item) => {
        const identity = pathIdentity(path, folder);
        if (key === 'keep' && kept.has(identity)) return;
        const clash = taken.overlapping(identity) ?? globbedWithin(identity);
        if (!policyOf(plan).writesOutsideFolder && (identity === folder || !contains(folder, identity))) {
          const message = `${path} is not inside the run's folder (it leads to ${identity}); choose a path inside ${folder}`;
          problems.push({ stage, key, item, message });
        } else if (clash !== undefined) {
          problems.push({ stage, key, item, message: `${path} overlaps ${clash}` });
        } else {
          taken.add(identity, `${path} in \`${key}\` of ${stage}; give each a path of its own`);
          if (key === 'keep') kept.add(identity);
        }
      });
    }
  }
  return problems;
}
