/** Fills a run's own folder with copies of its sources, and with links to the rest of its project. */
import { mkdirSync } from 'node:fs';
import { join, posix } from 'node:path';
import { EvidenceScanner } from '../../evidence/comparison.js';
import { inputRules } from '../../evidence/filters/input-filter.js';
import type { Sandbox } from '../../executors/executor.js';
import { claimedPaths } from '../../plan/layout.js';
import { usualResultFolders } from '../../plan/one-line/project.js';
import { removeIfEmpty, removeTemporariesIn } from '../../platform/files/durable.js';
import { isUtf8Path } from '../../platform/files/names.js';
import { contains, entryExists, namesIn, pathIdentity, statIfPresent } from '../../platform/files/paths.js';
import { withFolderUmask } from '../../platform/files/umask.js';
import {
  isFolder,
  PRIVATE_FOLDER,
  PROJECT_LINK,
  RECOVERY_FOLDER,
  RUNS_FOLDER,
  workingTree,
} from '../../platform/run-folder.js';
import { stageState } from '../../projections/run/rules.js';
import { coverage, isAtOrUnder, type Shape } from '../../sources/shape.js';
import { Tree } from '../../sources/tree.js';
import { isCodeFile } from '../../store/manifest.js';
import type { RunContext } from '../context.js';
import { setAside } from '../integrity/set-aside.js';
import { createdPaths } from './created.js';
import { ProjectLinks, readLinkedFolders, removeMirror } from './project-links.js';
import { fillDurably, moveStranger, runPrivateFolder, treeOptions, type Layout } from './trees.js';

/** Measures the inputs as the run's stages see them. */
export function ownFolderScanner(
  { run, plan, cache, ledger }: RunContext,
  linked: readonly string[],
): EvidenceScanner {
  const recorded = { run, blobs: ledger.store.blobs };
  return new EvidenceScanner(run.folder, inputRules(ledger.state, run, plan), cache, recorded, {
    linked: new Set(linked),
    // Nothing tells a one-line run's earlier results from its sources, so it may write over any but code.
    ...(plan.one_line && {
      isOwnWrite: (path) => !isCodeFile(path) && contains(run.folder, pathIdentity(path, run.folder)),
    }),
  });
}

/** What becomes of the files that a one-line run finds in its folder. A carry's successor resumes from them. */
function fateOfCreated({ run, plan }: RunContext): 'kept' | 'stale' | undefined {
  const [stage] = plan.stages;
  if (!plan.one_line || !stage) return undefined;
  const isCarriedOn = run.carry !== null && run.voided.length === 0;
  return isCarriedOn || stageState(run, stage.name).launches > 0 ? 'kept' : 'stale';
}

/** The paths of the project that a one-line run does not see, with the result folders that have appeared since it began. */
function earlierResults({ run, plan }: RunContext, shape: Shape): Set<string> {
  if (!plan.one_line) return new Set();
  const project = workingTree(run, plan);
  const words = plan.stages.flatMap((stage) => stage.run).flatMap((word) => word.split(/[\s=/]/));
  // All folders of a project that was copied elsewhere seem new.
  const isRead = (name: string): boolean =>
    shape.has(name) || shape.uncopied.has(name) || words.includes(name);
  const isNew = (name: string): boolean =>
    Number(statIfPresent(join(project, name))?.birthtimeMs) > run.createdAt;
  return new Set([
    ...plan.one_line.results,
    ...usualResultFolders(project).filter((name) => isNew(name) && !isRead(name)),
  ]);
}

/** Brings the folder up to date. A copy that was edited, and a file that was added among the copies, move to recovery/. */
export function fillOwnFolder(context: RunContext): Promise<Layout> {
  const { run, plan } = context;
  const options = treeOptions(context);
  const { shape, workingTree: project } = options;
  const results = earlierResults(context, shape);
  const claimed = new Set(claimedPaths(plan).map((path) => posix.join(path)));
  const sourceFolders = new Set(shape.folders.keys());
  const inputs = new Set(plan.inputs.map((path) => posix.join(path)));
  // A stage names an input or a top folder itself, and so follows its link.
  const isAmongSources = (path: string): boolean =>
    path.includes('/') && !inputs.has(path) && sourceFolders.has(posix.dirname(path));
  shape.addFolder('.');
  for (const path of claimed) shape.addFolder(posix.dirname(path));
  // A link to the folder above, or its mirror, would show them.
  for (const parent of [...results].map((path) => posix.dirname(path)))
    if (!isAtOrUnder(results, parent) && isFolder(join(project, parent))) shape.addFolder(parent);
  // These parts of the project are not linked, but an input may be in one.
  const unlinked = new Set([RUNS_FOLDER, RECOVERY_FOLDER, ...results]);
  for (const path of shape.uncopied) if (isAtOrUnder(unlinked, path)) shape.addFolder(posix.dirname(path));
  const locate = (path: string): string => join(run.folder, path);
  const isOurs = (path: string): boolean =>
    [PRIVATE_FOLDER, RECOVERY_FOLDER, RUNS_FOLDER].includes(path) || join(project, path) === run.folder;
  const coversCopy = coverage(ownFolderScanner(context, []), plan);
  const keepsCreated = fateOfCreated(context) === 'kept';
  const linkedBefore = new Set(readLinkedFolders(run.folder).map(({ path }) => path));
  const tree = new Tree({
    ...options,
    locate,
    isReserved: (path) => isAtOrUnder(claimed, path) || (isOurs(path) && !shape.has(path)),
    onStranger(path, stats) {
      if (stats.isDirectory() && (plan.one_line ?? (path.includes('/') || linkedBefore.has(path))))
        removeMirror(locate(path));
      if (!entryExists(locate(path)) || (keepsCreated && !isCodeFile(path) && !stats.isSymbolicLink()))
        return;
      if (shape.has(path) || shape.uncopied.has(path) || coversCopy(path, stats.isDirectory()))
        moveStranger(context, path, path);
    },
  });
  return fillDurably(run, tree, () => copyAndLink(context, tree, results, isAmongSources));
}

async function copyAndLink(
  context: RunContext,
  tree: Tree,
  results: ReadonlySet<string>,
  isAmongSources: (path: string) => boolean,
): Promise<Layout> {
  const { run, plan } = context;
  for (const name of namesIn(run.folder)) await tree.clear(name);
  if (fateOfCreated(context) === 'stale') setAside(context, createdPaths(context).filter(isUtf8Path));
  // A run from a copy of the plan file would be another run in the same folder.
  const planFile = posix.basename(run.source);
  const passed = (await tree.fill('.')).filter(
    ({ path, isCovered }) => path !== planFile && (isCovered || !isAtOrUnder(results, path)),
  );
  withFolderUmask(run.folder, () => {
    const links = new ProjectLinks(run.folder, workingTree(run, plan), tree, plan.one_line !== undefined);
    // What is frozen comes first, since only that must be mirrored.
    for (const each of passed.toSorted((left, right) => Number(right.isCovered) - Number(left.isCovered)))
      links.add(each, isAmongSources(each.path));
    const claimed = new Set(claimedPaths(plan));
    for (const path of results) links.addEmpty(path, (each) => isAtOrUnder(claimed, each));
    links.saveLinkedFolders();
  });
  const linked = passed.flatMap(({ path, isCovered }) => (isCovered ? [] : [path]));
  return { mounts: [], holes: [], linked, placeholders: [] };
}

/**
 * Shows the run's folder at its project's path, so that absolute paths lead to the copies. The real project stays
 * reachable through the folder's links, and the real `runs/` at its own path.
 */
export function projectMounts({ run, plan }: RunContext): Sandbox['mounts'] {
  const project = workingTree(run, plan);
  const runs = join(project, RUNS_FOLDER);
  mkdirSync(join(run.folder, RUNS_FOLDER), { recursive: true });
  return [
    { source: '/', target: join(run.folder, PROJECT_LINK) },
    { source: run.folder, target: project },
    { source: runs, target: runs },
  ];
}

/** Removes the mount point that `projectMounts` made, unless a stage has written there. */
export function tidyOwnFolder({ run, plan }: RunContext): void {
  removeTemporariesIn(runPrivateFolder(run));
  if (!claimedPaths(plan).includes(RUNS_FOLDER)) removeIfEmpty(join(run.folder, RUNS_FOLDER));
}
