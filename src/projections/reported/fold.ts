/** Folds what a stage reports through its spool, and what the daemon reads from its event files and its log. */
import type { LedgerEvent } from '../../events/vocabulary.js';
import { readSpoolLine } from '../run/journal.js';
import { assertLegal, stageLaunch, stageState } from '../run/rules.js';
import type { RunState, StageState } from '../run/state.js';
import { holdMetrics, holdParams } from './latest.js';

/** Past this many, a name that a launch reports both itself and through TensorBoard is recorded twice. */
const MAX_OWN_NAMES = 1024;

type Report = LedgerEvent<
  'stage.progress' | 'stage.metric' | 'stage.params' | 'metrics.purged' | 'event_file.damaged'
>;

function runningStage(run: RunState, of: { stage: string; launch: number }): StageState {
  assertLegal(stageLaunch(run, of).status.phase !== 'ended', `a file of launch ${of.launch} was read late`);
  return stageState(run, of.stage);
}

export function recordReport(run: RunState, { type, data }: Report): void {
  const isSpooled = 'offset' in data && data.offset !== undefined;
  const stage = isSpooled
    ? readSpoolLine(run, data as typeof data & { offset: number })
    : runningStage(run, data);
  const own = isSpooled ? stageLaunch(run, data).own : undefined;
  if (type === 'stage.progress') {
    stage.progress = { done: data.done, total: data.total, unit: data.unit };
    if (own) own.progress = true;
  } else if (type === 'stage.metric') {
    holdMetrics(stage, data);
    if (own && own.metrics.size < MAX_OWN_NAMES) for (const name in data.values) own.metrics.add(name);
  } else if (type === 'stage.params') holdParams(stage, data);
}

export function recordEventFile(run: RunState, { data }: LedgerEvent<'event_file.read'>): void {
  const { eventFiles } = runningStage(run, data);
  const before = eventFiles.get(data.file);
  assertLegal(
    data.offset > (before?.offset ?? 0) || data.rewritten,
    `a record of ${data.path} was read twice`,
  );
  eventFiles.set(data.file, data);
}

export function recordLogRead(run: RunState, { data }: LedgerEvent<'log.read'>): void {
  const stage = runningStage(run, data);
  assertLegal(
    stage.logRead?.launch !== data.launch || data.offset >= stage.logRead.offset,
    `the log of launch ${data.launch} was read twice`,
  );
  stage.logRead = data;
}
