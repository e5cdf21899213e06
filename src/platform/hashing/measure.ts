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
import { ArrayWriter } from '../json-pieces.js';
import { PackedList } from '../packed.js';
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

export interface HashedEntry extends Entry {
  /** Set for a file that still existed when it was read. */
  readonly digest?: string;
}

/** Its lists may be read more than once. A long one is unpacked each time. */
export interface Measured extends Omit<Evidence, 'path'> {
  /** For a folder: the entries whose JSON array its digest covers. */
  readonly listing?: Iterable<ListedFile>;
  readonly entries: Iterable<HashedEntry>;
  /** How many of the entries are files. */
  readonly files: number;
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

/** Adds up a folder's entries, which must come in the order of the walk. */
class Totals {
  bytes = 0;
  files = 0;
  private readonly writer = new ArrayWriter();
  private started: BulkHasher | undefined;

  /** A single file needs none. */
  private get hasher(): BulkHasher {
    return (this.started ??= new BulkHasher());
  }

  add(entry: HashedEntry): void {
    if (entry.kind === 'file') this.files++;
    if (entry.digest !== undefined) this.bytes += Number(entry.stats.size);
    const file = listingEntry(entry);
    const piece = file && this.writer.add(file);
    if (piece !== undefined) this.hasher.update(piece);
  }

  /** The digest of the listing. Nothing may be added afterwards. */
  finish(): string {
    return `blake3:${this.hasher.update(this.writer.end()).hex()}`;
  }
}

/** Walks `root`, and hashes each file that still exists by then. */
async function walkAndHash(
  root: string,
  options: MeasureOptions,
): Promise<{ entries: Iterable<HashedEntry>; totals: Totals }> {
  const { cache } = options;
  const entries = new PackedList<HashedEntry>();
  const pathOf = ({ path }: Entry): string => entryPath(root, path, options);
  const noted = (entry: Entry, reading: TimedDigest | undefined): string | undefined => {
    if (reading) cache?.remember(pathOf(entry), entry.stats, reading.digest, reading.readAt);
    return reading?.digest;
  };
  const large: Entry[] = [];
  let totals = new Totals();
  for (const entry of walk(root, options)) {
    let digest = entry.kind === 'file' ? cache?.get(pathOf(entry), entry.stats) : undefined;
    if (entry.kind === 'file' && digest === undefined) {
      if (entry.stats.size > LARGE_BYTES) large.push(entry);
      else digest = noted(entry, await readDigest({ path: pathOf(entry) }));
    }
    const hashed = Object.assign(entry, { digest });
    entries.push(hashed);
    totals.add(hashed);
    if (entries.length % ENTRIES_BETWEEN_YIELDS === 0) await yieldToLoop();
  }
  const readings = await readDigests(
    large.map((entry) => ({ path: pathOf(entry), notBefore: cache && settledAt(entry) })),
  );
  const digests = new Map(large.map((entry, index) => [entry.path, noted(entry, readings[index])]));
  cache?.save();
  if (large.length === 0) return { entries, totals };
  // The digests of large files came out of turn.
  const completed = {
    *[Symbol.iterator]() {
      for (const entry of entries) yield { ...entry, digest: entry.digest ?? digests.get(entry.path) };
    },
  };
  totals = new Totals();
  for (const entry of completed) totals.add(entry);
  return { entries: completed, totals };
}

/** Keys are in RFC 8785 order, so that a listing's plain JSON is canonical. */
function listingEntry({ path, kind, target: link, dangles, digest }: HashedEntry): ListedFile | undefined {
  if (link === undefined) return digest === undefined ? undefined : { digest, path };
  if (digest !== undefined) return { digest, link, path };
  if (kind === 'link' && !dangles) return { link, path };
  return { link, path, to: kind === 'folder' ? 'folder' : 'nothing' };
}

function* listed(entries: Iterable<HashedEntry>): Generator<ListedFile> {
  for (const entry of entries) {
    const file = listingEntry(entry);
    if (file) yield file;
  }
}

/** Hashes a file or folder, or returns undefined if it does not exist. */
export async function measure(root: string, options: MeasureOptions): Promise<Measured | undefined> {
  const unchecked: Skipped[] = [];
  const onSkip: WalkOptions['onSkip'] = (path, reason) => unchecked.push({ path, reason });
  const { entries, totals } = await walkAndHash(root, { ...options, onSkip });
  const { bytes, files } = totals;
  const [top] = entries;
  if (top?.kind !== 'folder') {
    if (top?.digest === undefined) return undefined;
    return { kind: 'file', digest: top.digest, bytes, files, entries, unchecked };
  }
  const listing = { [Symbol.iterator]: () => listed(entries) };
  return { kind: 'folder', digest: totals.finish(), bytes, files, listing, entries, unchecked };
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
export async function syncTargets(root: string, entries: Iterable<Entry>): Promise<void> {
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
