/** Nothing of a user's is deleted: what is in the way goes to `recovery/` in the run's folder. */
import { cpSync, lstatSync, readdirSync, renameSync, rmSync } from 'node:fs';
import { basename, dirname, isAbsolute, join } from 'node:path';
import { errorCode } from '../events/errors.js';
import { makeFolder, syncPath } from '../platform/durable-files.js';
import { entryExists, joinUntidied } from '../platform/paths.js';
import { folderGone, isFolder, RECOVERY_FOLDER } from '../platform/run-folder.js';

/** A free place for `path`, relative to the run's folder. */
export function recoveryPlace(folder: string, path: string, wallMs: number): string {
  const outside = isAbsolute(path) || path.split('/').includes('..');
  const time = new Date(wallMs).toISOString().replace(/[-:]|\.\d+/g, '');
  for (let copy = 1; ; copy++) {
    const place = join(
      RECOVERY_FOLDER,
      copy === 1 ? time : `${time}-${copy}`,
      outside ? basename(path) : path,
    );
    if (!entryExists(join(folder, place))) return place;
  }
}

function syncTree(path: string): void {
  const stats = lstatSync(path);
  if (stats.isDirectory()) for (const name of readdirSync(path)) syncTree(join(path, name));
  if (stats.isDirectory() || stats.isFile()) syncPath(path);
}

export function moveToRecovery(folder: string, path: string, place: string): void {
  if (!isFolder(folder)) throw folderGone(folder);
  const [from, to] = [joinUntidied(folder, path), join(folder, place)];
  makeFolder(dirname(to));
  try {
    renameSync(from, to);
  } catch (error) {
    if (errorCode(error) !== 'EXDEV') throw error;
    cpSync(from, to, { recursive: true, preserveTimestamps: true, verbatimSymlinks: true });
    // The original goes only once a power cut can no longer take its copy.
    syncTree(to);
    syncPath(dirname(to));
    rmSync(from, { recursive: true });
  }
  syncPath(dirname(to));
  syncPath(dirname(from));
}
