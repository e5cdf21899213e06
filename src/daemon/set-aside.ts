/** The only code that moves or deletes a run's files. Each intent is committed before its effect. */
import { rmdirSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { FrozenStage } from '../events/frozen-plan.js';
import { moveToRecovery, recoveryPlace } from '../ledger/recovery-folder.js';
import { contains, entryExists, joinUntidied, pathIdentity } from '../platform/paths.js';
import { liveCheckpointFiles } from '../projections/evidence.js';
import { plannedStage } from '../projections/rules.js';
import type { Checkpoint, StageState } from '../projections/state.js';
import type { RunContext } from './context.js';

export function setAside({ ledger, run, clock }: RunContext, paths: readonly string[]): void {
  const { wall } = clock();
  for (const path of paths) {
    if (!entryExists(joinUntidied(run.folder, path))) continue;
    const to = recoveryPlace(run.folder, path, wall);
    ledger.append(run, [{ type: 'recovery.moved', data: { path, to } }]);
    moveToRecovery(run.folder, path, to);
  }
}

export function movableOutputs({ outputs }: FrozenStage): string[] {
  return outputs.filter(({ atomic }) => !atomic).map(({ path }) => path);
}

/** Commits the drop, and gives the files that are the checkpoints' alone and so may go. */
function drop(
  context: RunContext,
  stage: StageState,
  dropped: readonly Checkpoint[],
  as: 'pruned' | 'discarded',
): string[] {
  const { ledger, run, plan } = context;
  ledger.append(
    run,
    dropped.map(({ seq }) => ({
      type: 'checkpoint.dropped',
      data: { stage: stage.name, checkpoint: seq, as },
    })),
  );
  const stillNamed = new Set(liveCheckpointFiles(run).map(({ path }) => path));
  // A user's stage may name any file as a checkpoint, but only those under its `keep` are ours to remove.
  const roots = plan.recipe === null ? plannedStage(plan, stage.name).keep : ['.'];
  const isOurs = (path: string): boolean =>
    roots.some((root) => contains(pathIdentity(root, run.folder), pathIdentity(path, run.folder)));
  return dropped
    .flatMap(({ files }) => files.map(({ path }) => path))
    .filter((path) => !stillNamed.has(path) && isOurs(path));
}

function removeIfEmpty(folder: string): void {
  try {
    rmdirSync(folder);
  } catch {
    // It holds something else.
  }
}

export function pruneCheckpoints(context: RunContext, stage: StageState): void {
  const { keep, keep_checkpoints } = plannedStage(context.plan, stage.name);
  const surplus = stage.checkpoints.slice(0, -(keep_checkpoints ?? Infinity));
  for (const path of drop(context, stage, surplus, 'pruned')) {
    rmSync(join(context.run.folder, path), { force: true });
    if (dirname(path) !== '.' && !keep.includes(dirname(path)))
      removeIfEmpty(join(context.run.folder, dirname(path)));
  }
}

export function discardCheckpoints(
  context: RunContext,
  stage: StageState,
  dropped: readonly Checkpoint[],
): void {
  setAside(context, drop(context, stage, dropped, 'discarded'));
}

/** A recipe's checkpoints lie loose in its folder. A user's go with their `keep` folder, at the next launch. */
export function clearLooseCheckpoints(context: RunContext, stages: Iterable<StageState>): void {
  if (context.plan.recipe === null) return;
  for (const stage of stages) discardCheckpoints(context, stage, [...stage.checkpoints]);
}
