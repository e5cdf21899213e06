/** The folded state and tree, stored so that a start need not replay every event. It is signed, so it cannot be forged. */
import type { LedgerState, RunState } from '../projections/run/state.js';
import { digestOf, type Head } from '../proofs/chain.js';
import { NoteError, openNote } from '../proofs/signed-note.js';
import type { EncodedTree, TiledTree } from '../proofs/tiled-tree.js';
import type { ArchiveMark } from './archive/archive.js';

/** Raise this when the state's shape, the fold, or what the archive holds of a run changes. Older snapshots are then ignored. */
export const SNAPSHOT_VERSION = 14;

const MAX_EVENTS_BEHIND = 5000;
const MAX_EVENTS_BEHIND_WHEN_QUIET = 200;
/** A commit of this many events means that stages are reporting as fast as they can. */
const BUSY_COMMIT = 500;
/** Saving this much of a snapshot costs about as much as appending an event. */
const BYTES_PER_EVENT = 1000;

/** The newest snapshot's event, which is 0 if there is none, and its size. */
export interface SnapshotMark {
  readonly seq: number;
  readonly size: number;
}

/** Whether to save a snapshot, which spares readers a replay. A short ledger has none, so it is checked in full. */
export function isSnapshotDue(last: SnapshotMark, seq: number, committed: number): boolean {
  const isQuiet = last.seq > 0 && committed < BUSY_COMMIT;
  const affordable = ((isQuiet ? 1 : 100) * last.size) / BYTES_PER_EVENT;
  return seq - last.seq >= Math.max(isQuiet ? MAX_EVENTS_BEHIND_WHEN_QUIET : MAX_EVENTS_BEHIND, affordable);
}

export interface StoredSnapshot {
  readonly seq: number;
  readonly state: string;
  readonly note: string;
}

export interface Folded {
  readonly state: LedgerState;
  readonly tree: TiledTree;
}

/** A snapshot's contents. It has only the active runs, and the others are in the archive. */
export interface Snapshot {
  readonly state: Omit<LedgerState, 'runs'>;
  readonly active: readonly RunState[];
  readonly runCount: number;
  readonly archive: ArchiveMark;
  readonly tree: EncodedTree;
}

export function encodeSnapshot({ state: { runs, ...state }, tree }: Folded, archive: ArchiveMark): string {
  const snapshot: Snapshot = {
    state,
    active: runs.active(),
    runCount: runs.size,
    archive,
    tree: tree.encode(),
  };
  return encodeState(snapshot);
}

/** JSON, with maps and sets. */
export function encodeState(state: object): string {
  return JSON.stringify(state, (_key, value: unknown) => {
    if (value instanceof Map) return { $map: [...value] };
    return value instanceof Set ? { $set: [...value] } : value;
  });
}

/** Restores the maps and sets of a parsed snapshot, in place. A reviver would make `JSON.parse` several times slower. */
function revive(parsed: unknown): unknown {
  if (typeof parsed !== 'object' || parsed === null) return parsed;
  const object = parsed as Record<string, unknown> & { $map?: [unknown, unknown][]; $set?: unknown[] };
  if (Array.isArray(parsed)) parsed.forEach((item, index) => (parsed[index] = revive(item)));
  else for (const key of Object.keys(object)) object[key] = revive(object[key]);
  if (object.$map) return new Map(object.$map);
  return object.$set ? new Set(object.$set) : object;
}

export function decodeState(text: string): unknown {
  return revive(JSON.parse(text));
}

/** The text that the ledger's key signs. */
export function snapshotStatement(head: Head, state: string): string {
  return `tritium snapshot v${SNAPSHOT_VERSION}\n${head.seq} ${head.hash} ${digestOf(state)}\n`;
}

export function isSignedSnapshot({ state, note }: StoredSnapshot, head: Head, publicKey = ''): boolean {
  try {
    return openNote(note, publicKey) === snapshotStatement(head, state);
  } catch (error) {
    if (error instanceof NoteError) return false;
    throw error;
  }
}
