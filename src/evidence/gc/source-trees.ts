/** Finds the private trees of copies that runs left behind, in a crash or for their plan's next attempt. */
import { join, relative } from 'node:path';
import { entryExists, namesIn } from '../../platform/files/paths.js';
import { walk } from '../../platform/files/walk.js';
import { digestFile } from '../../platform/hashing/digest.js';
import { isFolder, PRIVATE_FOLDER, spareTreePath } from '../../platform/run-folder.js';
import type { RunState } from '../../projections/run/state.js';
import { copiesOf } from '../../store/kept-copies.js';
import type { GcSource } from './recovery.js';

export interface SourceTree {
  /** Relative to the run's folder. */
  readonly path: string;
  readonly bytes: number;
  /** Why it must be kept, if it must. */
  readonly why: string | undefined;
}

/** A tree may be deleted only if every file in it is empty, or has the content of one of its run's stored copies. */
async function inspectTree(
  { store }: GcSource,
  owner: RunState,
  root: string,
): Promise<Omit<SourceTree, 'path'>> {
  const { kept, pruned } = copiesOf(owner, store.blobs.json);
  let bytes = 0;
  let why: string | undefined;
  for (const { kind, path, stats } of walk(root, { followLinks: false })) {
    if (kind !== 'file' || stats.size === 0n) continue;
    bytes += Number(stats.size);
    const digest = await digestFile(join(root, path));
    if (!kept.has(digest) && !pruned.has(digest))
      why ??= 'a file in it is no copy; delete it yourself if you like';
  }
  return { bytes, why };
}

/** Lists the spare tree of this run's plan, and the trees of all closed runs that have worked in its folder. */
export async function unusedSourceTrees(source: GcSource, run: RunState): Promise<SourceTree[]> {
  const { folder } = run;
  const trees: SourceTree[] = [];
  if (entryExists(spareTreePath(run)))
    trees.push({
      path: relative(folder, spareTreePath(run)),
      ...(await inspectTree(source, run, spareTreePath(run))),
    });
  const records = join(folder, PRIVATE_FOLDER);
  for (const id of isFolder(records) ? namesIn(records).sort() : []) {
    const path = join(PRIVATE_FOLDER, id, 'sources');
    const owner = entryExists(join(folder, path)) ? source.state.runs.get(id) : undefined;
    if (owner?.closed) trees.push({ path, ...(await inspectTree(source, owner, join(folder, path))) });
  }
  return trees;
}
