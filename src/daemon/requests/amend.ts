/** Accepts a changed plan, input or output on the record. Spend stays, and only what the change can affect runs again. */
import { TritiumError } from '../../errors.js';
import type { Submission } from '../../events/frozen-plan.js';
import { shellWord } from '../../formats/shell.js';
import { liveStatus } from '../../ledger/lookup.js';
import { workingTree } from '../../platform/run-folder.js';
import { stagesInDoubt } from '../../projections/run/doubt.js';
import { stageState } from '../../projections/run/rules.js';
import type { RunState } from '../../projections/run/state.js';
import type { Request, Results } from '../../protocol/requests.js';
import { decideAmendment } from '../../scheduler/requests/amend.js';
import { amendedTerms } from '../../scheduler/requests/terms.js';
import { storedSources } from '../../store/manifest.js';
import { takeOverPaths } from '../admission/claims.js';
import { withFolderClaim } from '../admission/folder-claim.js';
import { checkFolderAnchor } from '../admission/folder-facts.js';
import { gatherAmendmentFacts, type AssessOptions } from '../amendments/assess.js';
import { hasWorkToLose } from '../amendments/keep.js';
import { restorableWork, restoreVoidedWork } from '../amendments/restore.js';
import { forRun } from '../context.js';
import { clearLooseCheckpoints } from '../integrity/set-aside.js';
import { storeSources } from '../sources/freeze.js';
import { storeSubmission } from './create.js';
import { checkSubmission, runById, type Scope } from './scope.js';

/** Maximum number of changes to record in words. The old and new plans have the full set. */
const MAX_LISTED_CHANGES = 50;

type Amendment = Omit<Results['amend'], 'status'>;

interface AmendmentOptions extends AssessOptions {
  readonly reason: string;
  readonly request: string;
}

/** Returns undefined when nothing has changed. The run must be stopped. */
export async function applyAmendment(
  scope: Scope,
  run: RunState,
  submitted: Submission,
  { reason, request, ...options }: AmendmentOptions,
): Promise<Amendment | undefined> {
  const { ledger, clock } = scope;
  const context = forRun(scope, run);
  const facts = await gatherAmendmentFacts(context, submitted, options);
  const { changes, reset, kept, events } = decideAmendment(run, facts, ledger.store.blobs.json);
  if (changes.length === 0) return undefined;

  // The run is stopped and this request holds its folder's turn, so the decision still holds after these waits.
  const submission = { ...submitted, plan: facts.plan };
  const stored =
    facts.measured &&
    (await storeSources(ledger, {
      plan: facts.plan,
      workingTree: workingTree(submission, facts.plan),
      inputs: facts.measured,
      variables: options.variables,
      // After a pruning, the store keeps only the copies that a newer manifest names.
      before: run.pruned.copies.length > 0 ? undefined : storedSources(run, ledger.store.blobs.json),
    }));
  await takeOverPaths(scope, submission, run);
  const voided = reset.map((name) => stageState(run, name));
  const data = {
    reason,
    request,
    ...storeSubmission(ledger, submission),
    budget: amendedTerms(run, context.plan, facts.plan, clock().wall),
    changes: changes.slice(0, MAX_LISTED_CHANGES).map((change) => change.slice(0, 1000)),
  };
  ledger.append(run, [...events, ...(stored ?? []), { type: 'run.amended', data }]);
  ledger.anchor(run);
  clearLooseCheckpoints(context, voided);
  return { changes, reset, kept, restored: await restoreVoidedWork(forRun(scope, run)) };
}

/** Reads back the amendment that a repeated request has already made. */
function recordedAmendment({ ledger }: Scope, run: RunState, request: string): Amendment {
  let made: Amendment = { changes: [], reset: [], kept: [], restored: [] };
  let isFound = false;
  for (const { type, data } of ledger.store.events({ run: run.id })) {
    if (isFound && (type === 'run.amended' || type === 'attempt.started')) break;
    if (isFound && type === 'stage.restored') made.restored.push(data.stage);
    if (isFound) continue;
    if (type === 'stage.reset' && !data.outdated) made.reset.push(data.stage);
    if (type === 'stage.kept') made.kept.push(data.stage);
    if (type !== 'run.amended') continue;
    isFound = data.request === request;
    made = isFound ? { ...made, changes: data.changes } : { changes: [], reset: [], kept: [], restored: [] };
  }
  return made;
}

function refusal(run: RunState, cause: string): TritiumError {
  return new TritiumError('input', `run ${run.id} cannot be amended: ${cause}`);
}

function nothingChanged(run: RunState): TritiumError {
  const [doubted] = stagesInDoubt(run);
  const remedy = doubted
    ? `to accept the work in doubt, add --keep ${shellWord(doubted.name)}, or drop it with \`tritium discard ${run.id}\``
    : 'make the change first';
  return refusal(run, `its plan, inputs and outputs are as the ledger has them; ${remedy}`);
}

function checkOwnPlan(scope: Scope, run: RunState, submission: Submission): void {
  checkSubmission(scope, submission);
  if (
    submission.folder !== run.folder ||
    submission.key !== run.key ||
    submission.plan.own_folder !== forRun(scope, run).plan.own_folder
  )
    throw refusal(run, `its plan is ${run.source} in ${run.folder}`);
}

function checkAmendable(scope: Scope, run: RunState): void {
  if (!forRun(scope, run).plan.amendable)
    throw refusal(run, 'its plan forbids amendments; undo the change, or start again with --fresh');
  checkFolderAnchor(scope.ledger, run);
}

function checkOpen(run: RunState): void {
  if (run.closed) throw refusal(run, `it was ${run.closed.as}; start again with --fresh`);
}

export function amend(
  scope: Scope,
  { id: request, run: runId, submission, reason, keep, frozen, secrets: variables }: Request<'amend'>,
): Promise<Results['amend']> {
  const { ledger, runners } = scope;
  const run = runById(scope, runId);
  const work = async (): Promise<Amendment> => {
    if (run.requests.has(request)) {
      if (run.amended && !run.closed) await restoreVoidedWork(forRun(scope, run));
      return recordedAmendment(scope, run, request);
    }
    checkAmendable(scope, run);
    await runners.requireStopped(run, 'amending it');
    checkOpen(run);
    const amendment = await applyAmendment(scope, run, submission, {
      reason,
      request,
      keep,
      frozen,
      variables,
    });
    if (!amendment) throw nothingChanged(run);
    return amendment;
  };
  checkOwnPlan(scope, run, submission);
  return runners.inTurn(run.folder, async () => {
    const amendment = await withFolderClaim(ledger.home, run.folder, work);
    return { ...amendment, status: liveStatus(ledger.home, run) };
  });
}

/** Returns what `amend` would answer now, without recording it. The run may be under way. */
export function previewAmendment(
  scope: Scope,
  { run: runId, submission, keep, frozen, secrets: variables }: Request<'preview-amendment'>,
): Promise<Results['preview-amendment']> {
  const { ledger, runners } = scope;
  const run = runById(scope, runId);
  checkOwnPlan(scope, run, submission);
  return runners.inTurn(run.folder, async () => {
    checkAmendable(scope, run);
    checkOpen(run);
    const context = forRun(scope, run);
    const facts = await gatherAmendmentFacts(context, submission, { keep, frozen, variables });
    const { changes, reset, kept } = decideAmendment(run, facts, ledger.store.blobs.json);
    if (changes.length === 0) throw nothingChanged(run);
    const restorable = await restorableWork(context, { ...facts, reset });
    const restored = restorable.map(({ voided }) => voided.stage.name);
    const losing = reset.filter((name) => hasWorkToLose(context, name));
    return { changes, reset, kept, restored, losing, status: liveStatus(ledger.home, run) };
  });
}
