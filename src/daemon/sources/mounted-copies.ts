/** The private tree of copies that is mounted over the inputs of a run that works in place. */
import {
  lstatSync,
  mkdirSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
  type BigIntStats,
} from 'node:fs';
import { dirname, join, posix, relative, resolve } from 'node:path';
import { TritiumError } from '../../errors.js';
import { EvidenceScanner } from '../../evidence/comparison.js';
import { inputRules } from '../../evidence/filters/input-filter.js';
import type { Sandbox } from '../../executors/executor.js';
import { claimedPaths } from '../../plan/layout.js';
import { makeFolder, removeTemporariesIn, syncPath, writeDurably } from '../../platform/files/durable.js';
import { moveDurably } from '../../platform/files/move.js';
import { displayPath, onDisk, readLink } from '../../platform/files/names.js';
import {
  contains,
  entryExists,
  joinUnnormalised,
  namesIn,
  pathIdentity,
  statIfPresent,
} from '../../platform/files/paths.js';
import { withFolderUmask } from '../../platform/files/umask.js';
import { isFolder, PRIVATE_FOLDER, spareTreePath } from '../../platform/run-folder.js';
import type { RunState } from '../../projections/run/state.js';
import { isAtOrUnder, type Shape } from '../../sources/shape.js';
import { Tree, type TreeOptions } from '../../sources/tree.js';
import { upwards } from '../../store/manifest.js';
import type { RunContext } from '../context.js';
import {
  fillDurably,
  layoutPath,
  moveStranger,
  readLayout,
  runPrivateFolder,
  saveLayout,
  treeOptions,
  type Layout,
} from './trees.js';

/** Each mount slows a launch a little. An input that needs more than this is read from the working tree. */
const MAX_MOUNTS = 2000;

/** A tree with this many files is left for the plan's next attempt or run, since writing and deleting it takes noticeable time. */
const SPARE_FROM_FILES = 256;
/** This file marks a tree that an earlier attempt left, and so holds nothing but copies. */
const SPARE_MARK = 'spare';

// These two are called for each file of each walk, where `join` would take a fifth of the time.
function treeFolder({ folder, id }: RunState): string {
  return `${folder}/${PRIVATE_FOLDER}/${id}/sources`;
}

function copyPath(run: RunState, path: string): string {
  const isOutside = posix.isAbsolute(path) || contains('..', path);
  return treeFolder(run) + (isOutside ? `/outside${resolve(run.folder, path)}` : `/project/${path}`);
}

/** The topmost copies to mount. A folder that holds an output, the run's folder or the home is mounted piece by piece. */
function mountRoots({ run, plan, ledger }: RunContext, shape: Shape): string[] {
  const written = [...claimedPaths(plan), '.', ledger.home.path].map((path) =>
    pathIdentity(path, run.folder),
  );
  const rootsAt = (path: string): string[] => {
    if (!shape.folders.has(path)) return shape.files.has(path) ? [path] : [];
    const real = pathIdentity(path, run.folder);
    if (!written.some((each) => contains(real, each))) return [path];
    return [...(shape.folders.get(path) ?? [])].flatMap(rootsAt);
  };
  const roots = new Set(plan.inputs.filter((path) => posix.join(path) === path).flatMap(rootsAt));
  return [...roots].filter((path) => ![...upwards(path)].slice(1).some((above) => roots.has(above)));
}

function linkText(place: string): string | undefined {
  return statIfPresent(place, lstatSync)?.isSymbolicLink() ? readLink(place) : undefined;
}

function isEmpty(place: string, stats: BigIntStats): boolean {
  return stats.isDirectory() ? namesIn(place).length === 0 : stats.isFile() && stats.size === 0n;
}

/** Removes a file or folder that was made only to mount on, unless something has been written there since. */
function removeStandIn(place: string): void {
  const stats = statIfPresent(place, lstatSync);
  if (stats && isEmpty(place, stats)) rmSync(onDisk(place), { recursive: true });
}

function removeHoles(run: RunState, { holes }: Layout): void {
  for (const path of holes) removeStandIn(copyPath(run, path));
}

/** Gives the working tree what a stage wrote among its inputs, as if nothing had been mounted there. */
function handBack(
  context: RunContext,
  { shape, covers }: TreeOptions,
  path: string,
  stats: BigIntStats,
): void {
  const { run } = context;
  const [copy, original] = [copyPath(run, path), joinUnnormalised(run.folder, path)];
  const isTaken = entryExists(original);
  if (stats.isSymbolicLink() && readLink(copy) === linkText(original)) return rmSync(onDisk(copy));
  if (isEmpty(copy, stats) && (isTaken || shape.has(path) || shape.uncopied.has(path)))
    return rmSync(onDisk(copy), { recursive: true });
  if (shape.has(path) || (isTaken && covers(path, stats.isDirectory())))
    return moveStranger(context, relative(run.folder, copy), path);
  // The stage replaced an ignored file.
  if (isTaken) moveStranger(context, path, path);
  withFolderUmask(run.folder, () => moveDurably(copy, original));
}

function openTree(context: RunContext): { tree: Tree; options: TreeOptions } {
  const options: TreeOptions = {
    ...treeOptions(context),
    locate: (path) => copyPath(context.run, path),
    isReserved: () => false,
    onStranger: (path, stats) => handBack(context, options, path, stats),
  };
  return { tree: new Tree(options), options };
}

/** Takes over any tree that the plan's last attempt left, keeping only this run's intact copies. Returns whether there was one. */
async function takeSpareTree({ run }: RunContext, options: TreeOptions): Promise<boolean> {
  const [spare, mark] = [spareTreePath(run), join(treeFolder(run), SPARE_MARK)];
  if (!entryExists(treeFolder(run)) && entryExists(join(spare, SPARE_MARK))) {
    renameSync(spare, treeFolder(run));
    for (const folder of [runPrivateFolder(run), dirname(spare)]) syncPath(folder);
  }
  if (!entryExists(mark)) return false;
  const onStranger = (path: string): void => rmSync(onDisk(copyPath(run, path)), { recursive: true });
  const tree = new Tree({ ...options, onStranger });
  const top = copyPath(run, '.');
  for (const name of isFolder(top) ? namesIn(top) : []) await tree.clear(name);
  await tree.sync();
  rmSync(mark);
  syncPath(treeFolder(run));
  return true;
}

function leaveSpareTree(run: RunState): void {
  for (const folder of [spareTreePath(run), join(treeFolder(run), 'outside')])
    rmSync(folder, { recursive: true, force: true });
  writeDurably(join(treeFolder(run), SPARE_MARK), '');
  renameSync(treeFolder(run), spareTreePath(run));
}

/** Brings the tree up to date. No launch may be reading it. */
export function fillMountedCopies(context: RunContext): Promise<Layout> {
  const { tree, options } = openTree(context);
  return fillDurably(context.run, tree, () => fillRoots(context, tree, options));
}

async function fillRoots(context: RunContext, tree: Tree, options: TreeOptions): Promise<Layout> {
  const { run } = context;
  const { shape } = options;
  const isCleared = await takeSpareTree(context, options);
  const before = readLayout(run);
  const roots = mountRoots(context, shape);
  if (before) removeHoles(run, before);
  const layout: Layout = { mounts: [], holes: [], linked: [], placeholders: before?.placeholders ?? [] };
  for (const root of isCleared ? [] : new Set([...(before?.mounts ?? []), ...roots])) await tree.clear(root);
  // Folders go first, since they are what editors and git cannot displace.
  for (const root of roots.sort(
    (left, right) => Number(shape.files.has(left)) - Number(shape.files.has(right)),
  )) {
    if (layout.mounts.length + layout.holes.length >= MAX_MOUNTS) break;
    makeFolder(dirname(copyPath(run, root)), 0o700);
    const passed = await tree.fill(root);
    if (layout.mounts.length + layout.holes.length + passed.length >= MAX_MOUNTS) continue;
    layout.mounts.push(root);
    for (const { path, isCovered, isFolder: asFolder } of passed) {
      const place = copyPath(run, path);
      // An ignored link is made again, and leads where it does in the working tree.
      const link = isCovered ? undefined : linkText(joinUnnormalised(run.folder, path));
      if (link !== undefined) symlinkSync(onDisk(link), onDisk(place));
      else if (asFolder) mkdirSync(onDisk(place));
      else writeFileSync(onDisk(place), '');
      if (link === undefined) layout.holes.push(path);
      if (!isCovered) layout.linked.push(path);
      tree.added(place);
    }
  }
  return layout;
}

/** Measures the inputs as a launch sees them under its mounts. */
export function mountedScanner({ run, plan, cache, ledger }: RunContext, layout: Layout): EvidenceScanner {
  const [mounts, holes] = [new Set(layout.mounts), new Set([...layout.holes, ...layout.linked])];
  // A frozen file that is gone from the working tree has no hole, and is missing from the tree as well.
  const locate = (path: string): string | undefined =>
    isAtOrUnder(mounts, path) && !(holes.size > 0 && isAtOrUnder(holes, path))
      ? copyPath(run, path)
      : undefined;
  const view = {
    ...(mounts.size > 0 && { locate }),
    linked: new Set([...layout.linked, ...(layout.added ?? [])]),
  };
  return new EvidenceScanner(
    run.folder,
    inputRules(ledger.state, run, plan),
    cache,
    { run, blobs: ledger.store.blobs },
    view,
  );
}

/** Makes something to mount on wherever an input has been deleted from the working tree. */
function makePlaceholders(run: RunState, layout: Layout, root: string): void {
  const asFolder = isFolder(copyPath(run, root));
  for (const path of [...upwards(root)].reverse()) {
    const place = joinUnnormalised(run.folder, path);
    const needsFolder = asFolder || path !== root;
    if (statIfPresent(place)?.isDirectory() === needsFolder) continue;
    if (entryExists(place)) {
      throw new TritiumError(
        'altered',
        `the stored copy of ${displayPath(root)} cannot be mounted, since ${displayPath(path)} is no longer a ${needsFolder ? 'folder' : 'file'}; move that away, and resume with --frozen`,
      );
    }
    layout.placeholders.push(path);
    saveLayout(run, layout);
    if (needsFolder) mkdirSync(onDisk(place));
    else writeFileSync(onDisk(place), '', { flag: 'wx' });
  }
}

/** Returns the mounts for a launch that is about to start. */
export function copyMounts({ run }: RunContext, layout: Layout): Sandbox['mounts'] {
  const inPlace = (path: string): string => joinUnnormalised(run.folder, path);
  withFolderUmask(run.folder, () => layout.mounts.forEach((root) => makePlaceholders(run, layout, root)));
  // An ignored file that is gone must not show as an empty one.
  for (const path of layout.linked.filter((each) => !entryExists(inPlace(each))))
    removeStandIn(copyPath(run, path));
  return [
    ...layout.mounts.map((root) => ({ source: copyPath(run, root), target: inPlace(root) })),
    ...layout.holes
      .filter((path) => entryExists(copyPath(run, path)))
      .map((path) => ({ source: inPlace(path), target: inPlace(path) })),
  ];
}

/** After an attempt: hands back what stages wrote among the copies, and gives up the tree, since the run may never resume. */
export async function tidyMountedCopies(context: RunContext): Promise<void> {
  const { run } = context;
  const layout = readLayout(run);
  removeTemporariesIn(runPrivateFolder(run));
  if (!layout) return;
  const { tree, options } = openTree(context);
  removeHoles(run, layout);
  for (const root of layout.mounts) await tree.clear(root);
  for (const path of layout.placeholders.toReversed()) removeStandIn(joinUnnormalised(run.folder, path));
  if (run.launches.size > 0) return saveLayout(run, { ...layout, placeholders: [] });
  if (options.shape.files.size >= SPARE_FROM_FILES && isFolder(treeFolder(run))) leaveSpareTree(run);
  else rmSync(treeFolder(run), { recursive: true, force: true });
  rmSync(layoutPath(run));
}
