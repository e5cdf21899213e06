/** Keeps systemd-tmpfiles from deleting the old files of a home under /tmp or /var/tmp. */
import { chmodSync, lstatSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { errorCode } from '../errors.js';
import { contains } from './files/paths.js';
import type { Home } from './home.js';

/** Cleaning by age skips a file with this bit, as the XDG Base Directory Specification has it. */
const STICKY = 0o1000;
const CLEANED_BY_AGE = ['/tmp', '/var/tmp'];
const EMPTIED_AT_BOOT = ['/tmp', '/dev/shm', '/run/user'];

function isUnder(folders: readonly string[], path: string): boolean {
  return folders.some((folder) => contains(folder, path));
}

function markFiles(path: string): void {
  try {
    const stats = lstatSync(path);
    if (stats.isDirectory()) for (const name of readdirSync(path)) markFiles(join(path, name));
    else if (stats.isFile() && (stats.mode & STICKY) === 0) chmodSync(path, stats.mode | STICKY);
  } catch (error) {
    // The file has just been deleted, or is not ours.
    if (errorCode(error) === undefined) throw error;
  }
}

/** The mode with which to create a file of a home, so that it is safe even if its daemon is killed at once. */
export function protectedMode(path: string, mode: number): number {
  return isUnder(CLEANED_BY_AGE, path) ? mode | STICKY : mode;
}

/** Sets the sticky bit on the home's current files. Unlike a lock on the folder, that lasts while no daemon runs. */
export function protectTemporaryHome({ path, anchors }: Home): void {
  const roots = contains(path, anchors) ? [path] : [path, anchors];
  for (const root of roots) if (isUnder(CLEANED_BY_AGE, root)) markFiles(root);
}

/** Warns of a home that a reboot may empty, unless the run's `folder` would be emptied too. */
export function temporaryHomeWarning({ path }: Home, folder?: string): string | undefined {
  if (!isUnder(EMPTIED_AT_BOOT, path) || (folder !== undefined && isUnder(EMPTIED_AT_BOOT, folder)))
    return undefined;
  return `the home ${path} is in a folder that a reboot may empty, and its runs could then be neither resumed nor verified; move it, and set TRITIUM_HOME to its new place`;
}
