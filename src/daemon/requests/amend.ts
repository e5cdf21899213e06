/** Accepts a changed plan, input or output on the record. Spend stays, and only what the change can affect runs again. */
import { TritiumError } from '../../errors.js';
import type { Submission } from '../../events/frozen-plan.js';
import type { Draft } from '../../events/vocabulary.js';
import { shellWord } from '../../formats/shell.js';
import { liveStatus } from '../../ledger/lookup.js';
import { stagesInDoubt } from '../../projections/run/doubt.js';
import { liveCheckpointFiles } from '../../projections/run/evidence.js';
import { policyOf } from '../../projections/run/policy.js';
import type { RunState } from '../../projections/run/state.js';
import type { Environment } from '../../protocol/environment.js';
import type { Request, Results } from '../../protocol/requests.js';
import { amendedTerms } from '../../scheduler/requests/terms.js';
import { withFolderClaim } from '../admission/folder-claim.js';
import { checkFolderAnchor } from '../admission/identify.js';
import { assessAmendment } from '../amendments/assess.js';
import { hasWorkToLose } from '../amendments/keep.js';
import { restorableWork, restoreVoidedWork } from '../amendments/restore.js';
import { forRun, type RunContext } from '../context.js';
import { setAside } from '../integrity/set-aside.js';
import { displace, displacedRuns, storeSubmission } from './create.js';
import { checkSubmission, runById, type Scope } from './scope.js';

/** The two plans hold the rest. */
const MOST_LISTED_CHANGES = 50;

type Amendment = Pick<Results['amend'], 'changes' | 'reset' | 'kept' | 'restored'>;

interface AmendmentOrder {
  readonly reason: string;
  readonly request: string;
  readonly keep?: readonly string[];
  /** The user's, in which the values of the plan's `secrets` are looked up. */
  readonly variables: Environment;
}

/** A recipe's checkpoints lie loose in its folder. A user's go with their `keep` folder, at the next launch. */
function looseCheckpointPaths({ run, plan }: RunContext, reset: readonly string[]): string[] {
  const files = policyOf(plan).hasLooseCheckpoints ? liveCheckpointFiles(run) : [];
  const staying = new Set(files.flatMap(({ stage, path }) => (reset.includes(stage) ? [] : [path])));
  return [...new Set(files.map(({ path }) => path))].filter((path) => !staying.has(path));
}

/** Returns undefined when nothing has changed. The run must be stopped. */
export async function applyAmendment(
  scope: Scope,
  run: RunState,
  submitted: Submission,
  { keep = [], variables, ...by }: AmendmentOrder,
): Promise<Amendment | undefined> {
  const context = forRun(scope, run);
  const { ledger } = context;
  const { submission, changed, changes, reset, kept } = await assessAmendment(
    context,
    submitted,
    keep,
    variables,
  );
  const after = submission.plan;
  if (changes.length === 0) return undefined;

  const displaced = displacedRuns(scope, submission, { fresh: false, own: run });
  for (const other of displaced) await scope.runners.demandStopped(other, 'taking its outputs');
  displace(scope, displaced, run.id);
  const released = [...run.inputs.keys()].filter((path) => !after.inputs.includes(path));
  const loose = looseCheckpointPaths(context, reset);
  const amended = {
    ...by,
    ...storeSubmission(ledger, submission),
    budget: amendedTerms(run, context.plan, after, scope.clock().wall),
    changes: changes.slice(0, MOST_LISTED_CHANGES).map((change) => change.slice(0, 1000)),
  };
  ledger.append(run, [
    ...kept.map((stage): Draft => ({ type: 'stage.kept', data: { stage } })),
    ...reset.map((stage): Draft => ({ type: 'stage.reset', data: { stage } })),
    ...released.map((path): Draft => ({ type: 'input.released', data: { path } })),
    ...changed.map((data): Draft => ({ type: 'input.frozen', data })),
    { type: 'run.amended', data: amended },
  ]);
  ledger.anchor(run);
  setAside(context, loose);
  return { changes, reset, kept, restored: await restoreVoidedWork(forRun(scope, run)) };
}

/** What the ledger holds of the amendment that this request already made. */
function repeated({ ledger }: Scope, run: RunState, request: string): Amendment {
  let made: Amendment = { changes: [], reset: [], kept: [], restored: [] };
  let isFound = false;
  for (const { type, data } of ledger.store.events({ run: run.id })) {
    if (isFound && (type === 'run.amended' || type === 'attempt.started')) break;
    if (isFound && type === 'stage.restored') made.restored.push(data.stage);
    if (isFound) continue;
    if (type === 'stage.reset') made.reset.push(data.stage);
    if (type === 'stage.kept') made.kept.push(data.stage);
    if (type !== 'run.amended') continue;
    isFound = data.request === request;
    made = isFound ? { ...made, changes: data.changes } : { changes: [], reset: [], kept: [], restored: [] };
  }
  return made;
}

function unchanged(run: RunState): TritiumError {
  const [doubted] = stagesInDoubt(run);
  const remedy = doubted
    ? `to accept the work in doubt, add --keep ${shellWord(doubted.name)}, or drop it with \`tritium discard ${run.id}\``
    : 'make the change first';
  return refusal(run, `its plan, inputs and outputs are as the ledger has them; ${remedy}`);
}

function refusal(run: RunState, cause: string): TritiumError {
  return new TritiumError('input', `run ${run.id} cannot be amended: ${cause}`);
}

function checkOwnPlan(scope: Scope, run: RunState, submission: Submission): void {
  checkSubmission(scope, submission);
  if (submission.folder !== run.folder || submission.key !== run.key)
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
  { id, run: runId, submission, reason, keep, secrets }: Request<'amend'>,
): Promise<Results['amend']> {
  const { ledger, runners } = scope;
  const run = runById(scope, runId);
  const work = async (): Promise<Amendment> => {
    if (run.requests.has(id)) {
      if (run.amended && !run.closed) await restoreVoidedWork(forRun(scope, run));
      return repeated(scope, run, id);
    }
    checkAmendable(scope, run);
    await runners.demandStopped(run, 'amending it');
    checkOpen(run);
    const amendment = await applyAmendment(scope, run, submission, {
      reason,
      request: id,
      keep,
      variables: secrets,
    });
    if (!amendment) throw unchanged(run);
    return amendment;
  };
  checkOwnPlan(scope, run, submission);
  return runners.inTurn(run.folder, async () => {
    const amendment = await withFolderClaim(ledger.home, run.folder, work);
    return { ...amendment, status: liveStatus(ledger.home, run) };
  });
}

/** What `amend` would answer now. The run may be under way. */
export function previewAmendment(
  scope: Scope,
  { run: runId, submission, keep, secrets }: Request<'preview-amendment'>,
): Promise<Results['preview-amendment']> {
  const run = runById(scope, runId);
  checkOwnPlan(scope, run, submission);
  return scope.runners.inTurn(run.folder, async () => {
    checkAmendable(scope, run);
    checkOpen(run);
    const context = forRun(scope, run);
    const assessment = await assessAmendment(context, submission, keep, secrets);
    const { changes, reset, kept, inputs } = assessment;
    if (changes.length === 0) throw unchanged(run);
    const restorable = await restorableWork(context, { plan: assessment.submission.plan, inputs, reset });
    const restored = restorable.map(({ voided }) => voided.stage.name);
    const losing = reset.filter((name) => hasWorkToLose(context, name));
    return { changes, reset, kept, restored, losing, status: liveStatus(scope.ledger.home, run) };
  });
}
