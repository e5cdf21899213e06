/** Advisory locks. One lasts as long as any process holds its descriptor, so none is ever stale. */
import { closeSync, constants, fstatSync, lstatSync, openSync, type Stats } from 'node:fs';
import { errorCode, TritiumError } from '../events/errors.js';
import { os } from './os.js';

function checkLockFile(path: string, stats: Stats): void {
  if (!stats.isFile()) {
    throw new TritiumError(
      'input',
      `the lock ${path} must be a regular file, not a link or folder; remove it`,
    );
  }
  if (stats.nlink > 1) {
    throw new TritiumError('input', `the lock ${path} is hard-linked to another file; remove it`);
  }
}

/** Opens or creates a lock file, and never writes to it. */
export function openLockFile(path: string): number {
  const before = lstatSync(path, { throwIfNoEntry: false });
  if (before) checkLockFile(path, before);
  const fd = openSync(path, constants.O_RDWR | constants.O_CREAT | constants.O_NOFOLLOW, 0o644);
  try {
    checkLockFile(path, fstatSync(fd));
    return fd;
  } catch (error) {
    closeSync(fd);
    throw error;
  }
}

/** The descriptor that holds the lock, or undefined when someone else does. Closing it unlocks. */
export function tryLock(path: string, mode: 'exclusive' | 'shared' = 'exclusive'): number | undefined {
  const fd = openLockFile(path);
  if (os().tryLock(fd, mode === 'exclusive')) return fd;
  closeSync(fd);
  return undefined;
}

/** Whether someone holds the lock exclusively. It creates nothing. */
export function isLocked(path: string): boolean {
  let fd: number;
  try {
    fd = openSync(path, 'r');
  } catch (error) {
    if (errorCode(error) === 'ENOENT' || errorCode(error) === 'ENOTDIR') return false;
    throw error;
  }
  try {
    return !os().tryLock(fd, false);
  } finally {
    closeSync(fd);
  }
}

/** Takes every lock or none. A fixed order keeps two takers from each holding a part. */
export function lockAll(paths: readonly string[]): number[] {
  const held: number[] = [];
  try {
    for (const path of [...new Set(paths)].sort()) {
      const fd = tryLock(path);
      if (fd === undefined) {
        throw new TritiumError(
          'held',
          `another process holds the lock ${path}; wait for it, or use other paths`,
        );
      }
      held.push(fd);
    }
    return held;
  } catch (error) {
    held.forEach((fd) => closeSync(fd));
    throw error;
  }
}
