/** Finds what `gc` may take of a run, and why the rest stays. It changes nothing, so it needs no daemon. */
import { accessSync, constants, lstatSync, readdirSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import type { FrozenPlan, FrozenStage } from '../../events/frozen-plan.js';
import { readAnchor } from '../../ledger/anchors.js';
import type { BlobSource } from '../../ledger/blobs.js';
import { recipeOf } from '../../ledger/report-file.js';
import { contains, entryExists, joinUntidied, pathIdentity } from '../../platform/paths.js';
import { folderAnchorPath, folderIdentity, isFolder, RECOVERY_FOLDER } from '../../platform/run-folder.js';
import { hasWritten } from '../../projections/evidence.js';
import { planOf, stageState } from '../../projections/rules.js';
import {
  isOver,
  openAttempt,
  ownsItsFiles,
  type LedgerState,
  type RunState,
} from '../../projections/state.js';
import { bytecodeFolder } from '../environment.js';
import { isOursToPrune } from '../set-aside.js';
import { pathsOf, type Garbage, type RunGarbage, type Spared } from './garbage.js';
import type { Names } from './names.js';

/** The names that tritium gives to the entries of `recovery/`. Anything else there is the user's. */
const RECOVERY_ENTRY = /^(\d{8}T\d{6}Z(-\d+)?|checkpoints-\w{6})$/;
/** A campaign's earlier checkpoints, which its command moves without the daemon. */
const CHECKPOINTS_ENTRY = /checkpoints-\w{6}$/;
const MOST_CONTENTS_NAMED = 3;
const UNFINISHED = 'the run may still be resumed';

export interface Survey {
  readonly state: LedgerState;
  readonly blobs: BlobSource;
  readonly names: Names;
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

/** It passes through folders that hold only a folder, since those mirror the path that was moved. */
function contentsOf(entry: string, below = ''): string[] {
  const names = readdirSync(join(entry, below)).map((name) => join(below, name));
  const [only] = names;
  if (only !== undefined && names.length === 1 && isRealFolder(join(entry, only)))
    return contentsOf(entry, only);
  return below !== '' && names.length !== 1 ? [`${below}/`] : names.sort().slice(0, MOST_CONTENTS_NAMED);
}

function isDeletable(path: string): boolean {
  try {
    accessSync(dirname(path), constants.W_OK);
    return true;
  } catch {
    return false;
  }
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

function* checkpointsOf(
  { names, keepCheckpoints }: Survey,
  run: RunState,
  plan: FrozenPlan,
): Generator<Finding> {
  const fruitful = fruitfulStages(run, plan);
  const whyKept = (stage: FrozenStage, newer: number, paths: readonly string[]): string | undefined => {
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
  const judged = plan.stages.flatMap((stage) =>
    stageState(run, stage.name).checkpoints.map(({ seq, step, files }, index, all) => {
      const paths = files.map(({ path }) => path);
      const why = whyKept(stage, all.length - 1 - index, paths);
      return { kind: 'checkpoint', stage: stage.name, step, checkpoint: seq, paths, why } as const;
    }),
  );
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

function* cachesOf({ names }: Survey, run: RunState, plan: FrozenPlan): Generator<Finding> {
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
  for (const path of recipeOf(run)?.caches?.(plan) ?? []) {
    const file = joinUntidied(run.folder, path);
    if (entryExists(file)) yield { kind: 'cache', path, bytes: freedBytes(file), why: whyKept(path, file) };
  }
}

/** What was in the way of a launch may be the user's own, and then only the user deletes it. */
function whyNotOurs(neighbours: readonly RunState[], entry: string): string | undefined {
  const movers = neighbours.filter(({ recovered }) => recovered.has(entry));
  if (movers.length === 0 && !CHECKPOINTS_ENTRY.test(entry))
    return 'this ledger did not put it there; delete it yourself if you like';
  for (const mover of movers) {
    const earlier = neighbours.slice(0, neighbours.indexOf(mover));
    const stranger = mover.recovered
      .get(entry)
      ?.find((path) => !earlier.some((run) => hasWritten(run, path)));
    if (stranger !== undefined) return `no run wrote that ${stranger}; delete it yourself if you like`;
  }
  return undefined;
}

/** The runs of one folder share `recovery/` and the bytecode. Each takes its own, and what is nobody's. */
async function leftoversOf({ state, names }: Survey, run: RunState): Promise<Finding[]> {
  const { folder } = run;
  const neighbours = [...state.runs.values()].filter((each) => each.folder === folder);
  const sharers = neighbours.filter(ownsItsFiles);
  const foldersIn = (parent: string): string[] =>
    (isRealFolder(join(folder, parent)) ? readdirSync(join(folder, parent)).sort() : [])
      .map((name) => join(parent, name))
      .filter((path) => isRealFolder(join(folder, path)));
  const bytecodeOf = (each: RunState): string => relative(folder, bytecodeFolder(each));
  const found: Finding[] = [];

  for (const path of foldersIn(dirname(bytecodeOf(run)))) {
    const users = sharers.filter((each) => bytecodeOf(each) === path);
    if (users.length > 0 && !users.includes(run)) continue;
    const why = users.every(isOver) ? names.objection(run, 'bytecode', path) : UNFINISHED;
    found.push({ kind: 'bytecode', path, bytes: await treeBytes(join(folder, path)), why });
  }
  for (const path of foldersIn(RECOVERY_FOLDER)) {
    const movers = sharers.filter(({ recovered }) => recovered.has(path));
    const isOurs = movers.length === 0 || movers.includes(run);
    if (!isOurs || !RECOVERY_ENTRY.test(relative(RECOVERY_FOLDER, path))) continue;
    const why = sharers.some(openAttempt)
      ? 'another run is under way in the folder'
      : (whyNotOurs(neighbours, path) ?? names.objection(run, 'recovery', path));
    const entry = join(folder, path);
    found.push({ kind: 'recovery', path, holds: contentsOf(entry), bytes: await treeBytes(entry), why });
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
          ...(await leftoversOf(survey, run)),
        ]
      : [];
  const [garbage, kept] = [[] as Garbage[], [] as Spared[]];
  for (const { why, ...item } of findings) {
    if (why !== undefined) kept.push({ ...item, why });
    else if (pathsOf(item).every((path) => isDeletable(joinUntidied(folder, path)))) garbage.push(item);
    else kept.push({ ...item, why: 'its folder cannot be written' });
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
