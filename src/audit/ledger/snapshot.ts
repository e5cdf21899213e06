/** Compares the snapshot and its archive with a replay. */
import { createHash } from 'node:crypto';
import type { ArchiveMark } from '../../ledger/archive/archive.js';
import { entriesOf } from '../../ledger/archive/entries.js';
import { PageTree } from '../../ledger/archive/page-tree.js';
import type { Replayed } from '../../ledger/replay.js';
import {
  encodeSnapshot,
  isSignedSnapshot,
  type Snapshot,
  type StoredSnapshot,
} from '../../ledger/snapshots.js';
import type { EventStore } from '../../ledger/store.js';
import { keyAt } from '../../projections/run/keys.js';
import type { BlobLookup } from '../../projections/run/rules.js';
import type { RunState } from '../../projections/run/state.js';
import { isAtRest } from '../../projections/table/indexes.js';
import { partPrefix, PARTS } from '../../projections/table/keys.js';
import { DamagedArchive, type Entry } from '../../projections/table/run-table.js';

export interface ReadSnapshot extends StoredSnapshot {
  /** Undefined if it is damaged. */
  readonly archive: { readonly mark: ArchiveMark; readonly digest: string } | undefined;
}

const PART_PREFIXES = PARTS.map(partPrefix);

/** Which of `PARTS` a key is of, or -1 for the key of an index. */
function partOf(key: string): number {
  return PART_PREFIXES.findIndex((prefix) => key.startsWith(prefix));
}

/** The entries of each part, and those of the indexes, must be in order among themselves. */
function digestOfEntries(entries: Iterable<Entry>): string {
  const hashes = [...PARTS, 'indexes'].map(() => createHash('sha256'));
  for (const [key, value] of entries) hashes.at(partOf(key))?.update(`${key}\t${value}\n`);
  return hashes.map((hash) => hash.digest('hex')).join();
}

function* expectedEntries(runs: Iterable<RunState>, blob: BlobLookup): Generator<Entry, void> {
  const indexKeys: string[] = [];
  for (const run of runs) {
    for (const entry of new Map(isAtRest(run) ? entriesOf(run, blob) : [])) {
      if (partOf(entry[0]) < 0) indexKeys.push(entry[0]);
      else yield entry;
    }
  }
  for (const key of indexKeys.sort()) yield [key, ''];
}

function readArchive(store: EventStore, { state }: StoredSnapshot): ReadSnapshot['archive'] {
  try {
    const mark = (JSON.parse(state) as Snapshot).archive;
    const tree = new PageTree(mark.root, (row) => store.archivePage(row));
    return { mark, digest: digestOfEntries(tree.checkedEntries()) };
  } catch (error) {
    if ([DamagedArchive, SyntaxError, TypeError, RangeError].some((kind) => error instanceof kind))
      return undefined;
    throw error;
  }
}

/** Reads the whole archive at once, since a daemon may delete its pages while a long replay goes on. */
export function readSnapshot(store: EventStore): ReadSnapshot | undefined {
  if (!store.snapshot()) return undefined;
  return store.atOneInstant(() => {
    const snapshot = store.snapshot();
    return snapshot && { ...snapshot, archive: readArchive(store, snapshot) };
  });
}

/** Whether the snapshot is signed, and has just what the replay gives. */
export function agreesWithReplay(snapshot: ReadSnapshot, replayed: Replayed, blob: BlobLookup): boolean {
  const { archive } = snapshot;
  if (!archive || !isSignedSnapshot(snapshot, replayed.head, keyAt(replayed.state))) return false;
  if (snapshot.state !== encodeSnapshot(replayed, archive.mark)) return false;
  return archive.digest === digestOfEntries(expectedEntries(replayed.state.runs.values(), blob));
}
