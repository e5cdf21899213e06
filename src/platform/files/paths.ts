import { lstatSync, readdirSync, statSync, type BigIntStats } from 'node:fs';
import { basename, dirname, isAbsolute, join, resolve, sep } from 'node:path';
import { errorCode } from '../../errors.js';
import { decodeName, isLossy, onDisk, readLink, realPath } from './names.js';

/** Linux's limit on the links in one path. */
export const MAX_LINKS = 40;

/** Joins without tidying, since `link/..` is the parent of the link's target and not the link's own. */
export function joinUnnormalised(base: string, path: string): string {
  return isAbsolute(path) ? path : `${base}${sep}${path}`;
}

function followed(path: string): string {
  try {
    return realPath(path);
  } catch (error) {
    if (errorCode(error) === 'ENOTDIR') return path;
    if (errorCode(error) !== 'ENOENT') throw error;
    // Writing through a dangling link creates its target.
    const dangling = lstatSync(onDisk(path), { throwIfNoEntry: false })?.isSymbolicLink();
    return dangling ? pathIdentity(readLink(path), dirname(path)) : path;
  }
}

/** The absolute path that the kernel would reach, with symlinks resolved. It need not exist yet. */
export function pathIdentity(path: string, base = process.cwd()): string {
  const absolute = joinUnnormalised(joinUnnormalised(process.cwd(), base), path);
  try {
    return realPath(absolute);
  } catch {
    return absolute.split(sep).reduce<string>((reached, name) => followed(join(reached, name)), sep);
  }
}

export interface ResolvedPath {
  /** As the user gave it. */
  readonly written: string;
  /** Absolute, with its links kept wherever that reaches the same file. */
  readonly path: string;
  /** Absolute, with every link resolved. */
  readonly identity: string;
}

export function resolveUserPath(written: string, base = process.cwd()): ResolvedPath {
  const identity = pathIdentity(written, base);
  const tidy = resolve(base, written);
  if (pathIdentity(tidy) === identity) return { written, path: tidy, identity };
  const parent = pathIdentity(dirname(joinUnnormalised(base, written)));
  return { written, path: join(parent, basename(written)), identity };
}

/** Says why a file cannot be written at `path`, as the rest of a sentence about it. */
export function whyUnwritable(path: string): string | undefined {
  if (!entryExists(path)) return undefined;
  const stats = lstatSync(path);
  if (stats.isSymbolicLink()) return 'is a symbolic link';
  if (!stats.isFile()) return 'exists, but is not a regular file';
  return stats.nlink > 1 ? 'is hard-linked to another file' : undefined;
}

/** Whether `inner` is `outer` or lies inside it. Both must be tidy, and of one kind. */
export function contains(outer: string, inner: string): boolean {
  return inner === outer || inner.startsWith(outer.endsWith(sep) ? outer : outer + sep);
}

export function overlap(left: string, right: string): boolean {
  return contains(left, right) || contains(right, left);
}

/** Undefined when the path leads to nothing. With `lstatSync`, a link stands for itself. */
export function statIfPresent(path: string, stat = statSync): BigIntStats | undefined {
  try {
    return stat(onDisk(path), { bigint: true, throwIfNoEntry: false });
  } catch (error) {
    if (errorCode(error) === 'ENOTDIR' || errorCode(error) === 'ELOOP') return undefined;
    throw error;
  }
}

/** Whether anything has this name, a dangling link included. */
export function entryExists(path: string): boolean {
  try {
    return lstatSync(onDisk(path), { throwIfNoEntry: false }) !== undefined;
  } catch (error) {
    if (errorCode(error) === 'ENOTDIR') return false;
    throw error;
  }
}

/** A folder's entries, with names that are not UTF-8 spelt as `onDisk` takes them. */
export function namesIn(folder: string): string[] {
  const names = readdirSync(onDisk(folder));
  return names.some(isLossy) ? readdirSync(onDisk(folder), 'buffer').map(decodeName) : names;
}
