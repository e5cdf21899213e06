/** Moves a file or folder durably, also across file systems. A mount point cannot move, so its contents do. */
import {
  chmodSync,
  closeSync,
  constants,
  copyFileSync,
  fsyncSync,
  lstatSync,
  lutimesSync,
  mkdirSync,
  openSync,
  readdirSync,
  readlinkSync,
  renameSync,
  rmSync,
  symlinkSync,
  truncateSync,
} from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { errorCode } from '../events/errors.js';
import { makeFolder, removeIfEmpty, syncPath } from './durable-files.js';
import { parseMounts, readMountTable } from './mounts.js';
import { contains, entryExists, pathIdentity } from './paths.js';

/** At the top of a volume, it belongs to the file system and to root. */
const LOST_AND_FOUND = 'lost+found';

/** Names that are read from a folder stay bytes, since they need not be UTF-8. */
type Path = string | Buffer;

function inside(folder: Path, name: Buffer): Path {
  return Buffer.concat([Buffer.from(folder), Buffer.from('/'), name]);
}

function parentOf(path: Path): Path {
  const bytes = Buffer.from(path);
  return bytes.subarray(0, bytes.lastIndexOf('/'));
}

/** The mount points at and below a path, relative to it. The path itself is ''. */
function mountsIn(path: string): string[] {
  const root = join(pathIdentity(dirname(path)), basename(path));
  return parseMounts(readMountTable()).flatMap(({ point }) =>
    contains(root, point) ? [point.slice(root.length + 1)] : [],
  );
}

/** Of mount points relative to a folder, those at and below one of its entries, relative to that. */
function mountsBelow(mounts: readonly string[], name: Buffer): string[] {
  const entry = name.toString();
  return mounts.flatMap((mount) => (contains(entry, mount) ? [mount.slice(entry.length + 1)] : []));
}

function movableNames(folder: Path, mounts: readonly string[]): Buffer[] {
  const names = readdirSync(folder, { encoding: 'buffer' });
  return mounts.includes('') ? names.filter((name) => name.toString() !== LOST_AND_FOUND) : names;
}

function sync(path: Path): void {
  const fd = openSync(path, 'r');
  try {
    fsyncSync(fd);
  } finally {
    closeSync(fd);
  }
}

/** Pipes and sockets hold no data, and are left out. */
function copyDurably(from: Path, to: Path): void {
  const stats = lstatSync(from);
  if (stats.isDirectory()) {
    mkdirSync(to, { recursive: true });
    for (const name of movableNames(from, [])) copyDurably(inside(from, name), inside(to, name));
    chmodSync(to, stats.mode | constants.S_IRWXU);
  } else if (stats.isFile()) copyFileSync(from, to, constants.COPYFILE_FICLONE);
  else if (stats.isSymbolicLink()) symlinkSync(readlinkSync(from, 'buffer'), to);
  else return;
  lutimesSync(to, stats.atime, stats.mtime);
  if (!stats.isSymbolicLink()) sync(to);
}

/** The original goes only once a power cut can no longer take its copy. */
function moveWhole(from: Path, to: Path): void {
  try {
    renameSync(from, to);
  } catch (error) {
    if (errorCode(error) !== 'EXDEV') throw error;
    try {
      copyDurably(from, to);
    } catch (failure) {
      rmSync(to, { recursive: true, force: true });
      throw failure;
    }
    sync(parentOf(to));
    rmSync(from, { recursive: true });
  }
}

/** `mounts` are those of either side. */
function moveAround(from: Path, to: Path, mounts: readonly string[]): void {
  if (mounts.length === 0) return moveWhole(from, to);
  if (!lstatSync(from).isDirectory()) {
    copyDurably(from, to);
    sync(parentOf(to));
    try {
      return rmSync(from);
    } catch (error) {
      if (errorCode(error) !== 'EBUSY') throw error;
      return truncateSync(from);
    }
  }
  mkdirSync(to, { recursive: true });
  for (const name of movableNames(from, mounts))
    moveAround(inside(from, name), inside(to, name), mountsBelow(mounts, name));
  [to, from].forEach(sync);
  removeIfEmpty(from.toString());
}

function holdsOnlyMounts(path: Path, mounts: readonly string[]): boolean {
  if (mounts.length === 0) return false;
  const stats = lstatSync(path);
  if (!stats.isDirectory()) return stats.size === 0;
  return movableNames(path, mounts).every((name) =>
    holdsOnlyMounts(inside(path, name), mountsBelow(mounts, name)),
  );
}

/** Whether nothing is at the path, or only the empty mount points that a move leaves behind. */
export function isVacant(path: string): boolean {
  return !entryExists(path) || holdsOnlyMounts(path, mountsIn(path));
}

/** `to` must be vacant. */
export function moveDurably(from: string, to: string): void {
  makeFolder(dirname(to));
  moveAround(from, to, [...mountsIn(from), ...mountsIn(to)]);
  syncPath(dirname(to));
  syncPath(dirname(from));
}
