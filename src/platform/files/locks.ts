/** Advisory locks. One lasts as long as any process holds its descriptor, so none is ever stale. */
import { closeSync, constants, fstatSync, lstatSync, mkdirSync, openSync, type Stats } from 'node:fs';
import { constants as system } from 'node:os';
import { errorCode, TritiumError } from '../../errors.js';
import { os } from '../os.js';

/** The errors from Lustre without its `flock` option, or NFS without its lock service. */
const NO_LOCKS = [system.errno.ENOSYS, system.errno.ENOLCK, system.errno.EOPNOTSUPP];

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
function openLockFile(path: string): number {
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

/** A local file that is locked in place of one whose file system has no locks. It keeps out only this machine. */
function openLocalSubstitute(original: number): number {
  const folder = `/var/tmp/tritium-locks-${String(process.getuid?.())}`;
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  const stats = lstatSync(folder);
  if (!stats.isDirectory() || stats.uid !== process.getuid?.())
    throw new TritiumError('input', `${folder} must be a folder of your own; have it removed`);
  const { dev, ino } = fstatSync(original, { bigint: true });
  return openLockFile(`${folder}/${String(dev)}-${String(ino)}`);
}

/** Tries the lock on an open file. The descriptor that it gives takes the place of `fd`, and must be closed. */
function lockOpenFile(fd: number, exclusive: boolean): { fd: number; taken: boolean } {
  try {
    return { fd, taken: os().tryLock(fd, exclusive) };
  } catch (error) {
    try {
      if (!NO_LOCKS.includes(-((error as { errno?: number }).errno ?? 0))) throw error;
      const standIn = openLocalSubstitute(fd);
      return { fd: standIn, taken: os().tryLock(standIn, exclusive) };
    } finally {
      closeSync(fd);
    }
  }
}

/** The descriptor that holds the lock, or undefined when someone else does. Closing it unlocks. */
export function tryLock(path: string, mode: 'exclusive' | 'shared' = 'exclusive'): number | undefined {
  const { fd, taken } = lockOpenFile(openLockFile(path), mode === 'exclusive');
  if (taken) return fd;
  closeSync(fd);
  return undefined;
}

/** Whether someone holds the lock exclusively. It creates nothing at that path. */
export function isLocked(path: string): boolean {
  let fd: number;
  try {
    fd = openSync(path, 'r');
  } catch (error) {
    if (errorCode(error) === 'ENOENT' || errorCode(error) === 'ENOTDIR') return false;
    throw error;
  }
  const tried = lockOpenFile(fd, false);
  closeSync(tried.fd);
  return !tried.taken;
}

/** Takes every lock or none. The fixed order keeps two callers from each holding some. */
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
