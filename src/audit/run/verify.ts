/** Locates the runs of a home, and checks each one's records and files. */
import { TritiumError } from '../../errors.js';
import type { Anchor } from '../../events/statements.js';
import { isSuperseded, type Displacements } from '../../evidence/displacement.js';
import { bothDigestsOf } from '../../evidence/files.js';
import { readAnchor } from '../../ledger/anchors.js';
import { findRun } from '../../ledger/lookup.js';
import { reportOf } from '../../ledger/report-file.js';
import { pathIdentity } from '../../platform/files/paths.js';
import { folderAnchorPath, folderIdentity, isFolder } from '../../platform/run-folder.js';
import { ownsItsFiles, type LedgerState, type RunState } from '../../projections/run/state.js';
import type { RulesByRecipe } from '../../recipes/recipe.js';
import { addRun, report, type SourcesVerdict, type Verification } from '../findings.js';
import { checkSubjects } from '../ledger/attestations.js';
import { FileCheck, type FileAudit } from './file-check.js';
import { checkCheckpoints, checkOutputs } from './outputs.js';
import { checkReportFile, validateHistory } from './report.js';
import { checkSelections, readMetricFile } from './selections.js';
import { checkCopies, checkInputs } from './sources.js';
import { checkSupersededFiles } from './superseded.js';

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

export interface Audit extends FileAudit {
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
function hasItsFolder(run: RunState, anchors: ReadonlyMap<string, Anchor>): boolean {
  const anchor = anchors.get(folderAnchorPath(run));
  return anchor
    ? anchor.runs[0]?.run === run.id
    : isFolder(run.folder) && folderIdentity(run.folder) === run.folderId;
}

async function verifyFiles(
  { store, found, recipes }: Audit,
  check: FileCheck,
  { recorded }: LocatedRun,
  { isNamed, copies }: { isNamed: boolean; copies: SourcesVerdict | undefined },
): Promise<void> {
  const { run, locator, newest } = check;
  const { id, folder, report: written } = run;
  const { blobs } = store;
  const moved_on = await checkInputs(check);
  await (isSuperseded(run) ? checkSupersededFiles(check, isNamed) : checkOutputs(check));
  const unsettled = isSuperseded(run) ? [] : await checkCheckpoints(check);
  const sources = copies && { ...copies, moved_on };
  addRun(found, run, check.read, { sources, displaced: locator.displacement?.outputs() });
  for (const path of unsettled) {
    const note = `The checkpoint ${path} is not the one last reported, and its stage may have overwritten it.`;
    found.not_established.push(note);
  }
  await checkSubjects(found, { run, blobs }, ({ name }) =>
    bothDigestsOf(locator.inFolder(name)).catch(() => undefined),
  );
  checkSelections(found, { run, blobs }, ({ path }) => readMetricFile(locator.inFolder(path)));
  // A superseded run's report has been replaced by its successor's.
  if (!written || isSuperseded(run)) return;
  const rules = recipes.get(run.recipe);
  // The daemon writes a newer report before recording it, so the file may be either version.
  await checkReportFile(found, { run: id, path: pathIdentity(written.path, folder) }, [
    () => reportOf(store, recorded, rules, written.through)?.pieces,
    () => reportOf(store, newest(), rules)?.pieces,
  ]);
}

/** Reports a run whose files were asked for, but now belong to another run. */
export function reportRunWithoutFiles(found: Verification, run: RunState): void {
  const message = `the ledger no longer vouches for the files of run ${run.id}, as ${String(run.closed?.reason)}; add --no-evidence to check its history alone`;
  report(found, { subject: 'folder', kind: 'unproven', run: run.id, message });
}

export async function verifyRun(
  audit: Audit,
  run: LocatedRun,
  home: {
    anchors: ReadonlyMap<string, Anchor>;
    through: number;
    state: LedgerState;
    displacements: Displacements;
  },
): Promise<void> {
  const { store, found, options } = audit;
  const { id, folder } = run;
  validateHistory(found, run, audit.recipes.get(run.recipe), () => store.history(run.recorded, home.through));
  if (options.evidence === false) return addRun(found, run);
  const check = new FileCheck(audit, run, home.state, home.displacements);
  const copies = run.manifests.length > 0 ? await checkCopies(check) : undefined;
  const isNamed = options.run !== undefined || options.dir !== undefined;
  const hasFolder = isNamed || isSuperseded(run) ? isFolder(folder) : hasItsFolder(run, home.anchors);
  if (hasFolder && (ownsItsFiles(run) || isSuperseded(run)))
    return verifyFiles(audit, check, run, { isNamed, copies });

  addRun(found, run, undefined, { sources: copies });
  if (!isNamed) {
    const why = ownsItsFiles(run)
      ? `its folder ${folder} is gone, or now holds another run`
      : run.closed?.reason;
    const but = copies?.copies ? ', except for its stored copies' : '';
    found.not_established.push(`The files of run ${id} were not checked${but}: ${String(why)}.`);
  } else if (ownsItsFiles(run)) {
    const message = `the folder ${folder} of run ${id} is missing; if it moved, give its new path with --dir`;
    report(found, { subject: 'folder', kind: 'missing', run: id, path: folder, message });
  } else {
    reportRunWithoutFiles(found, run);
  }
}
