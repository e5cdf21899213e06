/** Finds what `gc` may delete of a run, and why the rest is kept. It changes nothing, so it needs no daemon. */
import { lstatSync, readdirSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import type { FrozenPlan, FrozenStage } from '../../events/frozen-plan.js';
import { readAnchor } from '../../ledger/anchors.js';
import { displayPath } from '../../platform/files/names.js';
import { contains, entryExists, joinUnnormalised, pathIdentity } from '../../platform/files/paths.js';
import { folderAnchorPath, folderIdentity, isFolder } from '../../platform/run-folder.js';
import { planOf, stageState } from '../../projections/run/rules.js';
import {
  isOver,
  openAttempt,
  ownsItsFiles,
  type Checkpoint,
  type RunState,
} from '../../projections/run/state.js';
import { bytecodeFolder } from '../../protocol/environment.js';
import { recoveryEntries } from '../recovery-folder.js';
import { bytesOf, pathsOf, type Garbage, type KeptItem, type RunGarbage } from './garbage.js';
import { IN_DOUBT, isDeletable, READ_ONLY, type GcSource, type RecoveryClassifier } from './recovery.js';
import { isOursToPrune, type References } from './references.js';
import { unusedSourceTrees } from './source-trees.js';

const MAX_CONTENTS_NAMED = 3;
const UNFINISHED = 'the run may still be resumed';

export interface GarbageSearch extends GcSource {
  readonly references: References;
  /** The `recovery/` of the run's folder. */
  readonly recovery: RecoveryClassifier;
  readonly keepCheckpoints: number;
}

type RunSearch = GarbageSearch & { readonly run: RunState; readonly plan: FrozenPlan };
type Candidate = Garbage & { readonly why: string | undefined };

function isRealFolder(path: string): boolean {
  return entryExists(path) && lstatSync(path).isDirectory();
}

/** The bytes that deleting a file frees: none for a symlink, or for a file with another hard link. */
function freedBytes(path: string): number {
  const stats = entryExists(path) ? lstatSync(path) : undefined;
  return stats?.isFile() && stats.nlink === 1 ? stats.size : 0;
}

async function treeBytes(path: string): Promise<number> {
  if (!isRealFolder(path)) return freedBytes(path);
  let bytes = 0;
  for (const name of readdirSync(path)) bytes += await treeBytes(join(path, name));
  await yieldToLoop();
  return bytes;
}

/** Names the first few files or folders that cover `files` and none of `others`. Both are relative to their entry. */
function summarisePaths(files: readonly string[], others: readonly string[]): string[] {
  const shared = new Set(others.flatMap(foldersAbove));
  const counts = new Map<string, number>();
  for (const folder of files.flatMap(foldersAbove)) counts.set(folder, (counts.get(folder) ?? 0) + 1);
  const names = files.map((file) => {
    const own = foldersAbove(file).filter((folder) => !shared.has(folder));
    // The outer folders may only mirror the path that was moved.
    const folder = own.findLast((each) => counts.get(each) === counts.get(own[0] ?? ''));
    return folder === undefined || counts.get(folder) === 1 ? file : `${folder}/`;
  });
  return [...new Set(names)].slice(0, MAX_CONTENTS_NAMED);
}

/** Lists a path's parent folders, outermost first. */
function foldersAbove(path: string): string[] {
  const parent = dirname(path);
  return parent === '.' ? [] : [...foldersAbove(parent), parent];
}

export function isInItsFolder(run: RunState): boolean {
  if (!isFolder(run.folder)) return false;
  const anchored = readAnchor(folderAnchorPath(run))?.anchor.runs[0]?.run;
  return anchored === undefined ? folderIdentity(run.folder) === run.folderId : anchored === run.id;
}

function whySkipped(run: RunState): string | null {
  if (!ownsItsFiles(run)) return `it has no files, as ${String(run.closed?.reason)}`;
  if (openAttempt(run)) return 'it is under way';
  return isInItsFolder(run) ? null : 'its folder is gone, or now holds another run';
}

/** The stages that sealed an output, and all that those need. */
function productiveStages(run: RunState, plan: FrozenPlan): Set<string> {
  const productive = new Set<string>();
  for (const { name, needs } of plan.stages.toReversed()) {
    if (productive.has(name) || stageState(run, name).outputs.length > 0)
      [name, ...needs].forEach((each) => productive.add(each));
  }
  return productive;
}

/** Counts the checkpoints newer than each. After a restart from step 0, the latest and the furthest both rank first. */
function newerCounts(checkpoints: readonly Checkpoint[]): number[] {
  const byStep = checkpoints.toSorted(
    (left, right) => (right.step ?? -1) - (left.step ?? -1) || right.seq - left.seq,
  );
  const further = new Map(byStep.map((checkpoint, count) => [checkpoint, count]));
  return checkpoints.map((checkpoint, index) =>
    Math.min(checkpoints.length - 1 - index, further.get(checkpoint) ?? 0),
  );
}

function* checkpointCandidates({ references, keepCheckpoints, run, plan }: RunSearch): Generator<Candidate> {
  const productive = productiveStages(run, plan);
  const whyKept = (stage: FrozenStage, newer: number, paths: readonly string[]): string | undefined => {
    if (stageState(run, stage.name).doubt) return IN_DOUBT;
    if (!isOver(run)) return UNFINISHED;
    const needed = paths.map((path) => references.whyNeeded(run, 'checkpoint', path)).find(Boolean);
    if (needed !== undefined) return needed;
    if (paths.some((path) => !entryExists(join(run.folder, path))))
      return 'a file is missing, and pruning would hide that from `tritium verify`';
    if (paths.some((path) => !isOursToPrune(run, plan, stage.name, path))) return 'it is not under `keep`';
    if (newer === 0 && run.closed === null && !productive.has(stage.name))
      return 'no output came of it, so it may be the result';
    if (stageState(run, stage.name).releases && keepCheckpoints > 0)
      return 'the stage chose to keep it, and it stays unless you add --keep-checkpoints 0';
    return newer < keepCheckpoints ? 'the newest stay, unless you add --keep-checkpoints 0' : undefined;
  };
  const classified = plan.stages.flatMap((stage) => {
    const { checkpoints } = stageState(run, stage.name);
    const ranks = newerCounts(checkpoints);
    return checkpoints.map(({ seq, step, files }, index) => {
      const paths = files.map(({ path }) => path);
      const why = whyKept(stage, ranks[index] ?? 0, paths);
      return { kind: 'checkpoint', stage: stage.name, step, checkpoint: seq, paths, why } as const;
    });
  });
  const keptPaths = new Set(classified.flatMap(({ paths, why }) => (why === undefined ? [] : paths)));
  const counted = new Set<string>();
  for (const checkpoint of classified) {
    const paths = checkpoint.paths.filter((path) => checkpoint.why !== undefined || !keptPaths.has(path));
    let bytes = 0;
    for (const path of paths.filter((each) => !counted.has(each))) {
      counted.add(path);
      bytes += freedBytes(join(run.folder, path));
    }
    yield { ...checkpoint, paths, bytes };
  }
}

function* cacheCandidates({ references, recipes, run, plan }: RunSearch): Generator<Candidate> {
  const configFolder = pathIdentity(dirname(joinUnnormalised(run.folder, run.source)));
  const whyKept = (path: string, file: string): string | undefined => {
    if (!isOver(run)) return UNFINISHED;
    const stats = lstatSync(file);
    const isShared = !stats.isFile() || stats.nlink > 1 || !contains(configFolder, pathIdentity(file));
    return (
      references.whyNeeded(run, 'cache', path) ??
      (isShared ? `it is linked, or lies outside ${configFolder}, so others may use it` : undefined)
    );
  };
  for (const path of recipes.get(run.recipe)?.caches?.(plan) ?? []) {
    const file = joinUnnormalised(run.folder, path);
    if (entryExists(file)) yield { kind: 'cache', path, bytes: freedBytes(file), why: whyKept(path, file) };
  }
}

/** Runs in one folder share its bytecode cache. Each collects its own part, and the parts that no run uses. */
async function bytecodeCandidates({ state, references, run }: RunSearch): Promise<Candidate[]> {
  const { folder } = run;
  const parent = dirname(bytecodeFolder(run));
  if (!isRealFolder(parent)) return [];
  const sharers = state.runs.find(['folder', folder]).filter(ownsItsFiles);
  const found: Candidate[] = [];
  for (const name of readdirSync(parent).sort()) {
    const cache = join(parent, name);
    const users = sharers.filter((each) => bytecodeFolder(each) === cache);
    if (!isRealFolder(cache) || (users.length > 0 && !users.includes(run))) continue;
    const path = relative(folder, cache);
    const why = users.every(isOver) ? references.whyNeeded(run, 'bytecode', path) : UNFINISHED;
    found.push({ kind: 'bytecode', path, bytes: await treeBytes(cache), why });
  }
  return found;
}

/** Lists each entry of `recovery/` once for its deletable files, and once for each reason to keep others. */
async function recoveryCandidates({ state, references, recovery, run }: RunSearch): Promise<Candidate[]> {
  const isBusy = state.runs.active().some((each) => each.folderId === run.folderId && openAttempt(each));
  const found: Candidate[] = [];
  for (const path of recoveryEntries(run.folder).filter((entry) => recovery.belongsTo(entry, run))) {
    const whyAll = isBusy
      ? 'another run is under way in the folder'
      : (recovery.whyKept(path) ?? references.whyNeeded(run, 'recovery', path));
    const { files } = await recovery.classify(path, whyAll);
    for (const why of new Set(files.length > 0 ? files.map((file) => file.why) : [whyAll])) {
      const these = files.filter((file) => file.why === why);
      const others = files.filter((file) => file.why !== why);
      const inEntry = (file: { path: string }): string => file.path.slice(path.length + 1);
      const holds = summarisePaths(these.map(inEntry), others.map(inEntry)).map(displayPath);
      found.push({ kind: 'recovery', path, holds, bytes: bytesOf(these), why });
    }
  }
  return found;
}

export async function findRunGarbage(search: GarbageSearch, run: RunState): Promise<RunGarbage> {
  const { id, name, folder } = run;
  const runSearch = { ...search, run, plan: planOf(run, search.store.blobs.json) };
  const [skipped, garbage, kept] = [whySkipped(run), [] as Garbage[], [] as KeptItem[]];
  if (skipped !== null) return { id, name, folder, skipped, unfinished: false, garbage, kept };
  for (const { why, ...item } of [
    ...checkpointCandidates(runSearch),
    ...cacheCandidates(runSearch),
    ...(await bytecodeCandidates(runSearch)),
    ...(await unusedSourceTrees(search, run)).map((tree) => ({ kind: 'sources' as const, ...tree })),
    ...(await recoveryCandidates(runSearch)),
  ]) {
    if (why !== undefined) kept.push({ ...item, why });
    else if (pathsOf(item).every((path) => isDeletable(joinUnnormalised(folder, path)))) garbage.push(item);
    else kept.push({ ...item, why: READ_ONLY });
  }
  return { id, name, folder, skipped, unfinished: run.collectingAfter !== null, garbage, kept };
}
