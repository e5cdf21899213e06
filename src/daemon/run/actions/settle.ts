/** Gives an ended stage launch its verdict: sealed, failed or interrupted. Work in doubt is never sealed here. */
import { errorCode, TritiumError, type Failure } from '../../../errors.js';
import type { FrozenStage } from '../../../events/frozen-plan.js';
import type { Evidence } from '../../../events/values.js';
import type { Draft, ExitDoubt } from '../../../events/vocabulary.js';
import { sealedOutputs } from '../../../projections/run/evidence.js';
import { filesOf } from '../../../projections/run/listings.js';
import { plannedStage, stageState } from '../../../projections/run/rules.js';
import { launchEnding, type Launch } from '../../../projections/run/state.js';
import { describeDoubt } from '../../../scheduler/decide-stages.js';
import { failed, verdictOf } from '../../../scheduler/verdict.js';
import type { RunContext } from '../../context.js';
import { abandonOutputs } from '../../integrity/abandoned.js';
import { checkInputs, checkOutputs, evidenceOf, inspectSources } from '../../integrity/checks.js';
import { leftNothingInDoubt } from '../../integrity/doubtful-work.js';
import { syncOutputs } from '../../integrity/late-sync.js';
import { recordSecretFiles } from '../../integrity/secret-files.js';
import { toFailure } from '../../log.js';
import { outputPaths } from '../../sources/created.js';
import { editedLinkTargets } from '../../sources/output-links.js';
import { refuseEscapes, type LaunchContext } from './launch.js';
import { makeSelection } from './select.js';

/** Hashes the stage's sources before it seals, since stamps can miss a change. */
async function checkDigests(context: LaunchContext, stage: FrozenStage, launch: Launch): Promise<void> {
  const views = context.sources.views(launch);
  if (stage.select) {
    await checkInputs(context, { views }, stage.inputs);
    return checkOutputs(context, sealedOutputs(context.run, stage.needs));
  }
  const difference = await inspectSources(context, views, stage, context.inputChecks.verified(launch.launch));
  if (difference) context.inputChecks.recordChanges(launch, [difference.path]);
}

/** The events that seal a stage, or that hold its finished work while it is in doubt. */
async function seal(
  context: LaunchContext,
  stage: FrozenStage,
  launch: Launch,
  exit?: ExitDoubt,
): Promise<Draft[]> {
  const { run, plan, ledger, scanner } = context;
  const of = { stage: stage.name, launch: launch.launch };
  const paths = outputPaths(context, stage);
  if (launchEnding(launch)?.phase === 'sync') {
    // What the guard could not sync may not have survived the reboot.
    if (launch.clock.boot !== context.clock().boot)
      return [{ type: 'stage.interrupted', data: { ...of, by: 'crash' } }];
    syncOutputs(run.folder, stage.name, paths);
  }
  await checkDigests(context, stage, launch);
  refuseEscapes(context, paths);
  const drafts = makeSelection(context, stage, launch.launch);
  const outputs: Evidence[] = [];
  for (const path of paths) {
    const measured = await scanner.output(path);
    if (!measured) {
      const advice = exit ? `${exit.reason}; ${exit.remedy}` : 'correct the command or `outputs`';
      throw new TritiumError(
        'stage',
        `stage ${stage.name} exited 0 but did not write its output ${path}; ${advice}`,
      );
    }
    const edited = launch.reads === 'copies' ? editedLinkTargets(context, path, measured) : [];
    if (edited.length > 0) context.inputChecks.recordChanges(launch, edited);
    const evidence = evidenceOf(ledger, path, measured);
    await recordSecretFiles(context, () => filesOf(evidence, ledger.store.blobs.json));
    outputs.push(evidence);
  }
  const { doubt } = stageState(run, stage.name);
  const isHeld = doubt !== null || exit !== undefined;
  // The inputs were unchanged to the end, so the checkpoints stay valid even if the outputs are discarded.
  if (exit && !doubt) drafts.push({ type: 'launch.checked', data: { ...of, touched: launch.touched } });
  for (const output of outputs)
    drafts.push({ type: isHeld ? 'output.held' : 'evidence.recorded', data: { ...of, ...output } });
  if (!isHeld) return [...drafts, { type: 'stage.sealed', data: of }];
  const failure = describeDoubt(run, plan, stage.name, { paths: doubt?.paths ?? [], exit, finished: true });
  return [...drafts, { type: 'stage.held', data: of }, failed(launch, failure)];
}

/**
 * Whether a seal that could not be written is retried, so that finished work is not lost. A full disk is waited for.
 * Any other disk error gets one more try, since it may be an output that can no longer be read.
 */
function maySealLater({ run }: RunContext, error: unknown, { kind }: Failure): boolean {
  const lacksSpace = /^(ENOSPC|EDQUOT|SQLITE_FULL)$/.test(errorCode(error) ?? '');
  return lacksSpace ? run.halting?.outcome !== 'cancelled' : kind === 'storage' && !run.halting;
}

/** Records an ended launch's verdict. With `tidy`, the outputs of an unfinished launch are moved to recovery/. */
export async function settleLaunch(context: LaunchContext, launch: Launch, tidy: boolean): Promise<void> {
  const { run, plan, ledger, log } = context;
  const stage = plannedStage(plan, launch.name);
  await context.inputChecks.check(launch);
  const verdict = verdictOf(run, launch);
  const drafts: Draft[] =
    verdict && verdict.type !== 'in doubt'
      ? [verdict]
      : await seal(context, stage, launch, verdict?.data).catch((error: unknown) => {
          const failure = toFailure(error, log);
          if (maySealLater(context, error, failure)) throw error;
          return [failed(launch, failure)];
        });
  const isFinished = drafts.some(({ type }) => type === 'stage.sealed' || type === 'stage.held');
  const state = stageState(run, stage.name);
  if (!isFinished && (await leftNothingInDoubt(context, state)))
    drafts.push({ type: 'doubt.discarded', data: { stage: stage.name } });
  ledger.append(run, drafts);
  if (!isFinished) await abandonOutputs(context, stage, launch.launch, tidy);
}
