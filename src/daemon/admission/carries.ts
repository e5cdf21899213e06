/** A successor starts from its predecessor's spend, under its limit and its deadline. */
import { TritiumError } from '../../errors.js';
import type { Budget } from '../../events/values.js';
import type { EventData } from '../../events/vocabulary.js';
import type { Ledger } from '../../ledger/ledger.js';
import { keyAt } from '../../projections/run/keys.js';
import { NoteError } from '../../proofs/signed-note.js';
import { CARRY } from '../../proofs/statements.js';

export interface Inheritance {
  readonly carry: NonNullable<EventData<'run.created'>['carry']>;
  readonly budget: Budget;
}

/** A run is closed only once, so its id names its carry, however the note was copied or signed again. */
export function openCarry(ledger: Ledger, given: { note: string; key?: string }): Inheritance {
  const note = given.note.replaceAll('\r\n', '\n');
  try {
    const body = CARRY.open(note);
    const ours = body.ledger === ledger.signer.name || ledger.state.runs.has(body.run);
    // The key of its closing event signed it, or a later one did when it was asked for again.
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

export function supersededRun(ledger: Ledger, run: string): Inheritance | undefined {
  const found = ledger.state.superseded.get(run);
  if (!found) return undefined;
  const { anchor: note, marks } = found;
  return {
    carry: { id: run, ledger: found.ledger, run, spent_ms: marks.spent_ms, note },
    budget: marks.budget,
  };
}

export function refuseUsedCarry(ledger: Ledger, { carry }: Inheritance): void {
  const taker = ledger.state.carries.get(carry.id);
  if (taker === undefined) return;
  throw new TritiumError(
    'held',
    `the carry of run ${carry.run} was already accepted by run ${taker}; resume that run, or pass its budget on with \`tritium carry ${taker}\``,
  );
}
