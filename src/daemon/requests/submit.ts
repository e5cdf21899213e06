/** Starts, resumes or attaches to a run: gathers the facts, and carries out what the decider answers. */
import { TritiumError } from '../../errors.js';
import type { FrozenPlan } from '../../events/frozen-plan.js';
import { guardedLaunches, liveStatus } from '../../ledger/lookup.js';
import { entryExists, joinUnnormalised } from '../../platform/files/paths.js';
import { setFolderUmask } from '../../platform/files/umask.js';
import { digestFile } from '../../platform/hashing/digest.js';
import { folderIdentity, workingTree } from '../../platform/run-folder.js';
import { isolationOf } from '../../projections/run/isolation.js';
import { isSettled } from '../../projections/run/optional/passed-over.js';
import { placementOf } from '../../projections/run/placement.js';
import { stageState } from '../../projections/run/rules.js';
import { isOver, standingOutcome, type RunState } from '../../projections/run/state.js';
import { passedOn } from '../../protocol/environment.js';
import { settingsNotice, umaskOf } from '../../protocol/process-settings.js';
import type { Request, Results } from '../../protocol/requests.js';
import { identify } from '../../scheduler/requests/identify.js';
import { decideResume, decideSubmit, type ResumeStep } from '../../scheduler/requests/submit.js';
import { stageList } from '../../scheduler/sweeps/redoing.js';
import { retryEvents } from '../../scheduler/sweeps/retries.js';
import { movedOnPaths } from '../../sources/moved-on.js';
import { storedSources } from '../../store/manifest.js';
import { openCarry } from '../admission/carries.js';
import { takeOverPaths } from '../admission/claims.js';
import { withFolderClaim } from '../admission/folder-claim.js';
import { gatherFolderFacts } from '../admission/folder-facts.js';
import { requireGpus, requireSecrets } from '../admission/requirements.js';
import { restoreVoidedWork } from '../amendments/restore.js';
import { forRun, type RunContext } from '../context.js';
import { admitEnvironment } from '../environment/acceptance.js';
import { checkInputs, checkRun, checkWorkingTree } from '../integrity/checks.js';
import { discardCheckpoints } from '../integrity/set-aside.js';
import { publishReport } from '../run/actions/attempts.js';
import { storeSources } from '../sources/freeze.js';
import { findIsolation } from '../sources/isolation.js';
import { tidySources } from '../sources/run-sources.js';
import { applyAmendment } from './amend.js';
import { createRun } from './create.js';
import { checkSubmission, type Scope } from './scope.js';

async function recordMove(scope: Scope, run: RunState, { submission }: Request<'submit'>): Promise<void> {
  const { folder } = submission;
  await scope.runners.finished(run);
  await takeOverPaths(scope, submission, run);
  scope.ledger.append(run, [{ type: 'run.moved', data: { folder, folder_id: folderIdentity(folder) } }]);
  scope.ledger.anchor(run);
}

/** Writes a finished run's report again if it is missing or out of date, and refuses one that was edited. */
async function checkReport(context: RunContext): Promise<void> {
  const { report, folder, attempts } = context.run;
  const path = report && joinUnnormalised(folder, report.path);
  if (!path || !entryExists(path) || report.through !== attempts.at(-1)?.ended?.seq)
    return publishReport(context);
  if ((await digestFile(path)) === report.digest) return;
  throw new TritiumError(
    'altered',
    `the report ${path} was altered; \`tritium verify\` names the field, and once the file is removed it is written again`,
  );
}

/** Checks a stopped run. If its working tree is as it was frozen, the stored copies also follow any change of mode. */
async function checkBeforeResuming(context: RunContext, request: Request<'submit'>): Promise<void> {
  const { run, plan, ledger } = context;
  // A disk error may have cut this short at the end of the last attempt.
  await tidySources(context);
  const inputs = request.frozen ? undefined : await checkWorkingTree(context);
  await checkRun(context);
  if (request.frozen && !isOver(run)) await requireFrozenSources(context);
  const isFinished = isOver(run) || standingOutcome(run) === 'exhausted';
  // A finished run that was frozen before there was a content store gets its copies too.
  if (!inputs || (isFinished && (run.manifests.length > 0 || run.pruned.inputs.size > 0))) return;
  // A completed run may have given up its copies, and then gone on with a retry or a new member.
  const wasPruned = run.pruned.copies.some(({ manifests }) => manifests === run.manifests.length);
  const before = wasPruned ? undefined : storedSources(run, ledger.store.blobs.json);
  const freezing = {
    plan,
    workingTree: workingTree(run, plan),
    inputs,
    variables: request.environment,
    before,
  };
  ledger.append(run, await storeSources(ledger, freezing));
}

/** Without namespaces, a run that works in place cannot be given its copies. That is refused before an attempt starts. */
async function requireFrozenSources(context: RunContext): Promise<void> {
  const { run, plan, workingTreeScanner: scanner } = context;
  const next = plan.stages.find(({ name }) => !isSettled(stageState(run, name)));
  if (plan.own_folder || !next) return;
  const isolation = await findIsolation(plan, next);
  if (isolation?.method === 'namespaces') return;
  const view = {
    scanner,
    prefix: '.',
    isCopy: false,
    why: isolation?.reason ?? 'it runs on another machine',
  };
  await checkInputs(context, { views: [view] }, next.inputs);
}

/** Whoever has edited the sources must not think that the run which is under way has the edits. */
async function refuseMovedOn({ run, plan, ledger }: RunContext): Promise<void> {
  const isOnCopies = plan.own_folder ?? run.enforced.some(({ reads }) => reads === 'copies');
  const [path] = isOnCopies ? await movedOnPaths(ledger.state, run, ledger.store.blobs) : [];
  if (path === undefined) return;
  const amend = plan.amendable
    ? `pause it and accept the change with \`tritium amend ${run.id} --reason TEXT\`, `
    : '';
  throw new TritiumError(
    'altered',
    `run ${run.id} is under way on its stored copies, and ${path} has changed since; follow it with --frozen, ${amend}or start a new run with --as NAME`,
  );
}

/** Refuses `isolation: required` where this machine cannot give it, before anything is recorded. */
async function requireIsolation(plan: FrozenPlan): Promise<void> {
  const strict = plan.stages.filter((stage) => isolationOf(plan, stage) === 'required');
  for (const stage of new Map(strict.map((each) => [placementOf(each).name, each])).values())
    await findIsolation(plan, stage);
}

/** Prepares an existing run, step by step. Returns whether it has work left, and throws if it may not continue. */
async function prepareResume(
  scope: Scope,
  run: RunState,
  request: Request<'submit'>,
  notices: string[],
): Promise<boolean> {
  const { runners } = scope;
  const { id, submission, rewind, environment: variables } = request;
  const done = new Set<ResumeStep['do']>();
  for (;;) {
    const context = forRun(scope, run);
    const [isDriven, hasLiveLaunch] = [runners.isDriving(run), guardedLaunches(run).size > 0];
    const facts = {
      request: id,
      submission,
      rewind,
      isDriven,
      hasLiveLaunch,
      wall: scope.clock().wall,
      done,
    };
    const step = decideResume(run, context.plan, facts);
    done.add(step.do);
    switch (step.do) {
      case 'refuse':
        throw new TritiumError(step.failure.kind, step.failure.message, step.failure);
      case 'stop':
        await runners.requireStopped(run, step.before);
        break;
      case 'wait':
        await runners.finished(run);
        break;
      case 'amend': {
        const reason = 'the inputs that the first stage refused were corrected';
        await applyAmendment(scope, run, submission, { reason, request: `${id}-amend`, keep: [], variables });
        break;
      }
      case 'extend': {
        const reason = `values were added to \`each\`: ${stageList(step.members)}`;
        const options = { reason, request: `${id}-extend`, keep: [], variables, frozen: true };
        await applyAmendment(scope, run, submission, options);
        notices.push(`it was amended, since ${reason}`);
        // A run that had completed was checked as one that starts nothing.
        done.delete('check');
        break;
      }
      case 'retry':
        notices.push(...step.notices);
        if (step.stages.length === 0) break;
        requireSecrets(context.plan, variables);
        scope.ledger.append(run, retryEvents(step.stages));
        scope.ledger.anchor(run);
        done.delete('check');
        break;
      case 'rewind':
        for (const { stage, checkpoints } of step.discards) discardCheckpoints(context, stage, checkpoints);
        break;
      case 'restore':
        await restoreVoidedWork(context);
        break;
      case 'check':
        await checkBeforeResuming(context, request);
        break;
      case 'report':
        await checkReport(context);
        break;
      case 'attach':
        if (!request.frozen && !run.requests.has(id)) await refuseMovedOn(context);
        return true;
      case 'start':
      case 'answer':
        return step.do === 'start';
    }
  }
}

/** Finds or creates the run that the request is about, and says whether it has work left. */
async function admit(
  scope: Scope,
  request: Request<'submit'>,
  notices: string[],
): Promise<{ run: RunState; hasWork: boolean }> {
  const { ledger } = scope;
  const { id, submission, fresh } = request;
  let identity = identify(ledger.state, submission, gatherFolderFacts(ledger, submission));
  const carried = request.carry && openCarry(ledger, request.carry);
  for (;;) {
    const decision = decideSubmit(ledger.state, { request: id, fresh, identity, carried });
    switch (decision.do) {
      case 'refuse':
        throw new TritiumError(decision.failure.kind, decision.failure.message, decision.failure);
      case 'move':
        notices.push(`it has moved here from ${decision.run.folder}`);
        await recordMove(scope, decision.run, request);
        identity = { is: 'same', run: decision.run };
        break;
      case 'resume':
        return { run: decision.run, hasWork: await prepareResume(scope, decision.run, request, notices) };
      case 'create': {
        if (request.frozen)
          throw new TritiumError(
            'input',
            `${submission.folder} has no run to resume; leave out --frozen to start one`,
          );
        const { previous, inheritance: { carry } = {} } = decision;
        if (carry) notices.push(`it goes on from the ${carry.spent_ms / 1000}s that run ${carry.run} spent`);
        if (previous) notices.push(`it takes the place of run ${previous.id}, which stays in the ledger`);
        return { run: await createRun(scope, request, decision), hasWork: true };
      }
    }
  }
}

function whyNothingRan(run: RunState): string {
  return standingOutcome(run) === 'exhausted'
    ? 'nothing ran, since its time is spent'
    : 'nothing ran, since it has finished and nothing that it froze has changed (--fresh runs it again)';
}

export async function submit(scope: Scope, request: Request<'submit'>): Promise<Results['submit']> {
  const { ledger, runners, settings, metrics, hooks } = scope;
  const { folder, plan } = request.submission;
  checkSubmission(scope, request.submission);
  const variables = passedOn(request.environment);
  const submitter = { variables, gpus: await requireGpus(plan, variables), process: request.process };
  await requireIsolation(plan);
  const unmetSettings = await settingsNotice(request.process);
  setFolderUmask(folder, umaskOf(request.process));
  const work = async (): Promise<Results['submit']> => {
    const notices: string[] = [];
    const { run, hasWork } = await admit(scope, request, notices);
    const after = ledger.head.seq;
    if (hasWork) {
      requireSecrets(plan, variables);
      admitEnvironment(forRun(scope, run), variables, request.accept_environment);
      await runners.drive(run, submitter, request.id);
    } else {
      runners.failures.delete(run.id);
      if (!run.requests.has(request.id)) notices.push(whyNothingRan(run));
    }
    const problems = [hasWork ? unmetSettings : undefined, settings.problem, metrics.problem, hooks.problem];
    notices.push(...problems.filter((problem) => problem !== undefined));
    return { status: liveStatus(ledger.home, run), after, notices };
  };
  return runners.inTurn(folder, () => withFolderClaim(ledger.home, folder, work));
}
