/** The folded state, stored so that a start need not replay every event. It is signed, so it cannot be forged. */
import type { LedgerState } from '../projections/state.js';
import { digestOf, type Head } from '../proofs/chain.js';
import { NoteError, openNote } from '../proofs/signed-note.js';

/** Raise this when the state's shape or the fold changes. Older snapshots are then passed over. */
export const SNAPSHOT_VERSION = 1;

export interface StoredSnapshot {
  readonly seq: number;
  readonly state: string;
  readonly note: string;
}

export function encodeState(state: LedgerState): string {
  return JSON.stringify(state, (_key, value: unknown) => {
    if (value instanceof Map) return { $map: [...value] };
    return value instanceof Set ? { $set: [...value] } : value;
  });
}

export function decodeState(text: string): LedgerState {
  return JSON.parse(text, (_key, value: { $map?: [unknown, unknown][]; $set?: unknown[] } | null) => {
    if (value?.$map) return new Map(value.$map);
    return value?.$set ? new Set(value.$set) : value;
  }) as LedgerState;
}

/** The text that the ledger's key signs. */
export function snapshotStatement(head: Head, state: string): string {
  return `tritium snapshot v${SNAPSHOT_VERSION}\n${head.seq} ${head.hash} ${digestOf(state)}\n`;
}

export function isGenuine({ state, note }: StoredSnapshot, head: Head, publicKey: string): boolean {
  try {
    return openNote(note, publicKey) === snapshotStatement(head, state);
  } catch (error) {
    if (error instanceof NoteError) return false;
    throw error;
  }
}
