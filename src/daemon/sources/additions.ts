/** Finds what the user has added to an input that is mounted piece by piece, where no mounted folder keeps it out of sight. */
import { lstatSync } from 'node:fs';
import { posix } from 'node:path';
import { claimedPathSet } from '../../plan/layout.js';
import { joinUnnormalised, namesIn, statIfPresent } from '../../platform/files/paths.js';
import { isFolder } from '../../platform/run-folder.js';
import { oncePerPlan } from '../../projections/run/rules.js';
import { coverage, isAtOrUnder } from '../../sources/shape.js';
import { storedSources, upwards } from '../../store/manifest.js';
import type { RunContext } from '../context.js';

/** The paths that a plan names, and those with the folders above them. */
const pathsInPlan = oncePerPlan((plan) => {
  const named = new Set([...claimedPathSet(plan), ...plan.inputs.map((path) => posix.join(path))]);
  return { named, withParents: new Set([...named].flatMap((path) => [...upwards(path)])) };
});

export function findAdditions(
  { run, plan, ledger, workingTreeScanner }: RunContext,
  mounts: readonly string[],
): string[] {
  const [stored, mounted] = [storedSources(run, ledger.store.blobs.json), new Set(mounts)];
  const roots = (plan.filters ?? [])
    .map(({ path }) => posix.join(path))
    .filter((path) => !isAtOrUnder(mounted, path));
  if (!stored || roots.length === 0) return [];
  const covers = coverage(workingTreeScanner, plan);
  const { named, withParents } = pathsInPlan(plan);
  const frozen = new Set([...stored.manifest.folders, ...stored.manifest.links].map(({ path }) => path));
  const addedIn = (folder: string): string[] => {
    const place = joinUnnormalised(run.folder, folder);
    return (isFolder(place) ? namesIn(place) : []).flatMap((name) => {
      const path = posix.join(folder, name);
      if (mounted.has(path) || named.has(path) || stored.files.has(path) || stored.uncopiedAt(path))
        return [];
      if (frozen.has(path) || withParents.has(path)) return addedIn(path);
      const stats = statIfPresent(`${place}/${name}`, lstatSync);
      return stats && covers(path, stats.isDirectory()) ? [path] : [];
    });
  };
  return roots.flatMap(addedIn);
}
