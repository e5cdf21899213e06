/** Reads a file that a stage writes, and may replace with anything. */
import { closeSync, constants, fstatSync, openSync, readSync, type Stats } from 'node:fs';
import type { ByteSource } from '../../curves/tensorboard/records.js';

/** Opening a FIFO would block the daemon, and a link could lead to what the stage may not read. */
const FLAGS = constants.O_RDONLY | constants.O_NONBLOCK | constants.O_NOFOLLOW;

/** Calls `use` on a regular file. The size comes from the open file, since NFS may answer a `stat` from its cache. */
export function withFile<Result>(
  path: string,
  use: (source: ByteSource, stats: Stats) => Result,
): Result | undefined {
  let fd: number;
  try {
    fd = openSync(path, FLAGS);
  } catch (error) {
    if (['ENOENT', 'ENOTDIR', 'ELOOP'].includes((error as NodeJS.ErrnoException).code ?? ''))
      return undefined;
    throw error;
  }
  try {
    const stats = fstatSync(fd);
    const read = (offset: number, length: number): Buffer => {
      const bytes = Buffer.allocUnsafe(length);
      return bytes.subarray(0, readSync(fd, bytes, 0, length, offset));
    };
    return stats.isFile() ? use({ size: stats.size, read }, stats) : undefined;
  } finally {
    closeSync(fd);
  }
}

/** Also returns undefined if the file cannot be read. A curve is not worth the stage's work, and the next poll tries again. */
export function withFileIfReadable<Result>(
  path: string,
  use: (source: ByteSource) => Result,
): Result | undefined {
  try {
    return withFile(path, use);
  } catch (error) {
    if (error instanceof Error && 'errno' in error) return undefined;
    throw error;
  }
}

/**
 * A script that reports one value in two ways writes both within moments. Each file is therefore read only as far as it
 * had grown one poll earlier, and by then the better source is known.
 */
export class SettledSize {
  settled = 0;
  /** Whether the file did not grow between the last two polls. */
  isQuiet = false;
  private latest = 0;

  poll(size: number): void {
    [this.settled, this.isQuiet, this.latest] = [Math.min(this.latest, size), size === this.latest, size];
  }
}
