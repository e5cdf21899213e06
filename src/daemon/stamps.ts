/** Shows that an input was written while a stage ran, even if its contents were put back. */
import { posix } from 'node:path';
import { stampOf, type Entry } from '../platform/walk.js';

/** A file's stamp, or a folder's inode, mtime, ctime and whether it holds anything ignored. */
type Stamp = string | readonly [string, string, string, boolean];
export type Stamps = readonly (readonly [path: string, stamp: Stamp])[];

export function stampsOf(input: string, entries: readonly Entry[]): Stamps {
  return entries.map(({ path, kind, stats, linkStats, hasIgnored = false }) => {
    const link = linkStats ? `${stampOf(linkStats)}>` : '';
    const stamp: Stamp =
      kind === 'folder'
        ? [link + String(stats.ino), String(stats.mtimeNs), String(stats.ctimeNs), hasIgnored]
        : link + stampOf(stats);
    return [posix.join(input, path), stamp];
  });
}

function differs(before: Stamp | undefined, after: Stamp, anyIgnored: boolean): boolean {
  if (typeof before !== 'object' || typeof after !== 'object') return before !== after;
  if (before[0] !== after[0]) return true;
  // Renaming a folder moves its ctime alone. Adding or removing an entry moves its mtime too.
  if (before[1] === after[1]) return before[2] !== after[2];
  return !(anyIgnored || before[3] || after[3]);
}

/** With `anyIgnored`, a file that came and went may have been one that the plan ignores. */
export function firstDisturbed(before: Stamps, after: Stamps, anyIgnored: boolean): string | undefined {
  const earlier = new Map(before);
  const disturbed = after.filter(([path, stamp]) => differs(earlier.get(path), stamp, anyIgnored));
  // A file that was replaced disturbs its folder too, and the file is the better name.
  return (disturbed.find(([, stamp]) => typeof stamp === 'string') ?? disturbed[0])?.[0];
}
