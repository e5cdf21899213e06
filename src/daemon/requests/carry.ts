import { TritiumError } from '../../errors.js';
import { ownsItsFiles } from '../../projections/run/state.js';
import { CARRY } from '../../proofs/statements.js';
import type { Request, Results } from '../../protocol/requests.js';
import { checkFolderAnchor } from '../admission/identify.js';
import { forRun } from '../context.js';
import { refuseDoubt } from '../integrity/doubtful-work.js';
import { runById, type Scope } from './scope.js';

/** Closes a run and signs what it spent. Asking again gives the same note. */
export function carry(scope: Scope, request: Request<'carry'>): Promise<Results['carry']> {
  const { ledger, runners } = scope;
  const run = runById(scope, request.run);
  return runners.inTurn(run.folder, async () => {
    if (ownsItsFiles(run)) {
      checkFolderAnchor(ledger, run);
      await runners.demandStopped(run, 'carrying its budget on');
      // A successor goes on from whatever it finds under `keep`.
      refuseDoubt(forRun(scope, run));
      ledger.append(run, [
        { type: 'run.closed', data: { as: 'carried', reason: 'its budget was carried to a successor' } },
      ]);
      ledger.anchor(run);
    }
    const { closed, budget } = run;
    const hash = closed?.as === 'carried' ? ledger.store.hashAt(closed.seq) : undefined;
    if (!closed || hash === undefined) {
      throw new TritiumError(
        'input',
        `run ${run.id} was superseded; carry the budget of the run that took its place`,
      );
    }
    const { name, verifierKey } = ledger.signer;
    const body = { run: run.id, name: run.name, spent_ms: budget.spentMs, budget: budget.terms };
    return {
      note: CARRY.sign(
        { ...body, ledger: name, public_key: verifierKey, seq: closed.seq, hash },
        ledger.signer,
      ),
    };
  });
}
