/** Publishing large files, so that a writer which is killed costs no disk for good. */
import { closeSync, existsSync, readdirSync, rmSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { isTemporaryOf, publishFile } from '../../platform/files/durable.js';
import { isLocked, tryLock } from '../../platform/files/locks.js';

/** Deletes what dead writers of `path` left. A living one holds a lock on its temporary. */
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
