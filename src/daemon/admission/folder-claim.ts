/** One home at a time works in a folder. Its daemon and its guards share the folder's lock. */
import { closeSync, writeFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { TritiumError } from '../../errors.js';
import { hideRecoveryFromGit } from '../../evidence/recovery-folder.js';
import { readTextIfPresent, removeTemporariesIn } from '../../platform/files/durable.js';
import { tryLock } from '../../platform/files/locks.js';
import { withFolderUmask } from '../../platform/files/umask.js';
import type { Home } from '../../platform/home.js';
import { os } from '../../platform/os.js';
import { makePrivateFolder } from '../../platform/run-folder.js';

function claim(home: Home, folder: string): number {
  const privateFolder = makePrivateFolder(folder);
  const ownerFile = join(privateFolder, 'owner');
  const us = `${home.path} on ${hostname()}`;
  const lockFile = join(privateFolder, 'folder.lock');
  const alone = tryLock(lockFile);
  const fd = alone ?? tryLock(lockFile, 'shared');
  try {
    if (alone !== undefined && readTextIfPresent(ownerFile) !== us) writeFileSync(ownerFile, us);
    // The owner can change only under the exclusive lock, so it is stable once the shared one is held.
    const owner = fd !== undefined && os().tryLock(fd, false) ? readTextIfPresent(ownerFile) : undefined;
    if (fd !== undefined && owner === us) {
      removeTemporariesIn(privateFolder);
      hideRecoveryFromGit(folder);
      return fd;
    }
    throw new TritiumError(
      'held',
      `${folder} is in use by another home${owner === undefined ? '' : ` (${owner})`}; wait for its run, or set TRITIUM_HOME to that home`,
    );
  } catch (error) {
    if (fd !== undefined) closeSync(fd);
    throw error;
  }
}

/** Returns the lock's descriptor. */
export function claimFolder(home: Home, folder: string): number {
  return withFolderUmask(folder, () => claim(home, folder));
}

export async function withFolderClaim<Result>(
  home: Home,
  folder: string,
  work: () => Promise<Result>,
): Promise<Result> {
  const fd = claimFolder(home, folder);
  try {
    return await work();
  } finally {
    closeSync(fd);
  }
}
