import type { Request, Results } from '../../protocol/requests.js';
import type { Scope } from './scope.js';

/** The request names the key to retire, so one that is repeated retires no second key. */
export function rotate({ ledger }: Scope, { retire, reason }: Request<'rotate'>): Promise<Results['rotate']> {
  if (ledger.signer.verifierKey === retire) ledger.rotateKey(reason);
  return Promise.resolve({ key: ledger.signer.verifierKey });
}
