/** The digest of a file or folder as it is on disk now. */
import { closeSync, fsync, openSync } from 'node:fs';
import { dirname } from 'node:path';
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import { promisify } from 'node:util';
import { errorCode } from '../../errors.js';
import type { Evidence } from '../../events/values.js';
import type { ListedFile } from '../../projections/run/listings.js';
import { onDisk, realPath } from '../files/names.js';
import { contains } from '../files/paths.js';
import { changedAt, entryPath, walk, type Entry, type SkipReason, type WalkOptions } from '../files/walk.js';
import { SETTLED_AFTER_MS, type DigestCache } from './digest-cache.js';
import { BulkHasher, readDigest, type TimedDigest } from './digest.js';
import { readDigests } from './workers.js';

const ENTRIES_BETWEEN_YIELDS = 256;
/** Reading this much costs more than starting a thread, or than waiting until its digest may be cached. */
const LARGE_BYTES = 128n << 20n;

/** What is there, and what the digest does not cover. The path is relative to the root. */
export interface Skipped {
  readonly path: string;
  /** `changed` is a junk file that is in the recorded listing, and is no longer as listed. */
  readonly reason: SkipReason | 'changed';
}

export interface Measured extends Omit<Evidence, 'path'> {
  /** For a folder: the JSON of its ListedFile array, which is what its digest covers. */
  readonly listing?: string;
  readonly entries: readonly Entry[];
  readonly unchecked: readonly Skipped[];
}

/** What spares a measurement from reading a file. */
export type Digests = Pick<DigestCache, 'get' | 'remember' | 'save'>;

export interface MeasureOptions extends WalkOptions {
  readonly cache?: Digests;
}

/** When a file's digest may first be cached. A ctime from the future is not waited for. */
function settledAt({ stats }: Entry): number {
  return Math.min(changedAt(stats), Date.now()) + SETTLED_AFTER_MS + 1;
}

/** Walks `root`, and hashes each file that still exists by then. */
async function walkAndHash(
  root: string,
  options: MeasureOptions,
): Promise<{ entries: Entry[]; digests: (string | undefined)[] }> {
  const { cache } = options;
  const entries: Entry[] = [];
  const digests: (string | undefined)[] = [];
  const pathOf = ({ path }: Entry): string => entryPath(root, path, options);
  const noted = (entry: Entry, reading: TimedDigest | undefined): string | undefined => {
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

/** Keys are in RFC 8785 order, so that a listing's plain JSON is canonical. */
function listingEntry({ path, kind, target: link, dangles }: Entry, digest?: string): ListedFile | undefined {
  if (link === undefined) return digest === undefined ? undefined : { digest, path };
  if (digest !== undefined) return { digest, link, path };
  if (kind === 'link' && !dangles) return { link, path };
  return { link, path, to: kind === 'folder' ? 'folder' : 'nothing' };
}

/** Hashes a file or folder, or returns undefined if it does not exist. */
export async function measure(root: string, options: MeasureOptions): Promise<Measured | undefined> {
  const unchecked: Skipped[] = [];
  const onSkip: WalkOptions['onSkip'] = (path, reason) => unchecked.push({ path, reason });
  const { entries, digests } = await walkAndHash(root, { ...options, onSkip });
  const bytes = entries.reduce((sum, { stats }, index) => sum + (digests[index] ? Number(stats.size) : 0), 0);
  if (entries[0]?.kind !== 'folder') {
    const [digest] = digests;
    return digest === undefined ? undefined : { kind: 'file', digest, bytes, entries, unchecked };
  }
  const listing = JSON.stringify(
    entries.flatMap((entry, index) => listingEntry(entry, digests[index]) ?? []),
  );
  const digest = `blake3:${new BulkHasher().update(listing).hex()}`;
  return { kind: 'folder', digest, bytes, listing, entries, unchecked };
}

async function sync(path: string): Promise<void> {
  let fd: number | undefined;
  try {
    fd = openSync(onDisk(path), 'r');
    await promisify(fsync)(fd);
  } catch (error) {
    // A read-only file system, or a folder that we may only pass through, holds nothing that a stage wrote.
    if (!['EINVAL', 'EROFS', 'EACCES'].includes(errorCode(error) ?? '')) throw error;
  } finally {
    if (fd !== undefined) closeSync(fd);
  }
}

/** Makes durable what an output's covered links lead to. The guard syncs only the output itself. */
export async function syncTargets(root: string, entries: readonly Entry[]): Promise<void> {
  const parents = new Set<string>();
  let link: string | undefined;
  for (const { path, kind, target } of entries) {
    if (kind === 'link') continue;
    if (target !== undefined) parents.add(dirname(realPath(`${root}/${path}`)));
    if (link === undefined || !contains(link, path)) link = target === undefined ? undefined : path;
    if (link !== undefined) await sync(`${root}/${path}`);
  }
  for (const parent of parents) await sync(parent);
}
