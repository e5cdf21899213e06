/** Checks the signed note through which a successor inherits a run's spend, limit and deadline. */
import { TritiumError } from '../../errors.js';
import type { Ledger } from '../../ledger/ledger.js';
import { keyAt } from '../../projections/run/keys.js';
import { NoteError } from '../../proofs/signed-note.js';
import { CARRY } from '../../proofs/statements.js';
import type { Inheritance } from '../../scheduler/requests/submit.js';

/**
 * Verifies a carry, and stores its note as a blob. A run is closed only once, so the run's id identifies the carry,
 * however the note was copied or signed again.
 */
export function openCarry(ledger: Ledger, given: { note: string; key?: string }): Inheritance {
  const note = given.note.replaceAll('\r\n', '\n');
  try {
    const body = CARRY.open(note);
    const ours = body.ledger === ledger.signer.name || ledger.state.runs.has(body.run);
    // The note is signed by the key of the closing event, or by a later key if the carry was requested again.
    const ownKey = ledger.state.keys.find(
      ({ key, from }) => key === body.public_key && key === keyAt(ledger.state, Math.max(from, body.seq)),
    )?.key;
    const trusted = ours ? (ownKey ?? ledger.signer.verifierKey) : (given.key?.trim() ?? body.public_key);
    if (body.public_key !== trusted)
      throw new NoteError(`it was signed by ${body.public_key}, not by ${trusted}`);
    if (ours && ledger.store.hashAt(body.seq) !== body.hash)
      throw new NoteError('this ledger has no such event');
    const carry = {
      id: body.run,
      ledger: body.ledger,
      run: body.run,
      spent_ms: body.spent_ms,
      note: ledger.store.blobs.put(note),
    };
    return { carry, budget: body.budget };
  } catch (error) {
    if (!(error instanceof NoteError)) throw error;
    throw new TritiumError(
      'altered',
      `the budget carry was refused: ${error.message}; get it again with \`tritium carry RUN\``,
    );
  }
}

export function refuseUsedCarry(ledger: Ledger, { carry }: Inheritance): void {
  const taker = ledger.state.carries.get(carry.id);
  if (taker === undefined) return;
  throw new TritiumError(
    'held',
    `the carry of run ${carry.run} was already accepted by run ${taker}; resume that run, or pass its budget on with \`tritium carry ${taker}\``,
  );
}
