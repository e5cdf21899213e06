/** Locates the runs of a home, and checks each one's records and files. */
import { statSync } from 'node:fs';
import { join, posix } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { errorCode, TritiumError } from '../../errors.js';
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { FileDigest } from '../../events/values.js';
import {
  describeDifference,
  differenceOf,
  EvidenceScanner,
  type Difference,
} from '../../evidence/comparison.js';
import { bothDigestsOf, type EvidenceFile } from '../../evidence/files.js';
import { readRange } from '../../formats/bytes.js';
import { readAnchor, type AnchorFile } from '../../ledger/anchors.js';
import { inputRules } from '../../evidence/filters/input-filter.js';
import { findRun } from '../../ledger/lookup.js';
import { replay } from '../../ledger/replay.js';
import { reportOf } from '../../ledger/report-file.js';
import type { EventStore } from '../../ledger/store.js';
import { contains, entryExists, joinUnnormalised, pathIdentity } from '../../platform/files/paths.js';
import { algorithmOf, digestFile } from '../../platform/hashing/digest.js';
import { folderAnchorPath, folderIdentity, isFolder, launchFiles } from '../../platform/run-folder.js';
import { liveCheckpointFiles, liveInputs, sealedOutputs } from '../../projections/run/evidence.js';
import { policyOf } from '../../projections/run/policy.js';
import { planOf, stageState } from '../../projections/run/rules.js';
import { openLaunches, ownsItsFiles, type LedgerState, type RunState } from '../../projections/run/state.js';
import type { RulesByRecipe } from '../../recipes/recipe.js';
import { addRun, report, type ReadTotals, type Verification } from '../findings.js';
import { checkSubjects } from '../ledger/attestations.js';
import { checkReportFile, validateHistory } from './report.js';
import { checkSelections, readMetricFile } from './selections.js';

const MAX_SUBFOLDER_DEPTH = 32;

export interface RunOptions {
  /** Check only this run's files. The whole chain is always checked. */
  readonly run?: string;
  /** Where that run's folder is now. */
  readonly dir?: string;
  readonly evidence?: boolean;
}

/** A run with `folder` set to where its files are now. `recorded` has the ledger's folder, which its report names. */
export interface LocatedRun extends RunState {
  readonly recorded: RunState;
}

export interface Audit {
  readonly store: EventStore;
  readonly found: Verification;
  readonly options: RunOptions;
  readonly recipes: RulesByRecipe;
}

/** Lists where in `dir` the run's folder may be. `dir` may stand for a parent, such as a recipe's config folder. */
export function candidateFolders(dir: string, run: RunState): string[] {
  const names = run.folder.split('/').filter((name) => name !== '' && name !== '..');
  const tails = [[], ...names.slice(-MAX_SUBFOLDER_DEPTH).map((_, index) => names.slice(-1 - index))];
  return tails.map((tail) => pathIdentity([dir, ...tail].join('/')));
}

export function findAnchoredFolder(dir: string, run: RunState): string | undefined {
  return candidateFolders(dir, run).find(
    (folder) => readAnchor(folderAnchorPath({ ...run, folder }))?.anchor.runs[0]?.run === run.id,
  );
}

export function chosenRuns(state: LedgerState, { run, dir }: RunOptions): LocatedRun[] {
  const runs = run === undefined ? [...state.runs.values()] : [findRun(state, run)];
  if (dir === undefined) return runs.map((each) => ({ ...each, recorded: each }));
  const located = runs.flatMap((each) => {
    const folder = findAnchoredFolder(dir, each) ?? (run === undefined ? undefined : pathIdentity(dir));
    return folder === undefined ? [] : [{ ...each, folder, recorded: each }];
  });
  if (located.length > 0) return located;
  throw new TritiumError(
    'input',
    `${pathIdentity(dir)} holds no anchor of a run in this ledger; name the run with --run`,
  );
}

/** Whether the folder at the run's path still belongs to the run. */
function hasItsFolder(run: RunState, anchors: readonly AnchorFile[]): boolean {
  const anchor = anchors.find(({ path }) => path === folderAnchorPath(run))?.anchor;
  return anchor
    ? anchor.runs[0]?.run === run.id
    : isFolder(run.folder) && folderIdentity(run.folder) === run.folderId;
}

async function verifyFiles(audit: Audit, run: LocatedRun): Promise<void> {
  const { store, found, recipes } = audit;
  const { id, folder, recorded, report: written } = run;
  const { blobs } = store;
  const newest = (): RunState => replay(store).state.runs.get(id) ?? recorded;
  await compareFiles(audit, run, newest);
  await checkSubjects(found, { run, blobs }, ({ name }) =>
    bothDigestsOf(joinUnnormalised(folder, name)).catch(() => undefined),
  );
  checkSelections(found, { run, blobs }, ({ path }) => readMetricFile(joinUnnormalised(folder, path)));
  if (!written) return;
  const rules = recipes.get(run.recipe);
  // The daemon writes a newer report before recording it, so the file may be either version.
  await checkReportFile(found, { run: id, path: pathIdentity(written.path, folder) }, [
    () => reportOf(store, recorded, rules, written.through)?.pieces,
    () => reportOf(store, newest(), rules)?.pieces,
  ]);
}

/** Reports a run whose files were asked for, but now belong to another run. */
export function addRunWithoutFiles(found: Verification, run: RunState): void {
  addRun(found, run);
  const message = `the ledger no longer vouches for the files of run ${run.id}, as ${String(run.closed?.reason)}; add --no-evidence to check its history alone`;
  report(found, { subject: 'folder', kind: 'unproven', run: run.id, message });
}

export async function verifyRun(
  audit: Audit,
  run: LocatedRun,
  { anchors, through }: { anchors: readonly AnchorFile[]; through: number },
): Promise<void> {
  const { store, found, options } = audit;
  const { id, folder } = run;
  const notChecked = (why?: string): void => {
    addRun(found, run);
    if (why !== undefined) found.not_established.push(`The files of run ${id} were not checked: ${why}.`);
  };
  validateHistory(found, run, audit.recipes.get(run.recipe), () => store.history(run.recorded, through));
  if (options.evidence === false) return notChecked();
  const named = options.run !== undefined || options.dir !== undefined;
  if (!ownsItsFiles(run)) return named ? addRunWithoutFiles(found, run) : notChecked(run.closed?.reason);
  if (named && !isFolder(folder)) {
    const message = `the folder ${folder} of run ${id} is missing; if it moved, give its new path with --dir`;
    report(found, { subject: 'folder', kind: 'missing', run: id, path: folder, message });
    return notChecked();
  }
  if (!named && !hasItsFolder(run, anchors))
    return notChecked(`its folder ${folder} is gone, or now holds another run`);
  return verifyFiles(audit, run);
}

/** How long a running stage gets to report a checkpoint that it has just overwritten. */
const REPORTING_MS = 1000;

const SPOOL_CHUNK_BYTES = 1 << 20;
const RECORDED_FILES = { input: liveInputs, output: sealedOutputs, checkpoint: liveCheckpointFiles };

async function digestIfPresent(path: string, like: string): Promise<string | null> {
  try {
    return await digestFile(path, algorithmOf(like));
  } catch (error) {
    if (['ENOENT', 'ENOTDIR', 'EISDIR'].includes(errorCode(error) ?? '')) return null;
    throw error;
  }
}

function isInUnreadSpool(run: RunState, digest: string): boolean {
  return openLaunches(run).some(({ launch, spoolOffset }) => {
    const { spool } = launchFiles(run, launch);
    // A flooded spool may be too large to read at once.
    for (let offset = spoolOffset; entryExists(spool); offset += SPOOL_CHUNK_BYTES) {
      const bytes = readRange(spool, offset, SPOOL_CHUNK_BYTES + digest.length);
      if (bytes.includes(digest)) return true;
      if (bytes.length <= SPOOL_CHUNK_BYTES) break;
    }
    return false;
  });
}

/**
 * Whether the stage may have overwritten its only checkpoint, and been stopped before reporting that. Recipes never do
 * so, and neither does a stage with several checkpoints.
 */
function mayBeWrittenInPlace(run: RunState, plan: FrozenPlan, file: FileDigest & { stage: string }): boolean {
  if (!policyOf(plan).overwritesCheckpoints || stageState(run, file.stage).checkpoints.length > 1)
    return false;
  const path = join(run.folder, file.path);
  const changedAt = (entryExists(path) && statSync(path, { throwIfNoEntry: false })?.ctimeMs) || Infinity;
  return plan.stages
    .filter(({ name, keep }) => name === file.stage || keep.some((folder) => contains(folder, file.path)))
    .map(({ name }) => stageState(run, name))
    .some(({ state, lastEndedAt }) => state === 'running' || Math.floor(changedAt) <= (lastEndedAt ?? 0));
}

/** Reads every byte of a run's inputs, sealed outputs and live checkpoints, with no cache, and adds its verdict. */
async function compareFiles({ store, found }: Audit, run: RunState, newest: () => RunState): Promise<void> {
  const read: ReadTotals = { files: 0, bytes: 0, unchecked: [] };
  const unsettled: string[] = [];
  // The daemon may have pruned or replaced the file since the replay.
  const isStillRecorded = (subject: EvidenceFile['subject'], { path, digest }: FileDigest): boolean => {
    const now = newest();
    const files: FileDigest[] = ownsItsFiles(now) ? RECORDED_FILES[subject](now) : [];
    return files.some((file) => file.path === path && file.digest === digest);
  };
  const addProblem = (subject: EvidenceFile['subject'], difference: Difference): void => {
    const path = joinUnnormalised(run.folder, difference.path);
    const kind = difference.found === null ? 'missing' : 'altered';
    const message = `the ${subject} ${describeDifference({ ...difference, path })}`;
    // A file may be an input both by itself and through its folder.
    if (!found.problems.some((each) => each.run === run.id && each.message === message))
      found.problems.push({ subject, kind, run: run.id, path, seq: null, message });
  };

  const plan = planOf(run, store.blobs.json);
  const rules = plan.filters ? inputRules(replay(store).state, run, plan) : plan.ignore;
  const scanner = new EvidenceScanner(run.folder, rules, undefined, { run, blobs: store.blobs });
  for (const subject of ['input', 'output'] as const) {
    for (const recorded of RECORDED_FILES[subject](run)) {
      const measured = await scanner[subject](recorded.path);
      read.files += measured?.entries.filter(({ kind }) => kind === 'file').length ?? 0;
      read.bytes += measured?.bytes ?? 0;
      for (const { path, reason } of measured?.unchecked ?? [])
        read.unchecked.push({ path: posix.join(recorded.path, path), reason });
      const difference = differenceOf(recorded, measured, store.blobs);
      if (difference && isStillRecorded(subject, recorded)) addProblem(subject, difference);
    }
  }

  for (const file of liveCheckpointFiles(run)) {
    const path = join(run.folder, file.path);
    const digest = await digestIfPresent(path, file.digest);
    read.files += digest === null ? 0 : 1;
    read.bytes += statSync(path, { throwIfNoEntry: false })?.size ?? 0;
    if (digest === file.digest) continue;
    const running = openLaunches(run).length > 0;
    if (running) await sleep(REPORTING_MS);
    // Spools are read before the ledger, so a line that moves from a spool to the ledger meanwhile is still seen.
    const announced = digest !== null && isInUnreadSpool(run, digest);
    if (announced || !isStillRecorded('checkpoint', file)) continue;
    const changing = running && (await digestIfPresent(path, file.digest)) !== digest;
    if (changing || mayBeWrittenInPlace(run, plan, file)) unsettled.push(path);
    else addProblem('checkpoint', { path: file.path, expected: file.digest, found: digest });
  }
  addRun(found, run, read);
  for (const path of unsettled) {
    const note = `The checkpoint ${path} is not the one last reported, and its stage may have overwritten it.`;
    found.not_established.push(note);
  }
}
