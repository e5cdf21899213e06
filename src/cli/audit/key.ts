import { withHeads } from '../../audit/heads.js';
import { Home } from '../../platform/home.js';
import { keyAt } from '../../projections/keys.js';
import { parseVerifier } from '../../proofs/signed-note.js';
import { printResult, type JsonFlag } from '../output.js';

export async function key(flags: JsonFlag & { readonly pem?: boolean }): Promise<void> {
  const state = await withHeads(new Home(), ({ replayed }) => replayed.state);
  const current = keyAt(state) ?? '';
  const pem = parseVerifier(current).key.export({ format: 'pem', type: 'spki' }).toString();
  const result = { ledger: state.identity?.ledger, key: current, pem, keys: state.keys };
  printResult(flags, result, () => (flags.pem ? pem.trimEnd() : current));
}
