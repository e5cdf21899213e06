/** Start, resume and re-attach are one request. */
import { copyFileSync } from 'node:fs';
import { TritiumError } from '../../errors.js';
import type { FrozenPlan } from '../../events/frozen-plan.js';
import { readAnchor } from '../../ledger/anchors.js';
import { guardedLaunches, liveStatus } from '../../ledger/lookup.js';
import { refuseCredentials } from '../../plan/credentials.js';
import { keepingShell } from '../../plan/shell/shell.js';
import { entryExists, joinUntidied } from '../../platform/files/paths.js';
import { setFolderUmask } from '../../platform/files/umask.js';
import { visibleGpus } from '../../platform/gpus.js';
import { digestFile } from '../../platform/hashing/digest.js';
import { folderAnchorPath, folderIdentity } from '../../platform/run-folder.js';
import { policyOf } from '../../projections/run/policy.js';
import { openAttempt, standingOutcome, type RunState } from '../../projections/run/state.js';
import { passedOn, type Submitter } from '../../protocol/environment.js';
import { settingsNotice, umaskOf } from '../../protocol/process-settings.js';
import type { Request, Results } from '../../protocol/requests.js';
import { planChanges } from '../../scheduler/amendment.js';
import { localGpus } from '../../scheduler/decide.js';
import { openCarry, supersededRun } from '../admission/carries.js';
import { withFolderClaim } from '../admission/folder-claim.js';
import { identify, type Identity } from '../admission/identify.js';
import { demandShell } from '../admission/shell.js';
import { restoreVoidedWork } from '../amendments/restore.js';
import { forRun, type RunContext } from '../context.js';
import { acceptanceRemedy, checkRun } from '../integrity/checks.js';
import { refuseDoubt } from '../integrity/doubtful-work.js';
import { discardCheckpoints } from '../integrity/set-aside.js';
import { publishReport } from '../run/actions/attempts.js';
import { hasLivingLaunch } from '../run/orphans.js';
import { demandSecrets } from '../secrets.js';
import { applyAmendment } from './amend.js';
import { createRun, displace, displacedRuns } from './create.js';
import { checkSubmission, type Scope } from './scope.js';

type Submit = Request<'submit'>;

async function submitterOf(plan: FrozenPlan, variables: Record<string, string>): Promise<Submitter> {
  const greediest = plan.stages.reduce((most, stage) => (localGpus(stage) > localGpus(most) ? stage : most));
  const wanted = localGpus(greediest);
  const gpus = wanted > 0 ? await visibleGpus(variables) : [];
  if (gpus.length >= wanted) return { variables, gpus };
  throw new TritiumError(
    'input',
    `stage ${greediest.name} has \`gpus: ${wanted}\`, but ${gpus.length} can be seen; lower it, or check nvidia-smi and CUDA_VISIBLE_DEVICES`,
  );
}

async function recordMove(scope: Scope, run: RunState, { submission }: Submit): Promise<void> {
  const { folder } = submission;
  await scope.runners.finished(run);
  const displaced = displacedRuns(scope, submission, { fresh: false, own: run });
  for (const other of displaced) await scope.runners.demandStopped(other, 'taking its outputs');
  displace(scope, displaced, run.id);
  scope.ledger.append(run, [{ type: 'run.moved', data: { folder, folder_id: folderIdentity(folder) } }]);
  scope.ledger.anchor(run);
}

function startOver(scope: Scope, request: Submit, identity: Identity, notices: string[]): Promise<RunState> {
  const { ledger } = scope;
  const { submission, fresh } = request;
  refuseCredentials(submission, { variables: request.environment });
  demandSecrets(submission.plan, request.environment);
  demandShell(submission.plan, request.environment);
  const previous = 'run' in identity ? identity.run : identity.previous;
  let inheritance = request.carry && openCarry(ledger, request.carry);
  if (identity.is === 'successor' && !fresh) inheritance ??= supersededRun(ledger, identity.of);
  if (inheritance)
    notices.push(
      `it goes on from the ${inheritance.carry.spent_ms / 1000}s that run ${inheritance.carry.run} spent`,
    );
  if (previous) notices.push(`it takes the place of run ${previous.id}, which stays in the ledger`);
  if (identity.is === 'refused' || identity.is === 'successor') {
    // The old anchor is all that speaks for the other ledger's run here.
    const path = folderAnchorPath(submission);
    const { folder } = submission;
    const id = readAnchor(path)?.anchor.runs[0]?.run ?? '';
    if (!scope.ledger.state.runs.has(id) && hasLivingLaunch({ id, folder })) {
      throw new TritiumError(
        'held',
        `a stage of run ${id}, which this ledger lacks, still runs in ${folder}; wait for it, or end it with \`tritium recover ${folder} --reason TEXT\``,
      );
    }
    copyFileSync(path, `${path}.until-${scope.clock().wall}`);
  }
  return createRun(scope, submission, { request: request.id, fresh, previous, inheritance });
}

/** The run that the request is about, created if need be. */
async function runFor(
  scope: Scope,
  request: Submit,
  notices: string[],
): Promise<{ run: RunState; created: boolean }> {
  const identity = identify(scope.ledger, request.submission);
  // Whatever has happened in the folder since, a repeated request must not start over again, or start another's run.
  const startsOver = request.fresh || request.carry !== undefined;
  const own = [...scope.ledger.state.runs.values()].find((run) => run.requests.has(request.id));
  if (own && (startsOver || own.closed)) return { run: own, created: false };
  const carried = request.carry && openCarry(scope.ledger, request.carry).carry;
  if (identity.is === 'refused' && !request.fresh && !carried) throw identity.refusal;
  if (identity.is === 'moved') {
    notices.push(`it has moved here from ${identity.run.folder}`);
    await recordMove(scope, identity.run, request);
  }
  if ('run' in identity) {
    const { run } = identity;
    const succeedsIt = carried !== undefined && run.carry?.id !== carried.id;
    if (!(request.fresh || succeedsIt)) return { run, created: false };
    if (!request.fresh && !run.closed) {
      throw new TritiumError(
        'input',
        `run ${run.id} has already begun here without this carry; leave the carry out, or add --fresh`,
      );
    }
  }
  return { run: await startOver(scope, request, identity, notices), created: true };
}

/** A recipe checks its inputs in its first stage. Correcting what that refused needs no ceremony, but is recorded. */
function awaitsCorrection({ run, plan }: RunContext): boolean {
  const refused = run.attempts.at(-1)?.ended?.failure?.kind === 'input';
  return (
    policyOf(plan).validatesInFirstStage &&
    plan.amendable &&
    refused &&
    ![...run.stages.values()].some(({ state }) => state === 'sealed')
  );
}

async function rewind(scope: Scope, context: RunContext, step: number): Promise<void> {
  await scope.runners.demandStopped(context.run, 'rewinding it');
  const stages = [...context.run.stages.values()].filter(
    ({ state, checkpoints }) => state !== 'sealed' && checkpoints.length > 0,
  );
  const steps = stages.flatMap(({ checkpoints }) =>
    checkpoints.flatMap((checkpoint) => checkpoint.step ?? []),
  );
  if (step !== 0 && !steps.includes(step)) {
    throw new TritiumError(
      'input',
      `no unfinished stage has a checkpoint at step ${step}; rewind to one of ${[0, ...steps].join(', ')}`,
    );
  }
  for (const stage of stages)
    discardCheckpoints(
      context,
      stage,
      stage.checkpoints.filter((each) => (each.step ?? Infinity) > step),
    );
}

/** A finished run's report is written again if it is missing or behind, but an edited one is not passed off as ours. */
async function checkReport(context: RunContext): Promise<void> {
  const { report, folder, attempts } = context.run;
  const path = report && joinUntidied(folder, report.path);
  if (!path || !entryExists(path) || report.through !== attempts.at(-1)?.ended?.seq)
    return publishReport(context);
  if ((await digestFile(path)) === report.digest) return;
  throw new TritiumError(
    'altered',
    `the report ${path} was altered; \`tritium verify\` names the field, and once the file is removed it is written again`,
  );
}

/** Throws unless the run may go on. Returns whether there is anything left to do. */
async function qualify(scope: Scope, run: RunState, request: Submit): Promise<boolean> {
  // A stop that was under way is seen through first, so that this request resumes rather than watches it.
  if (
    run.halting &&
    !(scope.runners.isDriving(run) && guardedLaunches(run).size > 0 && run.halting.outcome === 'failed')
  ) {
    await scope.runners.demandStopped(run, 'resuming it');
  }
  if (!openAttempt(run)) await scope.runners.finished(run);
  if (run.closed) {
    throw new TritiumError(
      'stopped',
      `run ${run.id} is closed (${run.closed.reason}); start again with --fresh`,
    );
  }
  if (awaitsCorrection(forRun(scope, run))) {
    const by = {
      reason: 'the inputs that the first stage refused were corrected',
      request: `${request.id}-amend`,
    };
    await applyAmendment(scope, run, request.submission, { ...by, variables: request.environment });
  }
  const context = forRun(scope, run);
  if (!openAttempt(run)) refuseDoubt(context);
  // A name is only a label, and by default a folder's, so renaming that folder is a move like any other.
  const [change, ...more] = planChanges(context.plan, {
    ...keepingShell(context.plan, request.submission.plan),
    name: context.plan.name,
  });
  if (change !== undefined) {
    const what = more.length > 0 ? `${change}, and ${more.length} more` : change;
    throw new TritiumError(
      'altered',
      `${request.submission.source} is not the plan that run ${run.id} froze: ${what}; ${acceptanceRemedy(context)}`,
    );
  }
  if (request.rewind !== undefined && !run.requests.has(request.id))
    await rewind(scope, context, request.rewind);
  if (openAttempt(run)) return true;

  if (run.amended && (await restoreVoidedWork(context)).length > 0) refuseDoubt(context);
  await checkRun(context);
  const outcome = standingOutcome(run);
  if (outcome === 'completed') await checkReport(context);
  const alreadyApplied = run.requests.has(request.id) && outcome !== undefined;
  return outcome !== 'completed' && outcome !== 'exhausted' && !alreadyApplied;
}

export async function submit(scope: Scope, request: Submit): Promise<Results['submit']> {
  const { ledger, runners } = scope;
  const { folder, plan } = request.submission;
  checkSubmission(scope, request.submission);
  const submitter = { ...(await submitterOf(plan, passedOn(request.environment))), process: request.process };
  const shortfall = await settingsNotice(request.process);
  setFolderUmask(folder, umaskOf(request.process));
  const work = async (): Promise<Results['submit']> => {
    const notices: string[] = [];
    const { run, created } = await runFor(scope, request, notices);
    const goesOn = created || (await qualify(scope, run, request));
    const after = ledger.head.seq;
    if (goesOn) demandSecrets(plan, submitter.variables);
    if (goesOn) await runners.drive(run, submitter, request.id);
    else runners.failures.delete(run.id);
    const troubles = [
      goesOn ? shortfall : undefined,
      scope.settings.problem,
      scope.metrics.problem,
      scope.hooks.problem,
    ];
    notices.push(...troubles.filter((trouble) => trouble !== undefined));
    return { status: liveStatus(ledger.home, run), after, notices };
  };
  return runners.inTurn(folder, () => withFolderClaim(ledger.home, folder, work));
}
