import { expectedFailure, TritiumError } from '../../errors.js';
import { canonicalJson } from '../../events/canonical.js';
import type { Draft } from '../../events/vocabulary.js';
import { withheldFiles } from '../../evidence/withholding.js';
import { folderGone, isFolder } from '../../platform/run-folder.js';
import { secretValues } from '../../platform/secrets.js';
import { ownsItsFiles, type RunState } from '../../projections/run/state.js';
import type { Request, Results } from '../../protocol/requests.js';
import { attestRun, isAttestable } from '../attest.js';
import { forRun } from '../context.js';
import type { Witnesses } from '../services/witnesses.js';
import { runById, type Scope } from './scope.js';

/** A run whose files are gone or altered still has a history, and an auditor wants that most of all. */
async function attestIfIntact(scope: Scope, run: RunState): Promise<string[]> {
  try {
    if (isAttestable(run)) await attestRun(forRun(scope, run));
    return [];
  } catch (error) {
    const failure = expectedFailure(error);
    if (failure?.kind !== 'altered' && failure?.kind !== 'input') throw error;
    return [`not every output is attested: ${failure.message}`];
  }
}

/** The event that says what the bundle leaves out, if it leaves out anything. */
async function withholding({ ledger }: Scope, run: RunState, include: readonly string[]): Promise<Draft[]> {
  const { blobs } = ledger.store;
  const withheld = await withheldFiles(run, blobs, include, secretValues(ledger.home, run.id));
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
    if (evidence && !ownsItsFiles(run)) {
      throw new TritiumError(
        'input',
        `run ${run.id} has no files of its own (${String(run.closed?.reason)}); leave out --evidence`,
      );
    }
    if (evidence && !isFolder(run.folder)) throw folderGone(run.folder);
    const notices = await attestIfIntact(scope, run);
    const withheld = evidence ? await withholding(scope, run, include) : [];
    ledger.append(run, [...withheld, { type: 'run.exported', data: { evidence } }]);
    return { signing: sign(notices) };
  });
  return signing;
}
