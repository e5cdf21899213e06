/** The requests that use the ledger's key: export, attest and rotate. */
import { expectedFailure, TritiumError } from '../../errors.js';
import { canonicalJson } from '../../events/canonical.js';
import { Displacements, isSuperseded } from '../../evidence/displacement.js';
import { FileLocator } from '../../evidence/locator.js';
import { withheldFiles, type Exported } from '../../evidence/withholding.js';
import type { Entry } from '../../ledger/ledger.js';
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

/** The events that end a bundle: for each ancestor and then for the run, what is left out and that it was exported. */
async function closingEvents(scope: Scope, run: RunState, request: Request<'export'>): Promise<Entry[]> {
  const { state, store, home } = scope.ledger;
  const { blobs } = store;
  const { evidence, left_out } = request;
  const byId = new Map(request.ancestors.map(({ run: id, stages }) => [id, stages]));
  byId.delete(run.id);
  const runs = [...[...byId.keys()].map((id) => runById(scope, id)), run];
  // One instance serves all the runs, since a superseded one may have to read the moves of every later run.
  const displacements = new Displacements(state, store);
  const exported = (each: RunState): Exported => ({
    run: each,
    blobs,
    locator: new FileLocator(each, store, new ContentStore(home.store), displacements.of(each)),
    stages: byId.get(each.id),
  });
  const values = runs.flatMap(({ id }) => secretValues(home, id));
  const withheld = evidence ? await withheldFiles(runs.map(exported), request, values) : [];
  const ancestry = {
    ...(byId.size > 0 && { ancestors: [...byId.keys()] }),
    ...(left_out.length > 0 && { left_out }),
  };
  return runs.flatMap(({ id }, index): Entry[] => {
    const files = withheld[index] ?? [];
    const end: Entry = { run: id, type: 'run.exported', data: { evidence, ...(id === run.id && ancestry) } };
    if (files.length === 0) return [end];
    return [{ run: id, type: 'evidence.withheld', data: { files: blobs.put(canonicalJson(files)) } }, end];
  });
}

/** Signs the head that a bundle ends in. For one run, that head's last event says that it was exported. */
export async function exportHead(
  scope: Scope,
  witnesses: Witnesses,
  request: Request<'export'>,
): Promise<Results['export']> {
  const { run: id, evidence } = request;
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
    ledger.commit(await closingEvents(scope, run, request));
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
