/** The `recovery/` folder of a run. Files that are in the way are moved there, so that no user's file is deleted. */
import { lstatSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { basename, dirname, isAbsolute, join } from 'node:path';
import { errorCode, TritiumError } from '../errors.js';
import { removeIfEmpty } from '../platform/files/durable.js';
import { isVacant, moveDurably } from '../platform/files/move.js';
import { entryExists, joinUnnormalised } from '../platform/files/paths.js';
import { withFolderUmask } from '../platform/files/umask.js';
import { folderGone, isFolder, RECOVERY_FOLDER } from '../platform/run-folder.js';

/** The names that tritium gives to the entries of `recovery/`. Anything else there is the user's. */
const ENTRY_NAME = /^(\d{8}T\d{6}Z(-\d+)?|checkpoints-\w{6})$/;
/** Each entry has its own ignore file, so that git still sees whatever else the user keeps in `recovery/`. */
const IGNORE_FILE = '.gitignore';
const IGNORE_ALL = '*\n';

/** Returns an unused path in `recovery/` to move `path` to, relative to the run's folder. */
export function newRecoveryPath(folder: string, path: string, wallMs: number): string {
  const outside = isAbsolute(path) || path.split('/').includes('..');
  const time = new Date(wallMs).toISOString().replace(/[-:]|\.\d+/g, '');
  for (let copy = 1; ; copy++) {
    const entry = copy === 1 ? time : `${time}-${copy}`;
    const location = join(RECOVERY_FOLDER, entry, outside ? basename(path) : path);
    if (!entryExists(join(folder, location))) return location;
  }
}

/** Returns the top-level entry of `recovery/` that contains `location`. */
export function entryOf(location: string): string {
  return location.split('/', 2).join('/');
}

/** The entries that tritium made, oldest first and relative to the run's folder. */
export function recoveryEntries(folder: string): string[] {
  const recovery = join(folder, RECOVERY_FOLDER);
  return (isFolder(recovery) ? readdirSync(recovery) : [])
    .filter((name) => ENTRY_NAME.test(name) && lstatSync(join(recovery, name)).isDirectory())
    .sort()
    .map((name) => join(RECOVERY_FOLDER, name));
}

/** Whether `location` is the `.gitignore` that tritium wrote into an entry. */
export function isIgnoreFile(folder: string, location: string): boolean {
  if (location !== join(entryOf(location), IGNORE_FILE)) return false;
  const stats = lstatSync(join(folder, location), { throwIfNoEntry: false });
  if (!stats?.isFile() || stats.size > IGNORE_ALL.length) return false;
  // A power cut or a full disk may have cut it short.
  return IGNORE_ALL.startsWith(readFileSync(join(folder, location), 'utf8'));
}

/** Writes a `.gitignore` into every entry that lacks one. File errors are ignored, so that no run fails over it. */
export function hideRecoveryFromGit(folder: string): void {
  try {
    for (const entry of recoveryEntries(folder)) {
      const file = join(folder, entry, IGNORE_FILE);
      if (!lstatSync(file, { throwIfNoEntry: false })?.size) writeFileSync(file, IGNORE_ALL);
    }
  } catch (error) {
    if (errorCode(error) === undefined) throw error;
  }
}

/** Removes the empty folders above a path that was deleted or moved away. */
export function removeEmptyParents(folder: string, location: string): void {
  const entry = entryOf(location);
  for (let above = dirname(location); above.length > entry.length; above = dirname(above))
    removeIfEmpty(join(folder, above));
  const isBare = isFolder(join(folder, entry)) && readdirSync(join(folder, entry)).length === 1;
  if (isBare && isIgnoreFile(folder, join(entry, IGNORE_FILE))) rmSync(join(folder, entry, IGNORE_FILE));
  removeIfEmpty(join(folder, entry));
  removeIfEmpty(join(folder, RECOVERY_FOLDER));
}

export function moveToRecovery(folder: string, path: string, location: string): void {
  if (!isFolder(folder)) throw folderGone(folder);
  withFolderUmask(folder, () => {
    moveDurably(joinUnnormalised(folder, path), join(folder, location));
    hideRecoveryFromGit(folder);
  });
}

/** Undoes `moveToRecovery`. It replaces nothing, so first move aside whatever is at `path`. */
export function moveBack(folder: string, location: string, path: string): void {
  if (!isFolder(folder)) throw folderGone(folder);
  const to = joinUnnormalised(folder, path);
  if (!isVacant(to)) throw new TritiumError('input', `${to} is in the way of ${location}; move it away`);
  withFolderUmask(folder, () => moveDurably(join(folder, location), to));
  removeEmptyParents(folder, location);
}
