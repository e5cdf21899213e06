import { liveStatus } from '../../ledger/lookup.js';
import { isOver, openAttempt } from '../../projections/run/state.js';
import type { Request, Results } from '../../protocol/requests.js';
import { cancellation } from '../run/actions/attempts.js';
import { hooksDue } from '../services/hook/occasions.js';
import { runById, type Scope } from './scope.js';

/** Answers once no process of the run is left. Cancelling a stopped run closes it, which frees its paths. */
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
