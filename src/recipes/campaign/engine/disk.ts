/** Checks that what is about to be written fits on its disks. */
import { existsSync, statfsSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { formatBytes } from '../../../views/format.js';
import { sum } from '../rules/tensors.js';

export interface DiskNeed {
  readonly what: string;
  readonly path: string;
  readonly bytes: number;
}

function nearestExisting(path: string): string {
  return existsSync(path) ? path : nearestExisting(dirname(path));
}

/** Checks the free space, adding up the needs that fall on the same file system. */
export function checkDisk(needs: readonly DiskNeed[], remedy: string): void {
  const placed = needs.map((need) => ({ ...need, path: nearestExisting(need.path) }));
  for (const { path } of placed) {
    const sharing = placed.filter((other) => statSync(other.path).dev === statSync(path).dev);
    const needed = sum(sharing.map(({ bytes }) => bytes));
    const { bavail, bsize } = statfsSync(path);
    if (needed <= bavail * bsize) continue;
    const parts = sharing.map(({ what, bytes }) => `${formatBytes(bytes)} for ${what}`).join(', ');
    throw new TritiumError(
      'input',
      `the disk of ${path} has ${formatBytes(bavail * bsize)} free, but ${formatBytes(needed)} is needed (${parts}); free some, or ${remedy}`,
    );
  }
}
