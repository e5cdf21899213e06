/** Finds what `gc` may take of a run, and why the rest stays. It changes nothing, so it needs no daemon. */
import { lstatSync, readdirSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import type { FrozenPlan, FrozenStage } from '../../events/frozen-plan.js';
import { readAnchor } from '../../ledger/anchors.js';
import type { BlobSource } from '../../ledger/blobs.js';
import { displayPath } from '../../platform/files/names.js';
import { contains, entryExists, joinUntidied, pathIdentity } from '../../platform/files/paths.js';
import { folderAnchorPath, folderIdentity, isFolder } from '../../platform/run-folder.js';
import { planOf, stageState } from '../../projections/run/rules.js';
import {
  isOver,
  openAttempt,
  ownsItsFiles,
  type Checkpoint,
  type LedgerState,
  type RunState,
} from '../../projections/run/state.js';
import { bytecodeFolder } from '../../protocol/environment.js';
import type { RulesByRecipe } from '../../recipes/recipe.js';
import { recoveryEntries } from '../recovery-folder.js';
import { bytesOf, pathsOf, type Garbage, type RunGarbage, type Spared } from './garbage.js';
import { isOursToPrune, type Names } from './names.js';
import { IN_DOUBT, isDeletable, READ_ONLY, type JudgedFile, type Recovery } from './recovery.js';

const MAX_CONTENTS_NAMED = 3;
const UNFINISHED = 'the run may still be resumed';

export interface Survey {
  readonly state: LedgerState;
  readonly recipes: RulesByRecipe;
  readonly blobs: BlobSource;
  readonly names: Names;
  /** That of the run's folder. */
  readonly recovery: Recovery;
  readonly keepCheckpoints: number;
}

type Finding = Garbage & { readonly why: string | undefined };

function isRealFolder(path: string): boolean {
  return entryExists(path) && lstatSync(path).isDirectory();
}

/** Links are not followed, and a file with another name frees nothing. */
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

/** The first few things that hold these files, and none of `others`. Both are relative to their entry. */
function contentsOf(files: readonly string[], others: readonly string[]): string[] {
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

/** Outermost first. */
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
function fruitfulStages(run: RunState, plan: FrozenPlan): Set<string> {
  const fruitful = new Set<string>();
  for (const { name, needs } of plan.stages.toReversed()) {
    if (fruitful.has(name) || stageState(run, name).outputs.length > 0)
      [name, ...needs].forEach((each) => fruitful.add(each));
  }
  return fruitful;
}

/** How many are newer than each. After a restart from step 0, both the latest and the furthest count as newest. */
function newerCounts(checkpoints: readonly Checkpoint[]): number[] {
  const byStep = checkpoints.toSorted(
    (left, right) => (right.step ?? -1) - (left.step ?? -1) || right.seq - left.seq,
  );
  const further = new Map(byStep.map((checkpoint, count) => [checkpoint, count]));
  return checkpoints.map((checkpoint, index) =>
    Math.min(checkpoints.length - 1 - index, further.get(checkpoint) ?? 0),
  );
}

function* checkpointsOf(
  { names, keepCheckpoints }: Survey,
  run: RunState,
  plan: FrozenPlan,
): Generator<Finding> {
  const fruitful = fruitfulStages(run, plan);
  const whyKept = (stage: FrozenStage, newer: number, paths: readonly string[]): string | undefined => {
    if (stageState(run, stage.name).doubt) return IN_DOUBT;
    if (!isOver(run)) return UNFINISHED;
    const objection = paths.map((path) => names.objection(run, 'checkpoint', path)).find(Boolean);
    if (objection !== undefined) return objection;
    if (paths.some((path) => !entryExists(join(run.folder, path))))
      return 'a file is missing, and pruning would hide that from `tritium verify`';
    if (paths.some((path) => !isOursToPrune(run, plan, stage.name, path))) return 'it is not under `keep`';
    if (newer === 0 && run.closed === null && !fruitful.has(stage.name))
      return 'no output came of it, so it may be the result';
    if (stageState(run, stage.name).releases && keepCheckpoints > 0)
      return 'the stage chose to keep it, and it stays unless you add --keep-checkpoints 0';
    return newer < keepCheckpoints ? 'the newest stay, unless you add --keep-checkpoints 0' : undefined;
  };
  const judged = plan.stages.flatMap((stage) => {
    const { checkpoints } = stageState(run, stage.name);
    const ranks = newerCounts(checkpoints);
    return checkpoints.map(({ seq, step, files }, index) => {
      const paths = files.map(({ path }) => path);
      const why = whyKept(stage, ranks[index] ?? 0, paths);
      return { kind: 'checkpoint', stage: stage.name, step, checkpoint: seq, paths, why } as const;
    });
  });
  const staying = new Set(judged.flatMap(({ paths, why }) => (why === undefined ? [] : paths)));
  const counted = new Set<string>();
  for (const checkpoint of judged) {
    const paths = checkpoint.paths.filter((path) => checkpoint.why !== undefined || !staying.has(path));
    let bytes = 0;
    for (const path of paths.filter((each) => !counted.has(each))) {
      counted.add(path);
      bytes += freedBytes(join(run.folder, path));
    }
    yield { ...checkpoint, paths, bytes };
  }
}

function* cachesOf({ names, recipes }: Survey, run: RunState, plan: FrozenPlan): Generator<Finding> {
  const configFolder = pathIdentity(dirname(joinUntidied(run.folder, run.source)));
  const whyKept = (path: string, file: string): string | undefined => {
    if (!isOver(run)) return UNFINISHED;
    const stats = lstatSync(file);
    const isShared = !stats.isFile() || stats.nlink > 1 || !contains(configFolder, pathIdentity(file));
    return (
      names.objection(run, 'cache', path) ??
      (isShared ? `it is linked, or lies outside ${configFolder}, so others may use it` : undefined)
    );
  };
  for (const path of recipes.get(run.recipe)?.caches?.(plan) ?? []) {
    const file = joinUntidied(run.folder, path);
    if (entryExists(file)) yield { kind: 'cache', path, bytes: freedBytes(file), why: whyKept(path, file) };
  }
}

/** The runs of one folder share the bytecode. Each takes its own, and what is nobody's. */
async function bytecodeOf({ state, names }: Survey, run: RunState): Promise<Finding[]> {
  const { folder } = run;
  const sharers = [...state.runs.values()].filter((each) => each.folder === folder && ownsItsFiles(each));
  const parent = dirname(bytecodeFolder(run));
  const found: Finding[] = [];
  for (const name of isRealFolder(parent) ? readdirSync(parent).sort() : []) {
    const place = join(parent, name);
    const users = sharers.filter((each) => bytecodeFolder(each) === place);
    if (!isRealFolder(place) || (users.length > 0 && !users.includes(run))) continue;
    const path = relative(folder, place);
    const why = users.every(isOver) ? names.objection(run, 'bytecode', path) : UNFINISHED;
    found.push({ kind: 'bytecode', path, bytes: await treeBytes(place), why });
  }
  return found;
}

/** An entry is found once for what may go of it, and once for each reason that the rest stays. */
async function recoveryOf({ state, names, recovery }: Survey, run: RunState): Promise<Finding[]> {
  const isBusy = [...state.runs.values()].some((each) => each.folderId === run.folderId && openAttempt(each));
  const found: Finding[] = [];
  for (const path of recoveryEntries(run.folder).filter((entry) => recovery.belongsTo(entry, run))) {
    const whyAll = isBusy
      ? 'another run is under way in the folder'
      : (recovery.whyKept(path) ?? names.objection(run, 'recovery', path));
    const { files } = await recovery.judge(path, whyAll);
    for (const why of new Set(files.length > 0 ? files.map((file) => file.why) : [whyAll])) {
      const [these, others] = [
        files.filter((file) => file.why === why),
        files.filter((file) => file.why !== why),
      ];
      const inEntry = ({ place }: JudgedFile): string => place.slice(path.length + 1);
      const holds = contentsOf(these.map(inEntry), others.map(inEntry)).map(displayPath);
      found.push({ kind: 'recovery', path, holds, bytes: bytesOf(these), why });
    }
  }
  return found;
}

export async function surveyRun(survey: Survey, run: RunState): Promise<RunGarbage> {
  const { id, name, folder } = run;
  const plan = planOf(run, survey.blobs.json);
  const skipped = whySkipped(run);
  const findings =
    skipped === null
      ? [
          ...checkpointsOf(survey, run, plan),
          ...cachesOf(survey, run, plan),
          ...(await bytecodeOf(survey, run)),
          ...(await recoveryOf(survey, run)),
        ]
      : [];
  const [garbage, kept] = [[] as Garbage[], [] as Spared[]];
  for (const { why, ...item } of findings) {
    if (why !== undefined) kept.push({ ...item, why });
    else if (pathsOf(item).every((path) => isDeletable(joinUntidied(folder, path)))) garbage.push(item);
    else kept.push({ ...item, why: READ_ONLY });
  }
  return {
    id,
    name,
    folder,
    skipped,
    unfinished: skipped === null && run.collectingAfter !== null,
    garbage,
    kept,
  };
}
