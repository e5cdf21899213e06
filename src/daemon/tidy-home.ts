/** Puts right what a daemon that was killed in mid-write may have left in its home. The caller holds the home's lock. */
import { existsSync } from 'node:fs';
import { dirname } from 'node:path';
import { errorCode } from '../errors.js';
import { removeTemporariesIn, syncPath } from '../platform/files/durable.js';
import type { Home } from '../platform/home.js';

/** Whoever made the home may have died before syncing it into its parents. */
function syncParents(path: string): void {
  for (let folder = path; folder !== dirname(folder); folder = dirname(folder)) {
    try {
      syncPath(dirname(folder));
    } catch (error) {
      // We cannot have made anything in a folder that we cannot open or sync.
      if (['EACCES', 'EINVAL', 'EROFS'].includes(errorCode(error) ?? '')) return;
      throw error;
    }
  }
}

export function tidyHome(home: Home): void {
  if (!existsSync(home.ledger)) syncParents(home.path);
  // Two of these may hold a secret.
  for (const folder of [home.anchors, home.blobs, dirname(home.key('')), dirname(home.environment(''))])
    removeTemporariesIn(folder);
}
