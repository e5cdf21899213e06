/** The digest of a file or folder as it is on disk now. */
import { setImmediate as yieldToLoop, setTimeout as sleep } from 'node:timers/promises';
import { errorCode } from '../events/errors.js';
import type { Evidence } from '../events/values.js';
import { SETTLED_AFTER_MS, type DigestCache } from './digest-cache.js';
import { BulkHasher, digestFile } from './hashing.js';
import { walk, type Entry, type WalkOptions } from './walk.js';

const ENTRIES_BETWEEN_YIELDS = 256;
/** Reading this much again costs more than waiting until its digest may be cached. */
const WORTH_WAITING_BYTES = 128n << 20n;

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

async function digestEntry(path: string, { stats }: Entry, cache?: DigestCache): Promise<string | undefined> {
  const cached = cache?.get(path, stats);
  if (cached !== undefined) return cached;
  if (cache && stats.size > WORTH_WAITING_BYTES) await sleep(SETTLED_AFTER_MS + 1);
  const readAt = Date.now();
  try {
    const digest = await digestFile(path);
    cache?.remember(path, stats, digest, readAt);
    return digest;
  } catch (error) {
    if (errorCode(error) === 'ENOENT') return undefined;
    throw error;
  }
}

/** Undefined when nothing is there. */
export async function measure(root: string, options: MeasureOptions): Promise<Measured | undefined> {
  const entries: Entry[] = [];
  const listed: ListedFile[] = [];
  let bytes = 0;
  for (const entry of walk(root, options)) {
    if (entries.push(entry) % ENTRIES_BETWEEN_YIELDS === 0) await yieldToLoop();
    if (entry.target !== undefined) listed.push({ link: entry.target, path: entry.path });
    if (entry.kind !== 'file') continue;
    const digest = await digestEntry(
      entry.path === '' ? root : `${root}/${entry.path}`,
      entry,
      options.cache,
    );
    if (digest === undefined) continue;
    listed.push({ digest, path: entry.path });
    bytes += Number(entry.stats.size);
  }
  options.cache?.save();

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
