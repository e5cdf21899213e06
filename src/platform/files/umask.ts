/** The daemon's own files are private. What it creates in a run's folder follows whoever submitted there. */
import { statSync } from 'node:fs';
import { join } from 'node:path';
import { isFolder, PRIVATE_FOLDER } from '../run-folder.js';

export const PRIVATE_UMASK = 0o077;

const submitted = new Map<string, number | undefined>();

/** Runs `work` under a umask, up to its first await. The owner's bits are never masked, so tritium can use its own files. */
export function withUmask<Result>(umask: number | undefined, work: () => Result): Result {
  if (umask === undefined) return work();
  const before = process.umask(umask & PRIVATE_UMASK);
  try {
    return work();
  } finally {
    process.umask(before);
  }
}

export function setFolderUmask(folder: string, umask: number | undefined): void {
  submitted.set(folder, umask);
}

/** Runs `work` under the umask of the folder's submitter or, with none yet, the one that `.tritium/` was made under. */
export function withFolderUmask<Result>(folder: string, work: () => Result): Result {
  const made = join(folder, PRIVATE_FOLDER);
  return withUmask(submitted.get(folder) ?? (isFolder(made) ? ~statSync(made).mode : undefined), work);
}
