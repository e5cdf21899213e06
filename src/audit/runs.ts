/** Checks the runs of a home: their recipes' histories, and then their files. */
import { TritiumError } from '../errors.js';
import { bothDigestsOf } from '../evidence/files.js';
import { readAnchor, type AnchorFile } from '../ledger/anchors.js';
import { findRun } from '../ledger/lookup.js';
import { replay } from '../ledger/replay.js';
import { reportOf } from '../ledger/report-file.js';
import type { EventStore } from '../ledger/store.js';
import { joinUntidied, pathIdentity } from '../platform/files/paths.js';
import { folderAnchorPath, folderIdentity, isFolder } from '../platform/run-folder.js';
import { ownsItsFiles, type LedgerState, type RunState } from '../projections/run/state.js';
import type { RulesByRecipe } from '../recipes/recipe.js';
import { checkSubjects } from './attestations.js';
import { verifyEvidence } from './evidence.js';
import { addRun, report, type Verification } from './findings.js';
import { checkReportFile, validateHistory } from './report.js';
import { checkSelections, readFigureFile } from './selections.js';

const DEEPEST_TAIL = 32;

export interface RunOptions {
  /** Check the files of this run alone. The whole chain is always checked. */
  readonly run?: string;
  /** Where that run's folder is now. */
  readonly dir?: string;
  readonly evidence?: boolean;
}

/** A run whose `folder` is where its files are now. Its report names the folder that the ledger has. */
export interface LocatedRun extends RunState {
  readonly recorded: RunState;
}

export interface Audit {
  readonly store: EventStore;
  readonly found: Verification;
  readonly options: RunOptions;
  readonly recipes: RulesByRecipe;
}

/** `dir` is the run's folder, or stands for one above it, as a recipe's config folder may be above its run's. */
export function placesWithin(dir: string, run: RunState): string[] {
  const names = run.folder.split('/').filter((name) => name !== '' && name !== '..');
  const tails = [[], ...names.slice(-DEEPEST_TAIL).map((_, index) => names.slice(-1 - index))];
  return tails.map((tail) => pathIdentity([dir, ...tail].join('/')));
}

export function folderWithin(dir: string, run: RunState): string | undefined {
  return placesWithin(dir, run).find(
    (folder) => readAnchor(folderAnchorPath({ ...run, folder }))?.anchor.runs[0]?.run === run.id,
  );
}

export function chosenRuns(state: LedgerState, { run, dir }: RunOptions): LocatedRun[] {
  const runs = run === undefined ? [...state.runs.values()] : [findRun(state, run)];
  if (dir === undefined) return runs.map((each) => ({ ...each, recorded: each }));
  const there = runs.flatMap((each) => {
    const folder = folderWithin(dir, each) ?? (run === undefined ? undefined : pathIdentity(dir));
    return folder === undefined ? [] : [{ ...each, folder, recorded: each }];
  });
  if (there.length > 0) return there;
  throw new TritiumError(
    'input',
    `${pathIdentity(dir)} holds no anchor of a run in this ledger; name the run with --run`,
  );
}

/** Whether the folder at the run's path is still the run's. */
function hasItsFolder(run: RunState, anchors: readonly AnchorFile[]): boolean {
  const anchor = anchors.find(({ path }) => path === folderAnchorPath(run))?.anchor;
  return anchor
    ? anchor.runs[0]?.run === run.id
    : isFolder(run.folder) && folderIdentity(run.folder) === run.folderId;
}

async function verifyFiles({ store, found, recipes }: Audit, run: LocatedRun): Promise<void> {
  const { id, folder, recorded, report: written } = run;
  const { blobs } = store;
  const newest = (): RunState => replay(store).state.runs.get(id) ?? recorded;
  const { problems, unsettled, ...read } = await verifyEvidence({ store, run, newest });
  addRun(found, run, read);
  found.problems.push(...problems);
  found.not_established.push(
    ...unsettled.map(
      (path) =>
        `The checkpoint ${path} is not the one last reported, and its stage may have written it anew.`,
    ),
  );
  await checkSubjects(found, { run, blobs }, ({ name }) =>
    bothDigestsOf(joinUntidied(folder, name)).catch(() => undefined),
  );
  checkSelections(found, { run, blobs }, ({ path }) => readFigureFile(joinUntidied(folder, path)));
  if (!written) return;
  const rules = recipes.get(run.recipe);
  // The daemon writes a newer report before it records that it did.
  await checkReportFile(found, { run: id, path: pathIdentity(written.path, folder) }, [
    () => reportOf(store, recorded, rules, written.through)?.pieces,
    () => reportOf(store, newest(), rules)?.pieces,
  ]);
}

/** For a run whose files were asked for, but have passed to another run. */
export function addDisowned(found: Verification, run: RunState): void {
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
  if (!ownsItsFiles(run)) return named ? addDisowned(found, run) : notChecked(run.closed?.reason);
  if (named && !isFolder(folder)) {
    const message = `the folder ${folder} of run ${id} is missing; if it moved, name its place with --dir`;
    report(found, { subject: 'folder', kind: 'missing', run: id, path: folder, message });
    return notChecked();
  }
  if (!named && !hasItsFolder(run, anchors))
    return notChecked(`its folder ${folder} is gone, or now holds another run`);
  return verifyFiles(audit, run);
}
