/** Accepts a changed plan, input or output on the record. Spend stays, and only what the change can affect runs again. */
import { TritiumError } from '../../events/errors.js';
import type { FrozenPlan, Submission } from '../../events/frozen-plan.js';
import type { Budget } from '../../events/values.js';
import type { Draft } from '../../events/vocabulary.js';
import { liveStatus } from '../../ledger/lookup.js';
import { budgetTerms } from '../../plan/allowance.js';
import { stageState } from '../../projections/rules.js';
import type { RunState } from '../../projections/state.js';
import { assessAmendment } from '../amendment.js';
import { forRun, type RunContext } from '../context.js';
import { withFolderClaim } from '../folder-claim.js';
import { checkFolderAnchor } from '../identify.js';
import type { Request, Results } from '../protocol.js';
import { clearLooseCheckpoints } from '../set-aside.js';
import { displace, displacedRuns, storeSubmission } from './create.js';
import { checkSubmission, runById, type Scope } from './scope.js';

/** The two plans hold the rest. */
const MOST_LISTED_CHANGES = 50;

type Amendment = Pick<Results['amend'], 'changes' | 'reset'>;

/** A limit or deadline that the plan leaves as it was stays as it is, since it may be a predecessor's. */
function amendedTerms({ run, plan, clock }: RunContext, { budget, ...rest }: FrozenPlan): Budget {
  const { terms } = run.budget;
  const wall_ms = budget.wall_ms === plan.budget.wall_ms ? terms.limit_ms : budget.wall_ms;
  const deadline = budget.deadline === plan.budget.deadline ? terms.deadline : budget.deadline;
  const unchanged =
    wall_ms === terms.limit_ms && deadline === terms.deadline && budget.grace_ms === plan.budget.grace_ms;
  return unchanged ? terms : budgetTerms({ ...rest, budget: { ...budget, wall_ms, deadline } }, clock().wall);
}

/** Returns undefined when nothing has changed. The run must be stopped. */
export async function applyAmendment(
  scope: Scope,
  run: RunState,
  submitted: Submission,
  by: { reason: string; request: string },
): Promise<Amendment | undefined> {
  const context = forRun(scope, run);
  const { ledger } = context;
  const { submission, changed, changes, reset } = await assessAmendment(context, submitted);
  const after = submission.plan;
  if (changes.length === 0) return undefined;

  const displaced = displacedRuns(scope, submission, { fresh: false, own: run });
  for (const other of displaced) await scope.runners.demandStopped(other, 'taking its outputs');
  displace(scope, displaced, run.id);
  const released = [...run.inputs.keys()].filter((path) => !after.inputs.includes(path));
  clearLooseCheckpoints(
    context,
    reset.map((name) => stageState(run, name)),
  );
  const amended = {
    ...by,
    ...storeSubmission(ledger, submission),
    budget: amendedTerms(context, after),
    changes: changes.slice(0, MOST_LISTED_CHANGES).map((change) => change.slice(0, 1000)),
  };
  ledger.append(run, [
    ...reset.map((stage): Draft => ({ type: 'stage.reset', data: { stage } })),
    ...released.map((path): Draft => ({ type: 'input.released', data: { path } })),
    ...changed.map((data): Draft => ({ type: 'input.frozen', data })),
    { type: 'run.amended', data: amended },
  ]);
  ledger.anchor(run);
  return { changes, reset };
}

/** What the ledger holds of the amendment that this request already made. */
function repeated({ ledger }: Scope, run: RunState, request: string): Amendment {
  let reset: string[] = [];
  for (const { type, data } of ledger.store.events({ run: run.id })) {
    if (type === 'stage.reset') reset.push(data.stage);
    if (type !== 'run.amended') continue;
    if (data.request === request) return { changes: data.changes, reset };
    reset = [];
  }
  return { changes: [], reset: [] };
}

const UNCHANGED = 'its plan, inputs and outputs are as the ledger has them; make the change first';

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
  { id, run: runId, submission, reason }: Request<'amend'>,
): Promise<Results['amend']> {
  const { ledger, runners } = scope;
  const run = runById(scope, runId);
  const work = async (): Promise<Amendment> => {
    if (run.requests.has(id)) return repeated(scope, run, id);
    checkAmendable(scope, run);
    await runners.demandStopped(run, 'amending it');
    checkOpen(run);
    const amendment = await applyAmendment(scope, run, submission, { reason, request: id });
    if (!amendment) throw refusal(run, UNCHANGED);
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
  { run: runId, submission }: Request<'preview-amendment'>,
): Promise<Results['amend']> {
  const run = runById(scope, runId);
  checkOwnPlan(scope, run, submission);
  return scope.runners.inTurn(run.folder, async () => {
    checkAmendable(scope, run);
    checkOpen(run);
    const { changes, reset } = await assessAmendment(forRun(scope, run), submission);
    if (changes.length === 0) throw refusal(run, UNCHANGED);
    return { changes, reset, status: liveStatus(scope.ledger.home, run) };
  });
}
