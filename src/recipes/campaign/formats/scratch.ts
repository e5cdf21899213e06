/** Scratch files, which an engine in other processes opens by name. */
import { randomBytes } from 'node:crypto';
import { closeSync, ftruncateSync, openSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { tryLock } from '../../../platform/files/locks.js';
import { removeTemporaries } from './large-files.js';

export interface ScratchFile {
  readonly path: string;
  readonly fd: number;
  remove(): void;
}

const openFiles = new Set<ScratchFile>();
process.once('exit', () => openFiles.forEach((file) => file.remove()));

/** The file is removed at exit at the latest. What a killed process left is removed by the next call for that folder. */
export function openScratchFile(folder: string, bytes: number): ScratchFile {
  // The folder may be shared with other users.
  const name = `tritium-scratch-${String(process.getuid?.())}`;
  removeTemporaries(join(folder, name));
  const path = join(folder, `.${name}.tmp-${randomBytes(6).toString('hex')}`);
  const fd = openSync(path, 'wx+', 0o600);
  const lock = tryLock(path);
  const file = {
    path,
    fd,
    remove() {
      if (!openFiles.delete(file)) return;
      rmSync(path, { force: true });
      closeSync(fd);
      if (lock !== undefined) closeSync(lock);
    },
  };
  openFiles.add(file);
  ftruncateSync(fd, bytes);
  return file;
}
