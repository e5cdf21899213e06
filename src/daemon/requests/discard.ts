/** Moves a run's work in doubt to recovery/, so that its stages go on from what was written before the change. */
import { TritiumError } from '../../errors.js';
import { liveStatus } from '../../ledger/lookup.js';
import { stagesInDoubt } from '../../projections/run/doubt.js';
import { ownsItsFiles } from '../../projections/run/state.js';
import type { Request, Results } from '../../protocol/requests.js';
import { withFolderClaim } from '../admission/folder-claim.js';
import { checkFolderAnchor } from '../admission/identify.js';
import { forRun } from '../context.js';
import { discardDoubtfulWork } from '../integrity/doubtful-work.js';
import { runById, type Scope } from './scope.js';

/** Repeating it changes nothing. */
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
    await runners.demandStopped(run, 'discarding its work');
    const stages = stagesInDoubt(run);
    for (const stage of stages) await discardDoubtfulWork(forRun(scope, run), stage);
    ledger.anchor(run);
    return { discarded: stages.map(({ name }) => name), status: liveStatus(ledger.home, run) };
  };
  return runners.inTurn(run.folder, () => withFolderClaim(ledger.home, run.folder, work));
}
