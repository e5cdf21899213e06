/** Moves a file or folder durably, also across file systems. A mount point cannot move, so its contents do. */
import {
  constants,
  copyFileSync,
  lstatSync,
  lutimesSync,
  mkdirSync,
  readlinkSync,
  renameSync,
  rmSync,
  symlinkSync,
  truncateSync,
  unlinkSync,
} from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { errorCode } from '../../errors.js';
import { makeFolder, removeIfEmpty, syncPath } from './durable.js';
import { parseMounts, readMountTable } from './mounts.js';
import { onDisk } from './names.js';
import { contains, entryExists, namesIn, pathIdentity } from './paths.js';

/** At the top of a volume, it belongs to the file system and to root. */
const LOST_AND_FOUND = 'lost+found';

/** The mount points at and below a path, relative to it. The path itself is ''. */
function mountsIn(path: string): string[] {
  const root = join(pathIdentity(dirname(path)), basename(path));
  return parseMounts(readMountTable()).flatMap(({ point }) =>
    contains(root, point) ? [point.slice(root.length + 1)] : [],
  );
}

/** Of mount points relative to a folder, those at and below one of its entries, relative to that. */
function mountsBelow(mounts: readonly string[], name: string): string[] {
  return mounts.flatMap((mount) => (contains(name, mount) ? [mount.slice(name.length + 1)] : []));
}

function movableNames(folder: string, mounts: readonly string[] = []): string[] {
  const names = namesIn(folder);
  return mounts.includes('') ? names.filter((name) => name !== LOST_AND_FOUND) : names;
}

/** Pipes and sockets hold no data, and are left out. */
function copyDurably(from: string, to: string): void {
  const [source, copy] = [onDisk(from), onDisk(to)];
  const stats = lstatSync(source);
  if (stats.isDirectory()) {
    mkdirSync(copy, { mode: stats.mode | constants.S_IRWXU });
    for (const name of movableNames(from)) copyDurably(`${from}/${name}`, `${to}/${name}`);
  } else if (stats.isFile()) copyFileSync(source, copy, constants.COPYFILE_FICLONE);
  else if (stats.isSymbolicLink()) symlinkSync(readlinkSync(source, 'buffer'), copy);
  else return;
  lutimesSync(copy, stats.atime, stats.mtime);
  if (!stats.isSymbolicLink()) syncPath(copy);
}

/** Renames, or copies across file systems. The original is deleted only once its copy is durable. */
function moveWhole(from: string, to: string): void {
  try {
    renameSync(onDisk(from), onDisk(to));
  } catch (error) {
    if (errorCode(error) !== 'EXDEV') throw error;
    try {
      copyDurably(from, to);
    } catch (failure) {
      rmSync(onDisk(to), { recursive: true, force: true });
      throw failure;
    }
    syncPath(dirname(to));
    rmSync(onDisk(from), { recursive: true });
  }
}

/** Moves a file whose source or destination is a bind mount. */
function moveMountedFile(from: string, to: string): void {
  copyDurably(from, to);
  syncPath(dirname(to));
  try {
    unlinkSync(from);
  } catch (error) {
    if (errorCode(error) !== 'EBUSY') throw error;
    truncateSync(from);
  }
}

/** Moves a tree around the mount points of either side. */
function moveAround(from: string, to: string, mounts: readonly string[]): void {
  if (mounts.length === 0) return moveWhole(from, to);
  if (!lstatSync(from).isDirectory()) return moveMountedFile(from, to);
  makeFolder(to);
  for (const name of movableNames(from, mounts))
    moveAround(`${from}/${name}`, `${to}/${name}`, mountsBelow(mounts, name));
  syncPath(to);
  syncPath(from);
  removeIfEmpty(from);
}

function holdsOnlyMounts(path: string, mounts: readonly string[]): boolean {
  if (mounts.length === 0) return false;
  const stats = lstatSync(path);
  if (!stats.isDirectory()) return stats.size === 0;
  return movableNames(path, mounts).every((name) =>
    holdsOnlyMounts(`${path}/${name}`, mountsBelow(mounts, name)),
  );
}

/** Whether nothing is at the path, or only the empty mount points that a move leaves behind. */
export function isVacant(path: string): boolean {
  return !entryExists(path) || holdsOnlyMounts(path, mountsIn(path));
}

/** Moves a file or folder, and syncs both parents. `to` must be vacant. */
export function moveDurably(from: string, to: string): void {
  makeFolder(dirname(to));
  moveAround(from, to, [...mountsIn(from), ...mountsIn(to)]);
  syncPath(dirname(to));
  syncPath(dirname(from));
}
