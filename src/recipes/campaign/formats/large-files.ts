/** Writes large files so that a killed writer leaks no disk space or, with `PartialFile`, can be resumed. */
import {
  closeSync,
  existsSync,
  fstatSync,
  fsyncSync,
  ftruncateSync,
  readdirSync,
  renameSync,
  rmSync,
  statSync,
} from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import {
  isTemporaryOf,
  publishFile,
  readTextIfPresent,
  syncPath,
  writeDurably,
} from '../../../platform/files/durable.js';
import { isLocked, tryLock } from '../../../platform/files/locks.js';

/** Deletes the temporary files that dead writers of `path` left. A live writer holds a lock on its own. */
export function removeTemporaries(path: string): void {
  const folder = dirname(path);
  if (!existsSync(folder)) return;
  for (const entry of readdirSync(folder)) {
    const temporary = join(folder, entry);
    if (isTemporaryOf(entry, basename(path)) && !isLocked(temporary)) rmSync(temporary, { force: true });
  }
}

export async function withTemporary<Result>(
  path: string,
  options: { readonly replace: boolean },
  fill: (temporary: string) => Promise<Result>,
): Promise<Result> {
  removeTemporaries(path);
  let lock: number | undefined;
  try {
    return await publishFile(path, options, (temporary) => {
      lock = tryLock(temporary);
      return fill(temporary);
    });
  } finally {
    if (lock !== undefined) closeSync(lock);
  }
}

const beside = (output: string, ending: string) => join(dirname(output), `.${basename(output)}.${ending}`);

export const partialPath = (output: string): string => beside(output, 'partial');

/** Returns the disk space that an unfinished `output` already takes. */
export function partialBytes(output: string): number {
  return statSync(partialPath(output), { throwIfNoEntry: false })?.size ?? 0;
}

function lock(path: string, output: string): number {
  for (;;) {
    const fd = tryLock(path);
    if (fd === undefined) {
      throw new TritiumError(
        'held',
        `another process is writing ${output}; wait for it, or use another path`,
      );
    }
    // The previous holder may have published this file between our opening and locking it.
    if (statSync(path, { throwIfNoEntry: false })?.ino === fstatSync(fd).ino) return fd;
    closeSync(fd);
  }
}

export class PartialFile {
  readonly path: string;
  /** How many valid bytes a previous writer left. */
  readonly resumedBytes: number;
  private readonly progressPath: string;
  private readonly fd: number;

  /** `identity` must cover everything that determines the contents. Bytes written under another one are dropped. */
  constructor(
    private readonly output: string,
    private readonly identity: string,
  ) {
    this.path = partialPath(output);
    this.progressPath = beside(output, 'progress');
    this.fd = lock(this.path, output);
    [output, this.progressPath].forEach(removeTemporaries);
    const [found, count] = readTextIfPresent(this.progressPath)?.split(' ') ?? [];
    const isGood =
      found === identity && /^\d+\n$/.test(count ?? '') && Number(count) <= fstatSync(this.fd).size;
    this.resumedBytes = isGood ? Number(count) : 0;
    if (!isGood) this.commit(0);
    ftruncateSync(this.fd, this.resumedBytes);
  }

  /** When this returns, the first `bytes` will survive a power cut, and will not be written again. */
  commit(bytes: number): void {
    fsyncSync(this.fd);
    writeDurably(this.progressPath, `${this.identity} ${bytes}\n`);
  }

  /** Replaces whatever was at the output. */
  publish(): void {
    fsyncSync(this.fd);
    renameSync(this.path, this.output);
    syncPath(dirname(this.output));
    rmSync(this.progressPath, { force: true });
  }

  close(): void {
    closeSync(this.fd);
  }
}
