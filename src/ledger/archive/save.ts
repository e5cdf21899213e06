/** Saves a snapshot, and with it moves the runs at rest from memory into the archive. */
import { TritiumError } from '../../errors.js';
import type { BlobLookup } from '../../projections/run/rules.js';
import type { RunState } from '../../projections/run/state.js';
import { isAtRest } from '../../projections/table/indexes.js';
import { indexKeys, partKey, PARTS } from '../../projections/table/keys.js';
import type { Signer } from '../../proofs/signed-note.js';
import type { Connection } from '../database.js';
import { archiveOf, openArchive, type Replayed } from '../replay.js';
import { decodeState, encodeSnapshot, SNAPSHOT_VERSION, snapshotStatement } from '../snapshots.js';
import type { EventStore } from '../store.js';
import { EMPTY_ARCHIVE, type ArchiveMark, type StoredArchive } from './archive.js';
import { entriesOf } from './entries.js';
import type { Change, PageTree } from './page-tree.js';

/** For how many changes of the archive a replaced page stays. A reader that is further behind replays the ledger. */
const KEPT_CHANGES = 16;

interface Writer extends Replayed {
  readonly store: EventStore;
  readonly signer: Signer;
}

/** Turns a run's archived entries, if it has any, into those that it should have now. */
function changesFor(run: RunState, tree: PageTree, blob: BlobLookup): Change[] {
  const stored = tree.get(partKey('state', run.createdSeq));
  const indexed = stored === undefined ? [] : indexKeys(decodeState(stored) as RunState);
  const parts = stored === undefined ? [] : PARTS.map((part) => partKey(part, run.createdSeq));
  const changes = new Map<string, string | undefined>([...indexed, ...parts].map((key) => [key, undefined]));
  for (const [key, value] of isAtRest(run) ? entriesOf(run, blob) : []) changes.set(key, value);
  for (const key of indexed) if (changes.get(key) === '') changes.delete(key);
  return [...changes];
}

function writeArchive(
  db: Connection,
  { tree, mark }: StoredArchive,
  changes: readonly Change[],
): ArchiveMark {
  if (changes.length === 0) return mark;
  const insert = db.prepare('INSERT INTO archive (page) VALUES (?)');
  const replaced: number[] = [];
  const root = tree.changed(changes, {
    write: (text) => Number(insert.run(text).lastInsertRowid),
    retire: (row) => replaced.push(row),
  });
  const retired = [...mark.retired, replaced];
  const expired = retired.splice(0, retired.length - KEPT_CHANGES).flat();
  db.prepare('DELETE FROM archive WHERE id IN (SELECT value FROM json_each(?))').run(JSON.stringify(expired));
  return { root, retired };
}

function save(db: Connection, writer: Writer): number {
  const { state, head, store, signer } = writer;
  const earlier = archiveOf(state);
  const archive = earlier ?? openArchive(store, EMPTY_ARCHIVE, head);
  const changes = state.runs.heldRuns().flatMap((run) => changesFor(run, archive.tree, store.blobs.json));
  const { mark, size } = db.transaction(() => {
    if (!earlier) db.exec('DELETE FROM archive');
    const mark = writeArchive(db, archive, changes);
    const text = encodeSnapshot(writer, mark);
    db.exec('DELETE FROM snapshots');
    db.prepare('INSERT INTO snapshots VALUES (?, ?, ?, ?)').run(
      head.seq,
      SNAPSHOT_VERSION,
      text,
      signer.sign(snapshotStatement(head, text)),
    );
    return { mark, size: text.length };
  })();
  archive.advance(mark, head);
  state.runs.release(archive);
  return size;
}

/**
 * Returns the snapshot's size. An archive that turns out to be damaged is written anew. If a plan or an event that this
 * needs was altered, it saves nothing and returns undefined, since other runs can go on, and `verify` reports it.
 */
export function writeSnapshot(db: Connection, writer: Writer): number | undefined {
  try {
    try {
      return save(db, writer);
    } catch (error) {
      writer.state.runs.recoverFrom(error);
      return save(db, writer);
    }
  } catch (error) {
    if (error instanceof TritiumError && error.kind === 'altered') return undefined;
    throw error;
  }
}
