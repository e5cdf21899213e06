/** Compares the snapshot and its archive with a replay. */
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
import { isAtRest } from '../../projections/table/indexes.js';
import { DamagedArchive } from '../../projections/table/run-table.js';

export interface ReadSnapshot extends StoredSnapshot {
  /** Undefined if it is damaged. */
  readonly archive: { readonly mark: ArchiveMark; readonly entries: Map<string, string> } | undefined;
}

function readArchive(store: EventStore, { state }: StoredSnapshot): ReadSnapshot['archive'] {
  try {
    const mark = (JSON.parse(state) as Snapshot).archive;
    return { mark, entries: new PageTree(mark.root, (row) => store.archivePage(row)).checkedEntries() };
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

/** Whether the snapshot is signed, and has just what the replay gives. This empties the snapshot's entries. */
export function agreesWithReplay(snapshot: ReadSnapshot, replayed: Replayed, blob: BlobLookup): boolean {
  const { archive } = snapshot;
  if (!archive || !isSignedSnapshot(snapshot, replayed.head, keyAt(replayed.state))) return false;
  if (snapshot.state !== encodeSnapshot(replayed, archive.mark)) return false;
  for (const run of replayed.state.runs.values()) {
    for (const [key, value] of new Map(isAtRest(run) ? entriesOf(run, blob) : [])) {
      if (archive.entries.get(key) !== value) return false;
      archive.entries.delete(key);
    }
  }
  return archive.entries.size === 0;
}
