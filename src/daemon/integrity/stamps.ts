/** Shows from `stat` that a file was written while a stage ran, even if its contents were put back. */
import { stampOf, type Entry } from '../../platform/files/walk.js';
import { jsonItems } from '../../platform/json-pieces.js';

/** A file's stamp, or a folder's inode, mtime, ctime and whether it holds anything ignored. */
type Stamp = string | readonly [string, string, string, boolean];

/** Stored stamps may lack the number of hard links. */
export type Stamped = readonly [path: string, stamp: Stamp, links?: number];

export function stamped(path: string, { kind, stats, linkStats, hasIgnored = false }: Entry): Stamped {
  const link = linkStats ? `${stampOf(linkStats)}>` : '';
  if (kind !== 'folder') return [path, link + stampOf(stats), Number(stats.nlink)];
  return [path, [link + String(stats.ino), String(stats.mtimeNs), String(stats.ctimeNs), hasIgnored]];
}

/** Reads a blob of stamps a part at a time. */
export function parseStamps(chunks: Iterable<Buffer>): Iterable<Stamped> {
  const lastStamp = (bytes: Buffer): number => {
    let at = bytes.lastIndexOf('],["', -5);
    // A path that ends in `],[` looks the same, but a comma follows it.
    while (at > 0 && bytes.toString('latin1', at + 4, at + 5) === ',') at = bytes.lastIndexOf('],["', at - 1);
    return at > 0 ? at + 1 : -1;
  };
  return jsonItems(chunks, lastStamp) as Iterable<Stamped>;
}

export function isSameStamp([, before]: Stamped, [, after]: Stamped): boolean {
  if (typeof before === 'string' || typeof after === 'string') return before === after;
  return before[0] === after[0] && before[1] === after[1] && before[2] === after[2];
}

/** What else is known about the time between two stamps. */
export interface Interval {
  /** The kernel reported activity at this path, and none of it was a write that counts. */
  readonly onlyHarmless: boolean;
  /** A file that came and went in this folder does not count, or may be one that the plan ignores. */
  readonly allowsTemporaryFiles: boolean;
}

/** A stamp is `INODE:SIZE:MTIME:CTIME`, after `LINK'S STAMP>` where a link was followed. */
function withoutTimes(stamp: string): string {
  return stamp.replace(/(\d+:\d+):-?\d+:-?\d+/g, '$1');
}

/** Whether the contents stayed the same throughout, although the two stamps differ. */
export function isHarmless(
  [, before, linksBefore]: Stamped,
  [, after, links]: Stamped,
  known: Interval,
): boolean {
  if (typeof before === 'string' && typeof after === 'string') {
    if (known.onlyHarmless) return withoutTimes(before) === withoutTimes(after);
    // Making or removing a hard link moves the ctime alone.
    const withoutCtime = (stamp: string): string => stamp.slice(0, stamp.lastIndexOf(':'));
    return (linksBefore ?? links) !== links && withoutCtime(before) === withoutCtime(after);
  }
  if (typeof before === 'string' || typeof after === 'string' || before[0] !== after[0]) return false;
  if (known.onlyHarmless) return true;
  // Renaming a folder moves its ctime alone. Adding or removing an entry moves its mtime too.
  return before[1] !== after[1] && (known.allowsTemporaryFiles || before[3] || after[3]);
}
