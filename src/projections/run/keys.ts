/** Which key may sign which part of the ledger. A key signs from the event that names it until the next one's. */
import type { LedgerEvent } from '../../events/vocabulary.js';
import type { Head } from '../../proofs/chain.js';
import { noteProblem, openNote, parseVerifier } from '../../proofs/signed-note.js';
import { assertLegal } from './rules.js';
import type { LedgerState } from './state.js';

/** The text that the old key signs to hand over to its successor at the next event. */
export function endorsementText({ seq, hash }: Head, successor: string): string {
  return `tritium key v1\n${seq} ${hash}\n${successor}\n`;
}

/** The one key that may sign a head or anchor that ends at this event. */
export function keyAt({ keys }: Pick<LedgerState, 'keys'>, seq = Infinity): string | undefined {
  return keys.findLast(({ from }) => from <= seq)?.key;
}

export function adoptKey(state: LedgerState, event: LedgerEvent<'ledger.created' | 'key.rotated'>): void {
  const key = event.data.public_key;
  const problem = noteProblem(() => {
    assertLegal(parseVerifier(key).name === state.identity?.ledger, 'its key is not named after the ledger');
    assertLegal(!state.keys.some((earlier) => earlier.key === key), 'a retired key came back');
    if (event.type === 'ledger.created') return;
    const handover = endorsementText({ seq: event.seq - 1, hash: event.prev }, key);
    assertLegal(
      openNote(event.data.endorsement, keyAt(state) ?? '') === handover,
      'the old key endorsed another',
    );
  });
  assertLegal(problem === undefined, `its key is not endorsed: ${String(problem)}`);
  state.keys.push({ key, from: event.seq });
}

export function isKeyEvent({ type }: LedgerEvent): boolean {
  return type === 'ledger.created' || type === 'key.rotated';
}
