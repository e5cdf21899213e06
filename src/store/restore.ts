/** Writes a stored copy back out as a file. */
import { chmodSync, constants, copyFileSync, utimesSync, writeFileSync } from 'node:fs';
import type { StoredFile } from '../events/sources.js';
import { displayPath, onDisk } from '../platform/files/names.js';
import { digestFile } from '../platform/hashing/digest.js';
import { entryExists } from '../platform/files/paths.js';
import type { ContentStore } from './content-store.js';
import { MAX_FILE_BYTES } from './manifest.js';

/** Creates `target` with the file's contents, mode and time. Throws if the stored copy is not intact. */
export async function restoreFile(store: ContentStore, file: StoredFile, target: string): Promise<void> {
  const { path, digest, mode, mtime_ms } = file;
  const [stored, copy] = [store.pathOf(digest), onDisk(target)];
  if (file.bytes > MAX_FILE_BYTES) {
    if (!entryExists(stored) || (await digestFile(stored)) !== digest)
      throw store.damaged(digest, displayPath(path));
    copyFileSync(stored, copy, constants.COPYFILE_FICLONE | constants.COPYFILE_EXCL);
  } else {
    const bytes = store.read(digest);
    if (!bytes) throw store.damaged(digest, displayPath(path));
    writeFileSync(copy, bytes, { flag: 'wx', mode: 0o600 });
  }
  chmodSync(copy, restoredMode(mode));
  utimesSync(copy, new Date(mtime_ms), new Date(mtime_ms));
}

/** The original may be another user's, and readable only through its group. */
export function restoredMode(mode: number): number {
  return mode | constants.S_IRUSR;
}
