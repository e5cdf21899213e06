/** Checks the links from a finished output to its run's sources. The stage saw copies behind them, but a seal follows them into the working tree. */
import { posix, relative } from 'node:path';
import { contains, joinUnnormalised, pathIdentity } from '../../platform/files/paths.js';
import type { Measured } from '../../platform/hashing/measure.js';
import { workingTree } from '../../platform/run-folder.js';
import { isCovered, type ListedFile } from '../../projections/run/listings.js';
import { isAtOrUnder } from '../../sources/shape.js';
import { storedSources } from '../../store/manifest.js';
import type { RunContext } from '../context.js';

/** Returns the sources that a link in the output leads to, and that are no longer as they were frozen. */
export function editedLinkTargets(
  { run, plan, ledger }: RunContext,
  output: string,
  { listing, digest, entries }: Measured,
): string[] {
  const listed = listing === undefined ? [{ path: '', digest }] : [...listing];
  const linksWith = (covered: boolean): string[] =>
    listed.flatMap((file: ListedFile) =>
      file.link !== undefined && isCovered(file) === covered ? [file.path] : [],
    );
  const [top] = entries;
  const links = [...(top?.linkStats ? [''] : []), ...linksWith(true)];
  const stored = links.length > 0 ? storedSources(run, ledger.store.blobs.json) : undefined;
  if (!stored) return [];
  const project = workingTree(run, plan);
  const edited = new Set<string>();
  const digests = new Map(listed.map((file) => [file.path, file.digest]));
  // The target of a link within a linked folder is compared by itself.
  const innerLinks = new Set(linksWith(false));
  for (const link of links) {
    const real = pathIdentity(joinUnnormalised(run.folder, posix.join(output, link)));
    const target = stored.files.has(real) ? real : relative(project, real);
    const frozen = stored.files.has(target)
      ? [target]
      : [...stored.files.keys()].filter((file) => contains(target, file));
    for (const file of frozen) {
      const path = [link, posix.relative(target, file)].filter(Boolean).join('/');
      if (digests.get(path) !== stored.files.get(file)?.digest && !isAtOrUnder(innerLinks, path))
        edited.add(file);
    }
  }
  return [...edited];
}
