/** Reads files that a stage can replace with anything, such as a pipe or a link to a device. No call blocks or throws. */
import {
  accessSync,
  closeSync,
  constants,
  fstatSync,
  openSync,
  readdirSync,
  readSync,
  realpathSync,
  statSync,
  type Stats,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { errorCode } from '../errors.js';

const MAX_BYTES = 1 << 16;
const MAX_CACHED = 256;
/** What changed this recently is not cached: pip may still be filling the folders inside it. */
const SETTLED_MS = 2000;

function unlessRefused<Result>(call: () => Result): Result | undefined {
  try {
    return call();
  } catch (error) {
    if (errorCode(error) === undefined) throw error;
    return undefined;
  }
}

export function statsOf(path: string): Stats | undefined {
  return unlessRefused(() => statSync(path, { throwIfNoEntry: false }));
}

export function realPath(path: string): string {
  return unlessRefused(() => realpathSync.native(path)) ?? path;
}

export function listFolder(path: string): string[] {
  return (statsOf(path) && unlessRefused(() => readdirSync(path).sort())) ?? [];
}

export function isExecutable(path: string): boolean {
  return (
    statsOf(path)?.isFile() === true && unlessRefused(() => accessSync(path, constants.X_OK) ?? true) === true
  );
}

/** The start of a regular file, or undefined if there is none. */
export function headOf(path: string): string | undefined {
  if (!statsOf(path)?.isFile()) return undefined;
  return unlessRefused(() => {
    const fd = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);
    try {
      const bytes = Buffer.allocUnsafe(MAX_BYTES);
      return fstatSync(fd).isFile() ? bytes.toString('utf8', 0, readSync(fd, bytes)) : undefined;
    } finally {
      closeSync(fd);
    }
  });
}

/** Wraps `read`, so that it runs again only once the path's stamp changes. A missing path gives undefined. */
export function cachedByStamp<Value>(
  read: (path: string, stats: Stats) => Value,
): (path: string) => Value | undefined {
  const cache = new Map<string, { stamp: string; value: Value }>();
  return (path) => {
    const stats = statsOf(path);
    if (!stats) return undefined;
    const stamp = `${stats.dev} ${stats.ino} ${stats.ctimeMs}`;
    const known = cache.get(path);
    if (known?.stamp === stamp) return known.value;
    const value = read(path, stats);
    if (cache.size >= MAX_CACHED) cache.clear();
    if (Date.now() - stats.ctimeMs > SETTLED_MS) cache.set(path, { stamp, value });
    return value;
  };
}

/** The nearest folder, from `start` upwards, that has an entry of this name. */
export function folderWith(name: string, start: string): string | undefined {
  if (statsOf(join(start, name))) return start;
  return dirname(start) === start ? undefined : folderWith(name, dirname(start));
}
