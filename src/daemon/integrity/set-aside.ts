/** Moves a run's files aside, and prunes its checkpoints. Each intent is committed before its effect. */
import { rmSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { FrozenStage } from '../../events/frozen-plan.js';
import type { Evidence, FileDigest } from '../../events/values.js';
import { sealedLinkTargets } from '../../evidence/files.js';
import { isOursToPrune, pathAndTarget } from '../../evidence/gc/references.js';
import { moveToRecovery, newRecoveryPath } from '../../evidence/recovery-folder.js';
import type { EventStore } from '../../ledger/store.js';
import { filterOf } from '../../plan/inputs.js';
import { removeIfEmpty, syncPath } from '../../platform/files/durable.js';
import { isVacant } from '../../platform/files/move.js';
import { contains, entryExists, joinUnnormalised, namesIn, overlap } from '../../platform/files/paths.js';
import { stampOf } from '../../platform/files/walk.js';
import { algorithmOf, digestFile } from '../../platform/hashing/digest.js';
import { isFolder } from '../../platform/run-folder.js';
import { liveCheckpointFiles, liveInputs, surplusCheckpoints } from '../../projections/run/evidence.js';
import { checkpointFiles, type ListedFile } from '../../projections/run/listings.js';
import { policyOf } from '../../projections/run/policy.js';
import { plannedStage, planOf, stageState } from '../../projections/run/rules.js';
import type { Checkpoint, RunState, StageState } from '../../projections/run/state.js';
import type { RunContext } from '../context.js';

export function setAside({ ledger, run, clock }: RunContext, paths: readonly string[]): void {
  const { wall } = clock();
  for (const path of paths) {
    if (isVacant(joinUnnormalised(run.folder, path))) continue;
    const to = newRecoveryPath(run.folder, path, wall);
    ledger.append(run, [{ type: 'recovery.moved', data: { path, to } }]);
    moveToRecovery(run.folder, path, to);
  }
}

/** These paths, minus the targets of links in the run's sealed outputs. A folder that holds one is split up. */
export function aroundLinkTargets({ run, ledger }: RunContext, paths: readonly string[]): string[] {
  const present = paths.filter((path) => !isVacant(joinUnnormalised(run.folder, path)));
  const links = present.length > 0 ? sealedLinkTargets(run, ledger.store.blobs) : [];
  const targets = links.flatMap(({ places }) => places);
  const around = (path: string): string[] => {
    const place = join(run.folder, path);
    if (targets.some((target) => contains(target, place))) return [];
    if (!targets.some((target) => contains(place, target))) return [path];
    return namesIn(place).flatMap((name) => around(`${path}/${name}`));
  };
  return present.flatMap(around);
}

export function movableOutputs({ outputs }: FrozenStage): string[] {
  return outputs.filter(({ atomic }) => !atomic).map(({ path }) => path);
}

function commitDrop(
  { ledger, run }: RunContext,
  stage: StageState,
  dropped: readonly Checkpoint[],
  as: 'pruned' | 'discarded',
): void {
  ledger.append(
    run,
    dropped.map(({ seq }) => ({
      type: 'checkpoint.dropped',
      data: { stage: stage.name, checkpoint: seq, as },
    })),
  );
}

/** The paths that only the dropped checkpoints used, and that may therefore be removed. */
function freedPaths({ run, plan }: RunContext, stage: StageState, files: readonly FileDigest[]): string[] {
  const stillNamed = new Set(liveCheckpointFiles(run).map(({ path }) => path));
  return files
    .map(({ path }) => path)
    .filter((path) => !stillNamed.has(path) && isOursToPrune(run, plan, stage.name, path));
}

function filesOf(checkpoints: readonly Checkpoint[]): FileDigest[] {
  return checkpoints.flatMap(({ files }) => files);
}

/** The paths here that other runs froze as inputs, except folders with live checkpoints, which change anyway. */
function pathsFrozenByOtherRuns({ ledger, run }: RunContext): string[] {
  const { json } = ledger.store.blobs;
  // Of `.` or a glob's folder, only the listed files are inputs.
  const placesOf = (other: RunState, input: Evidence): string[] => {
    const roots = pathAndTarget(other.folder, input.path);
    if (!filterOf(planOf(other, json), input.path)) return roots;
    const near = [...new Set(roots)].filter((root) => overlap(root, run.folder));
    return near.flatMap((root) => (json(input.digest) as ListedFile[]).map(({ path }) => join(root, path)));
  };
  const { runs } = ledger.state;
  const near = new Set<number>();
  // Any input may be a link into this folder, so each is followed, but only the runs that come near are read.
  for (const [input, seq] of runs.indexed('input')) {
    const [folder = '', path = ''] = input.split('\0');
    if (pathAndTarget(folder, path).some((root) => overlap(root, run.folder))) near.add(seq);
  }
  const places = [...near]
    .map((seq) => runs.at(seq))
    .filter((other) => other !== run)
    .flatMap((other) => liveInputs(other).flatMap((input) => placesOf(other, input)))
    .filter((place) => contains(run.folder, place));
  const live = places.length > 0 ? liveCheckpointFiles(run).map(({ path }) => join(run.folder, path)) : [];
  return places.filter((place) => !live.some((file) => contains(place, file)));
}

/** Whether each listing that has been read has a link in it. */
const listingsWithLinks = new Map<string, boolean>();

/** The targets of links in sealed outputs, which count as part of those outputs. */
function sealedLinkPaths({ ledger: { state, store } }: RunContext): string[] {
  const linking = new Set<number>();
  for (const [digest, seq] of state.runs.indexed('listing')) {
    const hasLinks =
      listingsWithLinks.get(digest) ??
      (store.blobs.json(digest) as ListedFile[]).some(({ link }) => link !== undefined);
    listingsWithLinks.set(digest, hasLinks);
    if (hasLinks) linking.add(seq);
  }
  return [...linking].flatMap((seq) =>
    sealedLinkTargets(state.runs.at(seq), store.blobs).flatMap(({ places }) => places),
  );
}

export function removeFiles(context: RunContext, stage: StageState, files: readonly FileDigest[]): void {
  const { folder } = context.run;
  const { keep } = plannedStage(context.plan, stage.name);
  const borrowed = files.length > 0 ? [...pathsFrozenByOtherRuns(context), ...sealedLinkPaths(context)] : [];
  const paths = freedPaths(context, stage, files).filter(
    (path) => !pathAndTarget(folder, path).some((file) => borrowed.some((place) => contains(place, file))),
  );
  for (const path of paths) rmSync(join(folder, path), { force: true });
  for (const parent of new Set(paths.map(dirname))) {
    if (isFolder(join(folder, parent))) syncPath(join(folder, parent));
    for (
      let above = parent;
      above !== '.' && !keep.some((root) => contains(above, root));
      above = dirname(above)
    )
      removeIfEmpty(join(folder, above));
  }
}

/** The files that match their digests, and were not written while the others were being hashed. */
async function unchangedFiles(run: RunState, files: readonly FileDigest[]): Promise<FileDigest[]> {
  const stamp = ({ path }: FileDigest): string | undefined => {
    const file = joinUnnormalised(run.folder, path);
    const stats = entryExists(file) ? statSync(file, { bigint: true, throwIfNoEntry: false }) : undefined;
    return stats && stampOf(stats);
  };
  const before = new Map<FileDigest, string | undefined>();
  for (const file of files) {
    const seen = stamp(file);
    if (await isAsRecorded(run, file)) before.set(file, seen);
  }
  return [...before].flatMap(([file, seen]) => (stamp(file) === seen ? [file] : []));
}

export async function pruneCheckpoints(context: RunContext, stage: StageState): Promise<void> {
  const { keep_checkpoints } = plannedStage(context.plan, stage.name);
  const surplus = surplusCheckpoints(stage, keep_checkpoints);
  commitDrop(context, stage, surplus, 'pruned');
  // The user may have replaced a file, and the stage may be writing its next checkpoint there already.
  removeFiles(context, stage, await unchangedFiles(context.run, filesOf(surplus)));
}

/** The files of the checkpoint that this event saved, live or not. */
export function savedFiles(store: EventStore, seq: number): FileDigest[] {
  const [event] = store.events({ after: seq - 1, through: seq });
  return event?.type === 'checkpoint.saved' ? checkpointFiles(event.data, store.blobs.json) : [];
}

export async function isAsRecorded({ folder }: RunState, { path, digest }: FileDigest): Promise<boolean> {
  const file = joinUnnormalised(folder, path);
  const isFile = entryExists(file) && statSync(file, { throwIfNoEntry: false })?.isFile() === true;
  return isFile && (await digestFile(file, algorithmOf(digest))) === digest;
}

/** The files of what was pruned since the stage's oldest live checkpoint was saved, which includes the last pruning. */
function recentlyPrunedFiles(
  { ledger: { store }, run }: RunContext,
  { name, checkpoints }: StageState,
): FileDigest[] {
  const pruned: number[] = [];
  for (const { type, data } of store.events({ run: run.id, after: checkpoints[0]?.seq })) {
    if (type === 'checkpoint.dropped' && data.stage === name && data.as === 'pruned')
      pruned.push(data.checkpoint);
  }
  return pruned.flatMap((seq) => savedFiles(store, seq));
}

/** Deletes files that an earlier attempt recorded as pruned and then crashed before deleting, if they are unchanged. */
export async function finishPruning(context: RunContext): Promise<void> {
  const { run, plan } = context;
  for (const { name, keep_checkpoints } of plan.stages) {
    const stage = stageState(run, name);
    if (!stage.releases && (keep_checkpoints === null || stage.checkpoints.length === 0)) continue;
    for (const file of recentlyPrunedFiles(context, stage)) {
      if (await isAsRecorded(run, file)) removeFiles(context, stage, [file]);
    }
  }
}

export function discardCheckpoints(
  context: RunContext,
  stage: StageState,
  dropped: readonly Checkpoint[],
): void {
  commitDrop(context, stage, dropped, 'discarded');
  setAside(context, freedPaths(context, stage, filesOf(dropped)));
}

/** Moves aside a recipe's checkpoints, which have no folder of their own. `keep` folders move at the next launch. */
export function clearLooseCheckpoints(context: RunContext, stages: Iterable<StageState>): void {
  if (!policyOf(context.plan).hasLooseCheckpoints) return;
  for (const stage of stages) {
    // The checkpoints of a stage that an amendment has reset stay on record, so that amending back can restore them.
    const isReset = context.run.stages.get(stage.name) !== stage;
    if (isReset) setAside(context, freedPaths(context, stage, filesOf(stage.checkpoints)));
    else discardCheckpoints(context, stage, [...stage.checkpoints]);
  }
}
