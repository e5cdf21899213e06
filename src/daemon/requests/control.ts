/** The requests that stop a run or settle a stopped one: pause, cancel, discard and carry. */
import { TritiumError } from '../../errors.js';
import { liveStatus } from '../../ledger/lookup.js';
import { stagesInDoubt } from '../../projections/run/doubt.js';
import { isOver, openAttempt, ownsItsFiles } from '../../projections/run/state.js';
import { CARRY } from '../../proofs/statements.js';
import type { Request, Results } from '../../protocol/requests.js';
import { withFolderClaim } from '../admission/folder-claim.js';
import { checkFolderAnchor } from '../admission/folder-facts.js';
import { forRun } from '../context.js';
import { discardDoubtfulWork, refuseDoubt } from '../integrity/doubtful-work.js';
import { cancellation } from '../run/actions/attempts.js';
import { hooksDue } from '../services/hook/facts.js';
import { runById, type Scope } from './scope.js';

/** Pauses or cancels a run, and answers once none of its processes is left. Cancelling also frees its paths. */
export async function halt(scope: Scope, { run: id, outcome }: Request<'halt'>): Promise<Results['halt']> {
  const { ledger, runners } = scope;
  const run = runById(scope, id);
  await runners.inTurn(run.folder, async () => {
    if (openAttempt(run)) return runners.halt(run, outcome);
    await runners.finished(run);
    if (outcome === 'cancelled' && !run.closed) {
      ledger.append(run, [cancellation(), ...(isOver(run) ? [] : hooksDue({ ...scope, run }, 'cancelled'))]);
      ledger.anchor();
    }
  });
  await runners.finished(run);
  return liveStatus(ledger.home, run);
}

/** Moves work in doubt to recovery/, so that its stages resume from before the change. A repeat changes nothing. */
export function discard(scope: Scope, request: Request<'discard'>): Promise<Results['discard']> {
  const { ledger, runners } = scope;
  const run = runById(scope, request.run);
  const work = async (): Promise<Results['discard']> => {
    if (!ownsItsFiles(run))
      throw new TritiumError(
        'input',
        `run ${run.id} has no files of its own (${String(run.closed?.reason)})`,
      );
    checkFolderAnchor(ledger, run);
    await runners.requireStopped(run, 'discarding its work');
    const stages = stagesInDoubt(run);
    for (const stage of stages) await discardDoubtfulWork(forRun(scope, run), stage);
    ledger.anchor(run);
    return { discarded: stages.map(({ name }) => name), status: liveStatus(ledger.home, run) };
  };
  return runners.inTurn(run.folder, () => withFolderClaim(ledger.home, run.folder, work));
}

/** Closes a run and signs what it spent. Asking again gives the same note. */
export function carry(scope: Scope, request: Request<'carry'>): Promise<Results['carry']> {
  const { ledger, runners } = scope;
  const run = runById(scope, request.run);
  return runners.inTurn(run.folder, async () => {
    if (ownsItsFiles(run)) {
      checkFolderAnchor(ledger, run);
      await runners.requireStopped(run, 'carrying its budget on');
      // A successor resumes from whatever it finds under `keep`, so none of that may be in doubt.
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
