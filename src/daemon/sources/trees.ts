/** What a run's own folder and its mounted copies have in common: where their files come from, and their record. */
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { TritiumError } from '../../errors.js';
import type { StoredFile } from '../../events/sources.js';
import { moveToRecovery, newRecoveryPath } from '../../evidence/recovery-folder.js';
import {
  makeFolder,
  readTextIfPresent,
  removeTemporariesIn,
  writeDurably,
} from '../../platform/files/durable.js';
import { onDisk } from '../../platform/files/names.js';
import { entryExists, joinUnnormalised, statIfPresent } from '../../platform/files/paths.js';
import { withFolderUmask } from '../../platform/files/umask.js';
import { PRIVATE_FOLDER, workingTree } from '../../platform/run-folder.js';
import type { RunState } from '../../projections/run/state.js';
import { coverage, Shape } from '../../sources/shape.js';
import type { Tree, TreeOptions } from '../../sources/tree.js';
import { ContentStore, digestOfBytes } from '../../store/content-store.js';
import { MAX_FILE_BYTES, readManifest, storedSources } from '../../store/manifest.js';
import { restoreFile } from '../../store/restore.js';
import type { RunContext } from '../context.js';

/** How a run's copies are laid out. A daemon that adopts a launch reads this, since it must not touch the copies. */
export interface Layout {
  /** The inputs, or parts of inputs, that a copy is mounted over. */
  readonly mounts: string[];
  /** The files and folders under those that have no copy, and are mounted back in. */
  readonly holes: string[];
  /** The holes and links that no input covers. */
  readonly linked: string[];
  /** What has been added to `.` or a glob beside the mounts since the run was frozen. It is hidden, and does not count. */
  added?: string[];
  /** The empty files and folders that were made in the working tree to mount on, since the input was gone. */
  readonly placeholders: string[];
}

export function runPrivateFolder({ folder, id }: RunState): string {
  return join(folder, PRIVATE_FOLDER, id);
}

export function layoutPath(run: RunState): string {
  return join(runPrivateFolder(run), 'sources.json');
}

export function readLayout(run: RunState): Layout | undefined {
  const text = readTextIfPresent(layoutPath(run));
  return text === undefined ? undefined : (JSON.parse(text) as Layout);
}

export function saveLayout(run: RunState, layout: Layout): void {
  const text = JSON.stringify(layout);
  if (readTextIfPresent(layoutPath(run)) === text) return;
  writeDurably(layoutPath(run), text);
}

/**
 * Lets `fill` write to a tree, and syncs that before its layout is saved. After a fill that was cut short, copies that
 * look complete may not be synced, so then all of them are.
 */
export async function fillDurably(run: RunState, tree: Tree, fill: () => Promise<Layout>): Promise<Layout> {
  const mark = join(runPrivateFolder(run), 'filling');
  withFolderUmask(run.folder, () => makeFolder(runPrivateFolder(run)));
  removeTemporariesIn(runPrivateFolder(run));
  const wasCutShort = entryExists(mark);
  writeFileSync(mark, '');
  const layout = await fill();
  await tree.sync({ all: wasCutShort });
  withFolderUmask(run.folder, () => saveLayout(run, layout));
  rmSync(mark);
  return layout;
}

/** Moves `from` to recovery/, where it is named by `path`. Both are relative to the run's folder. */
export function moveStranger({ run, ledger, clock }: RunContext, from: string, path: string): void {
  const to = newRecoveryPath(run.folder, path, clock().wall);
  ledger.append(run, [{ type: 'recovery.moved', data: { path: from, to } }]);
  moveToRecovery(run.folder, from, to);
}

/** A damaged stored copy is replaced if the working tree still has the file. */
async function restoreOrRepair(
  store: ContentStore,
  file: StoredFile,
  target: string,
  original: string,
): Promise<void> {
  try {
    await restoreFile(store, file, target);
  } catch (error) {
    const mayRepair = error instanceof TritiumError && file.bytes <= MAX_FILE_BYTES;
    const bytes =
      mayRepair && statIfPresent(original)?.size === BigInt(file.bytes) && readFileSync(onDisk(original));
    if (!bytes || digestOfBytes(bytes) !== file.digest) throw error;
    await store.adding((batch) => batch.write(file.digest, bytes));
    await restoreFile(store, file, target);
  }
}

export function treeOptions(context: RunContext): Omit<TreeOptions, 'locate' | 'isReserved' | 'onStranger'> {
  const { run, plan, ledger, cache, workingTreeScanner } = context;
  const [store, blob] = [new ContentStore(ledger.home.store), ledger.store.blobs.json];
  const project = workingTree(run, plan);
  // A run that was started again in its own folder finds its predecessors' copies there.
  const runs = plan.own_folder ? ledger.state.runs.find(['folder', run.folderId]) : [run];
  const manifests = new Set(
    runs.flatMap((each) => each.manifests).filter((each) => each !== run.manifests.at(-1)),
  );
  return {
    shape: new Shape(storedSources(run, blob), plan),
    earlier: [...manifests].map((each) => new Shape(readManifest(each, blob), {})),
    runFolder: run.folder,
    workingTree: project,
    covers: coverage(workingTreeScanner, plan),
    cache,
    restore: (file, target) => restoreOrRepair(store, file, target, joinUnnormalised(project, file.path)),
  };
}
