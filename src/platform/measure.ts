/** The digest of a file or folder as it is on disk now. */
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import type { Evidence } from '../events/values.js';
import { SETTLED_AFTER_MS, type DigestCache } from './digest-cache.js';
import { readDigests } from './hashing-threads.js';
import { BulkHasher, readDigest, type Reading } from './hashing.js';
import { changedAt, walk, type Entry, type WalkOptions } from './walk.js';

const ENTRIES_BETWEEN_YIELDS = 256;
/** Reading this much costs more than starting a thread, or than waiting until its digest may be cached. */
const LARGE_BYTES = 128n << 20n;

/** Keys are in RFC 8785 order, so that a listing's plain JSON is canonical. */
export type ListedFile = { digest: string; path: string } | { link: string; path: string };

export interface Measured extends Omit<Evidence, 'path'> {
  /** For a folder: the JSON of its ListedFile array, which is what its digest covers. */
  readonly listing?: string;
  readonly entries: readonly Entry[];
}

export interface MeasureOptions extends WalkOptions {
  readonly cache?: DigestCache;
}

/** When a file's digest may first be cached. A ctime from the future is not waited for. */
function settledAt({ stats }: Entry): number {
  return Math.min(changedAt(stats), Date.now()) + SETTLED_AFTER_MS + 1;
}

/** All that is there, and the digest of each file that did not vanish first. */
async function survey(
  root: string,
  options: MeasureOptions,
): Promise<{ entries: Entry[]; digests: (string | undefined)[] }> {
  const { cache } = options;
  const entries: Entry[] = [];
  const digests: (string | undefined)[] = [];
  const pathOf = ({ path }: Entry): string => (path === '' ? root : `${root}/${path}`);
  const noted = (entry: Entry, reading: Reading | undefined): string | undefined => {
    if (reading) cache?.remember(pathOf(entry), entry.stats, reading.digest, reading.readAt);
    return reading?.digest;
  };
  const large: { entry: Entry; index: number }[] = [];
  for (const entry of walk(root, options)) {
    const index = entries.push(entry) - 1;
    if (entries.length % ENTRIES_BETWEEN_YIELDS === 0) await yieldToLoop();
    digests[index] = entry.kind === 'file' ? cache?.get(pathOf(entry), entry.stats) : undefined;
    if (entry.kind !== 'file' || digests[index] !== undefined) continue;
    if (entry.stats.size > LARGE_BYTES) large.push({ entry, index });
    else digests[index] = noted(entry, await readDigest({ path: pathOf(entry) }));
  }
  const readings = await readDigests(
    large.map(({ entry }) => ({ path: pathOf(entry), notBefore: cache && settledAt(entry) })),
  );
  large.forEach(({ entry, index }, order) => (digests[index] = noted(entry, readings[order])));
  cache?.save();
  return { entries, digests };
}

/** Undefined when nothing is there. */
export async function measure(root: string, options: MeasureOptions): Promise<Measured | undefined> {
  const { entries, digests } = await survey(root, options);
  const listed: ListedFile[] = [];
  let bytes = 0;
  for (const [index, { path, target, stats }] of entries.entries()) {
    const digest = digests[index];
    if (target !== undefined) listed.push({ link: target, path });
    if (digest === undefined) continue;
    listed.push({ digest, path });
    bytes += Number(stats.size);
  }

  if (entries[0]?.kind === 'folder') {
    const listing = JSON.stringify(listed);
    return {
      kind: 'folder',
      digest: `blake3:${new BulkHasher().update(listing).hex()}`,
      bytes,
      listing,
      entries,
    };
  }
  const [file] = listed;
  return file && 'digest' in file ? { kind: 'file', digest: file.digest, bytes, entries } : undefined;
}
