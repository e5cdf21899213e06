/** Scratch files that have no name, so that their space is freed however the process ends. */
import { randomUUID } from 'node:crypto';
import { ftruncateSync, openSync, readlinkSync, unlinkSync } from 'node:fs';
import { join } from 'node:path';

export interface ScratchFile {
  /** Closing it frees the space. */
  readonly fd: number;
  /** A path under /proc, by which this process and its children can open the file. */
  readonly path: string;
}

export function openScratchFile(folder: string, bytes: number): ScratchFile {
  const name = join(folder, `.tritium-scratch-${randomUUID()}`);
  const fd = openSync(name, 'wx+', 0o600);
  unlinkSync(name);
  ftruncateSync(fd, bytes);
  return { fd, path: `/proc/${readlinkSync('/proc/self')}/fd/${fd}` };
}
