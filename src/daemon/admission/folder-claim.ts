/** Lets only one home at a time work in a folder. That home's daemon and guards share the folder's lock. */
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
  const thisHome = `${home.path} on ${hostname()}`;
  const lockFile = join(privateFolder, 'folder.lock');
  const exclusiveFd = tryLock(lockFile);
  const fd = exclusiveFd ?? tryLock(lockFile, 'shared');
  try {
    if (exclusiveFd !== undefined && readTextIfPresent(ownerFile) !== thisHome)
      writeFileSync(ownerFile, thisHome);
    // The owner can change only under the exclusive lock, so it is stable once the shared one is held.
    const owner = fd !== undefined && os().tryLock(fd, false) ? readTextIfPresent(ownerFile) : undefined;
    if (fd !== undefined && owner === thisHome) {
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

/** Claims the folder for this home, and returns the descriptor of its lock. */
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
