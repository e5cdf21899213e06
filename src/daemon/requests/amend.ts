/** Accepts a changed plan, input or output on the record. Spend stays, and only what the change can affect runs again. */
import { basename } from 'node:path';
import { TritiumError } from '../../events/errors.js';
import type { FrozenPlan, Submission } from '../../events/frozen-plan.js';
import type { Budget } from '../../events/values.js';
import type { Draft } from '../../events/vocabulary.js';
import { describeDifference, Surveyor } from '../../ledger/comparison.js';
import { liveStatus } from '../../ledger/lookup.js';
import { budgetTerms } from '../../plan/allowance.js';
import { affectedStages, planChanges } from '../../plan/amendment.js';
import { entryExists, joinUntidied } from '../../platform/paths.js';
import { sealedOutputs } from '../../projections/evidence.js';
import { stageState } from '../../projections/rules.js';
import type { RunState } from '../../projections/state.js';
import { forRun, type RunContext } from '../context.js';
import { withFolderClaim } from '../folder-claim.js';
import { checkFolderAnchor } from '../identify.js';
import { inspectOutput, measureInputs } from '../integrity.js';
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

async function alteredOutputs(context: RunContext): Promise<{ stage: string; change: string }[]> {
  const altered = [];
  for (const output of sealedOutputs(context.run)) {
    const difference = await inspectOutput(context, output);
    if (difference)
      altered.push({ stage: output.stage, change: `the sealed output ${describeDifference(difference)}` });
  }
  return altered;
}

function choicesAfterLooks(run: RunState, reset: readonly string[]): string[] {
  const seen = [...new Set(run.looks.map(({ path }) => path))].join(', ');
  return reset
    .filter((name) => seen !== '' && stageState(run, name).selection !== null)
    .map((name) => `the selection ${name} is undone after this run has seen the holdout ${seen}`);
}

/** Moving a folder is no amendment of its run's name. */
function isNamedAfterFolder({ plan, folder }: Submission): boolean {
  return plan.recipe !== null || plan.name === basename(folder);
}

/** Returns undefined when nothing has changed. The run must be stopped. */
export async function applyAmendment(
  scope: Scope,
  run: RunState,
  submitted: Submission,
  by: { reason: string; request: string },
): Promise<Amendment | undefined> {
  const context = forRun(scope, run);
  const { ledger, cache, plan: before } = context;
  const after = {
    ...submitted.plan,
    name: isNamedAfterFolder(submitted) ? before.name : submitted.plan.name,
  };
  const submission = { ...submitted, plan: after };
  const pruned = after.inputs.find(
    (path) => run.pruned.inputs.has(path) && !entryExists(joinUntidied(run.folder, path)),
  );
  if (pruned !== undefined) {
    throw new TritiumError(
      'input',
      `the input ${pruned} was pruned by \`tritium gc\`; make it again before you amend run ${run.id}`,
    );
  }
  const inputs = await measureInputs(ledger, new Surveyor(run.folder, after.ignore, cache), after.inputs);
  const changed = inputs.filter(({ path, digest }) => run.inputs.get(path)?.digest !== digest);
  const altered = await alteredOutputs(context);
  const changes = [
    ...planChanges(before, after),
    ...changed.map(
      ({ path, digest }) =>
        `the input ${path} went from ${run.inputs.get(path)?.digest ?? 'nothing'} to ${digest}`,
    ),
    ...altered.map(({ change }) => change),
  ];
  if (changes.length === 0) return undefined;

  const displaced = displacedRuns(scope, submission, { fresh: false, own: run });
  for (const other of displaced) await scope.runners.demandStopped(other, 'taking its outputs');
  displace(scope, displaced, run.id);
  const affected = affectedStages(before, after, {
    changedInputs: new Set(changed.map(({ path }) => path)),
    alteredStages: new Set(altered.map(({ stage }) => stage)),
  });
  const reset = affected.filter((name) => stageState(run, name).launches > 0);
  changes.unshift(...choicesAfterLooks(run, reset));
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

export function amend(
  scope: Scope,
  { id, run: runId, submission, reason }: Request<'amend'>,
): Promise<Results['amend']> {
  const { ledger, runners } = scope;
  const run = runById(scope, runId);
  const refuse = (cause: string): TritiumError =>
    new TritiumError('input', `run ${run.id} cannot be amended: ${cause}`);
  const work = async (): Promise<Amendment> => {
    if (run.requests.has(id)) return repeated(scope, run, id);
    if (!forRun(scope, run).plan.amendable)
      throw refuse('its plan forbids amendments; undo the change, or start again with --fresh');
    checkFolderAnchor(ledger, run);
    await runners.demandStopped(run, 'amending it');
    if (run.closed) throw refuse(`it was ${run.closed.as}; start again with --fresh`);
    const amendment = await applyAmendment(scope, run, submission, { reason, request: id });
    if (!amendment)
      throw refuse('its plan, inputs and outputs are as the ledger has them; make the change first');
    return amendment;
  };
  checkSubmission(scope, submission);
  if (submission.folder !== run.folder || submission.key !== run.key)
    throw refuse(`its plan is ${run.source} in ${run.folder}`);
  return runners.inTurn(run.folder, async () => {
    const amendment = await withFolderClaim(ledger.home, run.folder, work);
    return { ...amendment, status: liveStatus(ledger.home, run) };
  });
}
