/** Checks the links from a finished output to its run's sources. The stage saw copies behind them, but a seal follows them into the working tree. */
import { posix, relative } from 'node:path';
import { contains, joinUnnormalised, pathIdentity } from '../../platform/files/paths.js';
import type { Measured } from '../../platform/hashing/measure.js';
import { workingTree } from '../../platform/run-folder.js';
import { isCovered, type ListedFile } from '../../projections/run/listings.js';
import { storedSources } from '../../store/manifest.js';
import type { RunContext } from '../context.js';

/** Returns the sources that a link in the output leads to, and that are no longer as they were frozen. */
export function editedLinkTargets(
  { run, plan, ledger }: RunContext,
  output: string,
  { listing }: Measured,
): string[] {
  const listed = JSON.parse(listing ?? '[]') as ListedFile[];
  const links = listed.filter((file) => file.link !== undefined && isCovered(file));
  const stored = links.length > 0 ? storedSources(run, ledger.store.blobs.json) : undefined;
  if (!stored) return [];
  const project = workingTree(run, plan);
  const edited = new Set<string>();
  for (const { path } of links) {
    const real = pathIdentity(joinUnnormalised(run.folder, `${output}/${path}`));
    const target = stored.files.has(real) ? real : relative(project, real);
    const behind = listed.filter((file) => file.digest !== undefined && contains(path, file.path));
    const found = new Map(
      behind.map((file) => [posix.join(target, file.path.slice(path.length)), file.digest]),
    );
    const frozen = stored.files.has(target)
      ? [target]
      : [...stored.files.keys()].filter((file) => contains(target, file));
    for (const file of frozen) if (found.get(file) !== stored.files.get(file)?.digest) edited.add(file);
  }
  return [...edited];
}
