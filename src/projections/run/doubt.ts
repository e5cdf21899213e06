/**
 * What a launch wrote after an input changed under it is in doubt. It stays where it is, and is neither sealed nor
 * resumed from until the user keeps it by an amendment or discards it.
 */
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { LedgerEvent } from '../../events/vocabulary.js';
import { demand, plannedStage, stageLaunch, stageState, succeeded } from './rules.js';
import { openAttempt, type Checkpoint, type Doubt, type RunState, type StageState } from './state.js';

/** A launch names this many of the files that changed under it. */
export const MAX_CHANGED_PATHS = 16;

export function changedText(paths: readonly string[]): string {
  return `${paths.join(', ')}${paths.length >= MAX_CHANGED_PATHS ? ' and perhaps others' : ''}`;
}

/** Whether the inputs were seen unchanged after this checkpoint was saved. */
export function isChecked({ uncheckedAfter }: StageState, { seq }: Checkpoint): boolean {
  return seq <= (uncheckedAfter ?? Infinity);
}

export function doubtfulCheckpoints(stage: StageState): Checkpoint[] {
  return stage.doubt ? stage.checkpoints.filter((checkpoint) => !isChecked(stage, checkpoint)) : [];
}

/** Whether it has reported a checkpoint or a record since its inputs were last seen unchanged. */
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
  demand(!stage.doubt, `the inputs of launch ${data.launch} had changed, yet were found unchanged`);
  stage.uncheckedAfter = seq;
  launch.checkedAt = at;
  launch.touched = data.touched;
}

export function recordChange(run: RunState, { data }: LedgerEvent<'input.changed'>): void {
  stageLaunch(run, data);
  const stage = stageState(run, data.stage);
  stage.doubt ??= { paths: [], since: data.since, outputs: [], finished: false };
  demand(
    stage.doubt.paths.push(data.path) <= MAX_CHANGED_PATHS,
    `launch ${data.launch} names too many changed files`,
  );
}

export function holdOutput(run: RunState, plan: FrozenPlan, { data }: LedgerEvent<'output.held'>): void {
  const { stage, launch, ...evidence } = data;
  const { doubt } = stageState(run, stage);
  demand(doubt && succeeded(stageLaunch(run, data)), `launch ${launch} has no finished work in doubt`);
  const next = plannedStage(plan, stage).outputs[doubt.outputs.length];
  demand(next?.path === evidence.path, `${evidence.path} is not the next output of ${stage}`);
  doubt.outputs.push(evidence);
}

export function holdStage(run: RunState, plan: FrozenPlan, { data }: LedgerEvent<'stage.held'>): void {
  const { doubt } = stageState(run, data.stage);
  demand(doubt && succeeded(stageLaunch(run, data)), `launch ${data.launch} has no finished work in doubt`);
  const { outputs, select } = plannedStage(plan, data.stage);
  demand(!select && doubt.outputs.length === outputs.length, `${data.stage} was held without its outputs`);
  doubt.finished = true;
}

export function discardDoubt(run: RunState, { data, seq }: LedgerEvent<'doubt.discarded'>): void {
  const stage = stageState(run, data.stage);
  demand(stage.doubt && stage.state !== 'running', `${stage.name} has no work in doubt to discard`);
  demand(doubtfulCheckpoints(stage).length === 0, `a checkpoint of ${stage.name} is still in doubt`);
  if (hasUncheckedSaves(stage)) {
    demand(!openAttempt(run), `the work of ${stage.name} was discarded unasked`);
    stage.voidRecords.push({ after: stage.uncheckedAfter ?? seq, through: seq });
  }
  if (stage.doubt.finished) Object.assign(stage, { state: 'interrupted', failure: null });
  Object.assign(stage, { doubt: null, uncheckedAfter: null });
  if (openAttempt(run)) return;
  // How far the discarded work got is no longer where the stage stands.
  Object.assign(stage, { progress: null, metrics: new Map() });
  run.amended = true;
}
