import { TritiumError } from '../../errors.js';
import type { Request, Results } from '../../protocol/requests.js';
import { attestRun, isAttestable } from '../attest.js';
import { forRun } from '../context.js';
import { runById, type Scope } from './scope.js';

export function attest(scope: Scope, request: Request<'attest'>): Promise<Results['attest']> {
  const { ledger, runners } = scope;
  const run = runById(scope, request.run);
  return runners.inTurn(run.folder, async () => {
    if (!isAttestable(run)) {
      const cause = run.closed ? `is closed (${run.closed.reason})` : 'has not completed';
      throw new TritiumError('input', `run ${run.id} ${cause}; only a completed run's outputs are attested`);
    }
    await attestRun(forRun(scope, run)).finally(() => ledger.anchor());
    const attested = [...run.attestations.values()];
    return { attestations: attested.map(({ path, envelope }) => ({ path, envelope })) };
  });
}
