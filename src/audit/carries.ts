/** A successor must start from all that its carry's note says was spent, and under that budget. */
import type { EventData } from '../events/vocabulary.js';
import type { BlobSource } from '../ledger/blobs.js';
import { isWithin } from '../projections/run/lifecycle.js';
import { demand } from '../projections/run/rules.js';
import type { LedgerState } from '../projections/run/state.js';
import { noteProblem } from '../proofs/signed-note.js';
import { ANCHOR, CARRY } from '../proofs/statements.js';

type Carry = NonNullable<EventData<'run.created'>['carry']>;

/** Anyone can sign a note for another ledger. One for this ledger can be held to what happened here. */
function checkOwnCarry(carry: Carry, signer: string, state: LedgerState): void {
  const predecessor = state.runs.get(carry.run);
  if (!predecessor && carry.ledger !== state.identity?.ledger) return;
  demand(
    state.keys.some(({ key }) => key === signer),
    "its carry is not signed by this ledger's key",
  );
  if (!predecessor) return;
  demand(predecessor.closed?.as === 'carried', 'its carry comes from a run that was not closed for it');
  demand(carry.spent_ms >= predecessor.budget.spentMs, 'spend fell across its carry');
}

/** The note is a carry, or after a recovery the lost ledger's anchor. */
export function checkCarry(
  { carry, budget }: EventData<'run.created'>,
  state: LedgerState,
  blobs: BlobSource,
): void {
  if (!carry) return;
  const note = blobs.text(carry.note);
  const problem = noteProblem(() => {
    const signed = note.startsWith('tritium anchor ') ? ANCHOR.open(note) : CARRY.open(note);
    const marks = ('runs' in signed ? signed.runs : [signed]).find(({ run }) => run === carry.run);
    demand(marks && carry.id === carry.run && carry.ledger === signed.ledger, 'its carry is of another run');
    const charged = 'runs' in signed ? state.superseded.get(carry.run)?.marks : marks;
    demand(charged, 'its carry comes from an anchor that no recovery superseded');
    demand(carry.spent_ms >= Math.max(marks.spent_ms, charged.spent_ms), 'spend fell across its carry');
    const { limit_ms, deadline } = marks.budget;
    demand(
      isWithin(budget.limit_ms, limit_ms) && isWithin(budget.deadline, deadline),
      "it was given more than its carry's budget",
    );
    checkOwnCarry(carry, signed.public_key, state);
  });
  demand(problem === undefined, `its carry is not genuine: ${String(problem)}`);
}
