/** Freezes a plan and its inputs as a new run. */
import { randomBytes } from 'node:crypto';
import { closeSync, copyFileSync } from 'node:fs';
import { TritiumError } from '../../errors.js';
import { canonicalJson } from '../../events/canonical.js';
import type { Submission } from '../../events/frozen-plan.js';
import type { Draft } from '../../events/vocabulary.js';
import { EvidenceScanner } from '../../evidence/comparison.js';
import { inputRules } from '../../evidence/filters/input-filter.js';
import { readAnchor } from '../../ledger/anchors.js';
import type { Ledger } from '../../ledger/ledger.js';
import { refuseCredentials } from '../../plan/credentials.js';
import { folderAnchorPath, folderIdentity, workingTree } from '../../platform/run-folder.js';
import type { RunState } from '../../projections/run/state.js';
import type { Request } from '../../protocol/requests.js';
import { budgetTerms } from '../../scheduler/allowance.js';
import type { Creation } from '../../scheduler/requests/submit.js';
import { refuseUsedCarry } from '../admission/carries.js';
import { closeAsSuperseded, conflictingRuns } from '../admission/claims.js';
import { requireSecrets, requireShell } from '../admission/requirements.js';
import { forRun } from '../context.js';
import { evidenceOf } from '../integrity/checks.js';
import { clearLooseCheckpoints } from '../integrity/set-aside.js';
import { takePlanLocks } from '../run/locks.js';
import { hasLivingLaunch } from '../run/orphans.js';
import { measureInputs, storeSources } from '../sources/freeze.js';
import { runById, type Scope } from './scope.js';

export function storeSubmission(
  ledger: Ledger,
  { plan, source, source_text }: Submission,
): { plan: string; source: string; source_digest: string } {
  const { blobs } = ledger.store;
  return { plan: blobs.put(canonicalJson(plan)), source, source_digest: blobs.put(source_text) };
}

/** Keeps a copy of the anchor that the new run will replace: it may be the only record of another ledger's run. */
function backUpForeignAnchor({ ledger, clock }: Scope, { folder, key }: Submission): void {
  const path = folderAnchorPath({ folder, key });
  const id = readAnchor(path)?.anchor.runs[0]?.run ?? '';
  if (!ledger.state.runs.has(id) && hasLivingLaunch({ id, folder })) {
    throw new TritiumError(
      'held',
      `a stage of run ${id}, which this ledger lacks, still runs in ${folder}; wait for it, or end it with \`tritium recover ${folder} --reason TEXT\``,
    );
  }
  copyFileSync(path, `${path}.until-${clock().wall}`);
}

export async function createRun(
  scope: Scope,
  { id: request, submission, environment, fresh }: Request<'submit'>,
  { previous, inheritance, hasForeignAnchor }: Creation,
): Promise<RunState> {
  const { ledger, runners, cache, clock } = scope;
  const { folder, key, plan } = submission;
  refuseCredentials(submission, { variables: environment });
  requireSecrets(plan, environment);
  requireShell(plan, environment);
  if (hasForeignAnchor) backUpForeignAnchor(scope, submission);
  const runsToReplace = (): RunState[] => [
    ...(previous ? [previous] : []),
    ...conflictingRuns(scope, submission, { fresh, own: previous }),
  ];
  if (inheritance) refuseUsedCarry(ledger, inheritance);
  for (const run of runsToReplace()) await runners.requireStopped(run, 'starting another in its place');

  // The locks come first, so that a folder in use is refused before gigabytes are read.
  const locks = takePlanLocks(plan, folder);
  const project = workingTree(submission, plan);
  const freeze = async (): Promise<Draft[]> => {
    const inputs = await measureInputs(
      new EvidenceScanner(project, inputRules(ledger.state, submission, plan), cache),
      plan.inputs,
    );
    return [
      ...[...inputs].map(([path, each]): Draft => ({
        type: 'input.frozen',
        data: evidenceOf(ledger, path, each),
      })),
      ...(await storeSources(ledger, { plan, workingTree: project, inputs, variables: environment })),
    ];
  };
  const frozen = await freeze().finally(() => locks.forEach((fd) => closeSync(fd)));

  // Another folder's request may have claimed the paths or the carry meanwhile. Nothing is awaited from here on.
  const id = randomBytes(8).toString('hex');
  const replaced = runsToReplace();
  if (inheritance) refuseUsedCarry(ledger, inheritance);
  if (previous && fresh) clearLooseCheckpoints(forRun(scope, previous), previous.stages.values());
  closeAsSuperseded(ledger, replaced, id);
  const created: Draft = {
    type: 'run.created',
    data: {
      ...storeSubmission(ledger, submission),
      name: plan.name,
      key,
      folder,
      folder_id: folderIdentity(folder),
      budget: budgetTerms(plan, clock().wall, inheritance?.budget),
      carry: inheritance?.carry ?? null,
      request,
    },
  };
  ledger.append({ id }, [created, ...frozen]);
  const run = runById(scope, id);
  ledger.anchor(run);
  return run;
}
