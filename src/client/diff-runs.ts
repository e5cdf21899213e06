/** Gathers all that differs between two runs. It needs neither a daemon nor their folders. */
import { isAbsolute, posix, relative } from 'node:path';
import { TritiumError } from '../errors.js';
import { maskNamed, maskOf, type Mask } from '../formats/masking.js';
import { findRun } from '../ledger/lookup.js';
import { replay } from '../ledger/replay.js';
import { withStore } from '../ledger/store.js';
import { contains } from '../platform/files/paths.js';
import { Home } from '../platform/home.js';
import { workingTree } from '../platform/run-folder.js';
import { secretValues } from '../platform/secrets.js';
import {
  changesBetween,
  environmentOf,
  metricChanges,
  outputDigests,
  paramChanges,
  planValues,
  type Change,
  type RunDiff,
} from '../projections/comparing/changes.js';
import type { Param } from '../projections/comparing/params.js';
import { runRow, type RunFacts } from '../projections/comparing/rows.js';
import { sourceChanges } from '../sources/diff.js';
import { ContentStore } from '../store/content-store.js';
import { runFacts } from './run-facts.js';

/** An early plan may hold a token, which is recognised by the name before it. */
function masked(changes: readonly Change[], mask: Mask): Change[] {
  return changes.map(({ name, ...sides }) => {
    const hide = (value: Param): Param => (typeof value === 'string' ? maskNamed(name, value, mask) : value);
    return { name, ...Object.fromEntries(Object.entries(sides).map(([side, value]) => [side, hide(value)])) };
  });
}

/** Inputs are named from the working tree, unless they lie outside it. */
function inputPath(path: string, { run, plan }: RunFacts): string {
  const tree = workingTree(run, plan);
  const inTree = isAbsolute(path) && contains(tree, path) ? relative(tree, path) : path;
  return posix.join(inTree).replace(/(?<=.)\/$/, '');
}

/** `paths` limits the sources to some files and folders. */
export function diffRuns(
  references: readonly [string, string],
  paths: readonly string[] = [],
  home = new Home(),
): Promise<RunDiff> {
  return withStore(home, (store) => {
    const { blobs } = store;
    const { state } = replay(store);
    const factsOf = (reference: string): RunFacts => runFacts(home, store, findRun(state, reference));
    const [before, after] = [factsOf(references[0]), factsOf(references[1])];
    if (before.run === after.run) {
      throw new TritiumError(
        'input',
        `"${references[0]}" and "${references[1]}" are both run ${before.run.id}; name two runs, by the ids that \`tritium runs\` lists if they share a name`,
      );
    }
    const secrets = [before, after].flatMap(({ run }) => secretValues(home, run.id));
    const access = { state, blobs, store: new ContentStore(home.store), secrets };
    const wanted = paths.map((path) => inputPath(path, after));
    const { changes: sources, unknown } = sourceChanges([before.run, after.run], wanted, access);
    if (unknown.length > 0) {
      throw new TritiumError(
        'input',
        `neither run has ${unknown.join(' or ')} among its sources; give a path from ${workingTree(after.run, after.plan)}`,
      );
    }
    const runs = [runRow(before), runRow(after)] as const;
    const [old, now] = [environmentOf(before.run, blobs.json), environmentOf(after.run, blobs.json)];
    const plans = changesBetween(planValues(before.plan, after.plan), planValues(after.plan, before.plan));
    const byName = (left: Change, right: Change): number => (left.name < right.name ? -1 : 1);
    const mask = maskOf(secrets);
    return {
      runs,
      params: masked(paramChanges(...runs), mask),
      plan: masked(plans, mask),
      environment: old && now ? changesBetween(old.facts, now.facts) : null,
      packages:
        old?.packages && now?.packages ? changesBetween(old.packages, now.packages).sort(byName) : null,
      metrics: metricChanges(...runs),
      outputs: changesBetween(outputDigests(before.run), outputDigests(after.run)),
      sources,
    };
  });
}
