/** Writes that survive a power cut, and that show either the old file or the whole new one. */
import { randomBytes } from 'node:crypto';
import {
  closeSync,
  existsSync,
  fsyncSync,
  linkSync,
  mkdirSync,
  openSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmdirSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { open } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { errorCode } from '../../errors.js';

/** Syncs a file's contents or a folder's entries. */
export function syncPath(path: string | Buffer): void {
  const fd = openSync(path, 'r');
  try {
    fsyncSync(fd);
  } finally {
    closeSync(fd);
  }
}

/** The file system commits syncs that arrive together in one write of its journal. */
export const SYNCS_AT_ONCE = 64;

/** Syncs many files and folders, without blocking. */
export async function syncPaths(paths: readonly (string | Buffer)[]): Promise<void> {
  const sync = async (path: string | Buffer): Promise<void> => {
    const file = await open(path, 'r');
    await file.sync().finally(() => file.close());
  };
  for (let at = 0; at < paths.length; at += SYNCS_AT_ONCE)
    await Promise.all(paths.slice(at, at + SYNCS_AT_ONCE).map(sync));
}

/** Creates a folder with its parents, and syncs each new entry. */
export function makeFolder(path: string, mode = 0o777): void {
  const first = mkdirSync(resolve(path), { recursive: true, mode });
  if (first === undefined) return;
  const made: string[] = [];
  for (let folder = resolve(path); folder.length >= first.length; folder = dirname(folder)) made.push(folder);
  try {
    for (const folder of made) syncPath(dirname(folder));
  } catch (error) {
    // The next caller would take a folder that exists for one that is synced.
    made.forEach(removeIfEmpty);
    throw error;
  }
}

export function removeIfEmpty(folder: string | Buffer): void {
  try {
    rmdirSync(folder);
  } catch {
    // The folder is not empty.
  }
}

function temporaryBeside(path: string): string {
  return join(dirname(path), `.${basename(path)}.tmp-${randomBytes(6).toString('hex')}`);
}

/** Whether a folder entry is what a killed writer of `name` left behind. */
export function isTemporaryOf(entry: string, name: string): boolean {
  return entry.startsWith(`.${name}.tmp-`);
}

/** Deletes what killed writers left in a folder, or with `name` only that file's. No writer may be active. */
export function removeTemporariesIn(folder: string, name?: string): void {
  for (const entry of existsSync(folder) ? readdirSync(folder) : []) {
    if (name === undefined ? /^\..+\.tmp-[0-9a-f]{12}$/.test(entry) : isTemporaryOf(entry, name))
      rmSync(join(folder, entry), { force: true });
  }
}

/** Yields each item with whether it is the last. */
function* withLast<Item>(items: Iterable<Item>): Generator<[Item, boolean]> {
  let held: Item[] = [];
  for (const item of items) {
    for (const earlier of held) yield [earlier, false];
    held = [item];
  }
  for (const last of held) yield [last, true];
}

/** A long text may come in pieces, of which there must be at least one. */
export function writeDurably(
  path: string,
  contents: string | Uint8Array | Iterable<string>,
  mode = 0o666,
): void {
  const temporary = temporaryBeside(path);
  const pieces = typeof contents === 'string' || contents instanceof Uint8Array ? [contents] : contents;
  try {
    let flag = 'wx';
    for (const [piece, flush] of withLast<string | Uint8Array>(pieces)) {
      writeFileSync(temporary, piece, { flag, mode, flush });
      flag = 'a';
    }
    renameSync(temporary, path);
  } catch (error) {
    rmSync(temporary, { force: true });
    throw error;
  }
  syncPath(dirname(path));
}

/**
 * Lets `fill` write an empty temporary file, then syncs it and gives it its name.
 * Without `replace`, an existing file makes it fail with EEXIST.
 */
export async function publishFile<Result>(
  path: string,
  options: { readonly replace: boolean },
  fill: (temporary: string) => Promise<Result>,
): Promise<Result> {
  const temporary = temporaryBeside(path);
  let result: Result;
  try {
    writeFileSync(temporary, '', { flag: 'wx' });
    result = await fill(temporary);
    syncPath(temporary);
    (options.replace ? renameSync : linkSync)(temporary, path);
  } finally {
    rmSync(temporary, { force: true });
  }
  syncPath(dirname(path));
  return result;
}

export function readTextIfPresent(path: string): string | undefined {
  try {
    return readFileSync(path, 'utf8');
  } catch (error) {
    if (errorCode(error) === 'ENOENT' || errorCode(error) === 'ENOTDIR') return undefined;
    throw error;
  }
}
