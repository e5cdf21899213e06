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

/** The nearest folder, from `start` upwards, that has an entry of this name. */
export function folderWith(name: string, start: string): string | undefined {
  if (statsOf(join(start, name))) return start;
  return dirname(start) === start ? undefined : folderWith(name, dirname(start));
}
