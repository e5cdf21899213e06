/** The requests that use the ledger's key: export, attest and rotate. */
import { expectedFailure, TritiumError } from '../../errors.js';
import { canonicalJson } from '../../events/canonical.js';
import type { Draft } from '../../events/vocabulary.js';
import { isSuperseded } from '../../evidence/displacement.js';
import { FileLocator } from '../../evidence/locator.js';
import { withheldFiles } from '../../evidence/withholding.js';
import { folderGone, isFolder } from '../../platform/run-folder.js';
import { secretValues } from '../../platform/secrets.js';
import { ownsItsFiles, type RunState } from '../../projections/run/state.js';
import type { Request, Results } from '../../protocol/requests.js';
import { ContentStore } from '../../store/content-store.js';
import { attestRun, isAttestable } from '../attest.js';
import { forRun } from '../context.js';
import type { Witnesses } from '../services/witnesses.js';
import { runById, type Scope } from './scope.js';

/** Attests what it can, and returns notices. A run with missing or altered files must still be exportable. */
async function attestIfIntact(scope: Scope, run: RunState): Promise<string[]> {
  try {
    if (isAttestable(run)) await attestRun(forRun(scope, run));
    return [];
  } catch (error) {
    const failure = expectedFailure(error);
    if (!failure || !['altered', 'input', 'unestablished'].includes(failure.kind)) throw error;
    return [`not every output is attested: ${failure.message}`];
  }
}

/** The event that says what the bundle leaves out, if it leaves out anything. */
async function withheldEvents(
  { ledger }: Scope,
  run: RunState,
  include: readonly string[],
): Promise<Draft[]> {
  const { state, store, home } = ledger;
  const { blobs } = store;
  const locator = FileLocator.of({ state, store, contents: new ContentStore(home.store) }, run);
  const withheld = await withheldFiles({ run, blobs, locator }, include, secretValues(ledger.home, run.id));
  if (withheld.length === 0) return [];
  return [{ type: 'evidence.withheld', data: { files: blobs.put(canonicalJson(withheld)) } }];
}

/** Signs the head that a bundle ends in. For one run, that head's last event says that it was exported. */
export async function exportHead(
  scope: Scope,
  witnesses: Witnesses,
  { run: id, evidence, include }: Request<'export'>,
): Promise<Results['export']> {
  const { ledger, runners } = scope;
  const sign = async (notices: string[]): Promise<Results['export']> => {
    ledger.anchor();
    const head = await witnesses.cosign(ledger.signedHead);
    return { head, notices: [...notices, ...witnesses.absentFrom(head)] };
  };
  if (id === null) return sign([]);
  const run = runById(scope, id);
  // The witnesses are waited for outside the folder's turn.
  const { signing } = await runners.inTurn(run.folder, async () => {
    if (evidence && !ownsItsFiles(run) && !isSuperseded(run)) {
      throw new TritiumError(
        'input',
        `run ${run.id} has no files of its own (${String(run.closed?.reason)}); leave out --evidence`,
      );
    }
    if (evidence && !isFolder(run.folder)) throw folderGone(run.folder);
    const notices = await attestIfIntact(scope, run);
    const withheld = evidence ? await withheldEvents(scope, run, include) : [];
    ledger.append(run, [...withheld, { type: 'run.exported', data: { evidence } }]);
    return { signing: sign(notices) };
  });
  return signing;
}

export function attest(scope: Scope, request: Request<'attest'>): Promise<Results['attest']> {
  const { ledger, runners } = scope;
  const run = runById(scope, request.run);
  return runners.inTurn(run.folder, async () => {
    if (!isAttestable(run)) {
      const cause =
        run.closed && !isSuperseded(run) ? `is closed (${run.closed.reason})` : 'has not completed';
      throw new TritiumError('input', `run ${run.id} ${cause}; only a completed run's outputs are attested`);
    }
    await attestRun(forRun(scope, run)).finally(() => ledger.anchor());
    const attested = [...run.attestations.values()];
    return { attestations: attested.map(({ path, envelope }) => ({ path, envelope })) };
  });
}

/** Rotates the key. The request names the key to retire, so a repeated request changes nothing. */
export function rotate({ ledger }: Scope, { retire, reason }: Request<'rotate'>): Promise<Results['rotate']> {
  if (ledger.signer.verifierKey === retire) ledger.rotateKey(reason);
  return Promise.resolve({ key: ledger.signer.verifierKey });
}
