/**
 * Work is in doubt if it was written after an input changed, or if its launch exited 0 but may not have completed it.
 * Such work stays in place, and is neither sealed nor resumed from until the user keeps or discards it.
 */
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { LedgerEvent } from '../../events/vocabulary.js';
import { assertLegal, isInsideFolder, plannedStage, stageLaunch, stageState, succeeded } from './rules.js';
import {
  launchEnding,
  openAttempt,
  type Checkpoint,
  type Doubt,
  type RunState,
  type StageState,
} from './state.js';

/** Maximum number of changed files that are recorded for one launch. */
export const MAX_CHANGED_PATHS = 16;

export function changedText(paths: readonly string[]): string {
  return `${paths.join(', ')}${paths.length >= MAX_CHANGED_PATHS ? ' and perhaps others' : ''}`;
}

/** The causes of a doubt, as a clause. `ran` is the subject of "changed while ... ran". */
export function doubtCause(paths: readonly string[], reason: string | undefined, ran: string): string {
  const changed = paths.length > 0 ? [`${changedText(paths)} changed while ${ran} ran`] : [];
  return [...changed, ...(reason === undefined ? [] : [`${ran} exited 0, but ${reason}`])].join(', and ');
}

/** Whether the inputs were seen unchanged after this checkpoint was saved. */
export function isChecked({ uncheckedAfter }: StageState, { seq }: Checkpoint): boolean {
  return seq <= (uncheckedAfter ?? Infinity);
}

export function doubtfulCheckpoints(stage: StageState): Checkpoint[] {
  return stage.doubt ? stage.checkpoints.filter((checkpoint) => !isChecked(stage, checkpoint)) : [];
}

/** Whether the stage has reported a checkpoint or a record since its inputs were last seen unchanged. */
export function hasUncheckedSaves({ lastSaved, uncheckedAfter }: StageState): boolean {
  return lastSaved > (uncheckedAfter ?? Infinity);
}

/** The stages whose launch is over and whose work waits for the user's decision. */
export function stagesInDoubt(run: RunState): (StageState & { doubt: Doubt })[] {
  return [...run.stages.values()].filter(
    (stage): stage is StageState & { doubt: Doubt } => stage.doubt !== null && stage.state !== 'running',
  );
}

export function recordCheck(run: RunState, { data, seq, at }: LedgerEvent<'launch.checked'>): void {
  const launch = stageLaunch(run, data);
  const stage = stageState(run, data.stage);
  assertLegal(!stage.doubt, `the inputs of launch ${data.launch} had changed, yet were found unchanged`);
  stage.uncheckedAfter = seq;
  launch.checkedAt = at;
  launch.touched = data.touched;
}

export function recordChange(run: RunState, { data }: LedgerEvent<'input.changed'>): void {
  stageLaunch(run, data);
  const stage = stageState(run, data.stage);
  stage.doubt ??= { paths: [], since: data.since, outputs: [], finished: false };
  assertLegal(
    stage.doubt.paths.push(data.path) <= MAX_CHANGED_PATHS,
    `launch ${data.launch} names too many changed files`,
  );
}

/** The doubt under which a finished launch is held. The first event that holds it adds the doubt about its exit. */
function beginHold(run: RunState, of: { stage: string; launch: number }): Doubt {
  const launch = stageLaunch(run, of);
  const stage = stageState(run, of.stage);
  const exit = launchEnding(launch)?.doubt;
  if (exit) stage.doubt = { paths: [], since: 0, outputs: [], finished: false, ...stage.doubt, exit };
  assertLegal(stage.doubt && succeeded(launch), `launch ${of.launch} has no finished work in doubt`);
  return stage.doubt;
}

export function holdOutput(run: RunState, plan: FrozenPlan, { data }: LedgerEvent<'output.held'>): void {
  const { stage, launch, ...evidence } = data;
  const doubt = beginHold(run, { stage, launch });
  const { outputs, collects } = plannedStage(plan, stage);
  const isNext = collects
    ? isInsideFolder(evidence.path)
    : outputs[doubt.outputs.length]?.path === evidence.path;
  assertLegal(isNext, `${evidence.path} is not the next output of ${stage}`);
  doubt.outputs.push(evidence);
}

export function holdStage(run: RunState, plan: FrozenPlan, { data }: LedgerEvent<'stage.held'>): void {
  const doubt = beginHold(run, data);
  const { outputs, select, collects } = plannedStage(plan, data.stage);
  assertLegal(
    !select && (collects ?? doubt.outputs.length === outputs.length),
    `${data.stage} was held without its outputs`,
  );
  doubt.finished = true;
}

export function discardDoubt(run: RunState, { data, seq }: LedgerEvent<'doubt.discarded'>): void {
  const stage = stageState(run, data.stage);
  assertLegal(stage.doubt && stage.state !== 'running', `${stage.name} has no work in doubt to discard`);
  assertLegal(doubtfulCheckpoints(stage).length === 0, `a checkpoint of ${stage.name} is still in doubt`);
  if (hasUncheckedSaves(stage)) {
    assertLegal(!openAttempt(run), `the work of ${stage.name} was discarded unasked`);
    stage.voidRecords.push({ after: stage.uncheckedAfter ?? seq, through: seq });
  }
  if (stage.doubt.finished) Object.assign(stage, { state: 'interrupted', failure: null });
  Object.assign(stage, { doubt: null, uncheckedAfter: null });
  if (openAttempt(run)) return;
  // The stage's progress and metrics described the discarded work.
  Object.assign(stage, { progress: null, metrics: new Map() });
  run.amended = true;
}
