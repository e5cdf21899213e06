/** Each commit carries its own signature, so no event of an honest ledger is ever unsigned. */
import { failureWithRemedy, type TritiumError } from '../errors.js';
import { keyAt } from '../projections/run/keys.js';
import type { Head } from '../proofs/chain.js';
import { noteProblem, openNote } from '../proofs/signed-note.js';
import type { Replayed } from './replay.js';

/** The newest event's seq and the stored note, read at one instant. */
export interface Tip {
  readonly seq: number;
  readonly note: string | null;
}

export function commitStatement({ seq, hash }: Head): string {
  return `tritium commit v1\n${seq} ${hash}\n`;
}

/** Says how the replayed head differs from the last signed commit, if it does. The first `anchored` events count as signed. */
export function unsignedTip({ note }: Tip, { state, head }: Replayed, anchored = 0): string | undefined {
  if (head.seq === 0 || (note === null && head.seq === anchored)) return undefined;
  let signed = '';
  const problem = noteProblem(() => (signed = openNote(note ?? '', keyAt(state) ?? '')));
  if (signed === commitStatement(head)) return undefined;
  if (problem !== undefined) return `its last commit is not signed (${problem})`;
  const seq = Number(/^\d+/m.exec(signed)?.[0]);
  if (seq > head.seq) return `it ends at event ${head.seq}, but event ${seq} was signed`;
  return seq < head.seq
    ? `the events after ${seq} were added without its key`
    : `its event ${seq} is not the one that was signed`;
}

export function unsignedLedger(path: string, cause: string): TritiumError {
  return failureWithRemedy(
    'altered',
    `${path} was altered: ${cause}`,
    'restore its newest backup, or run `tritium recover --reason TEXT`',
  );
}
