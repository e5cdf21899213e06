import { existsSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import { planSubmission } from '../plan/load.js';
import { folderAnchorPath } from '../platform/run-folder.js';
import { formatSeconds } from '../views/format.js';
import { driveRun, type DriveOptions } from './shared/drive-run.js';
import { printResult, type JsonFlag } from './shared/output.js';

export async function run(path: string, flags: DriveOptions & JsonFlag): Promise<void> {
  // Once a run has begun, a missing input is an altered one, and the daemon names its frozen digest.
  const begun = !flags.fresh && existsSync(folderAnchorPath({ folder: dirname(path), key: basename(path) }));
  const status = await driveRun(planSubmission(path, { inputsMayBeMissing: begun }), flags);
  printResult(flags, status, () =>
    flags.detach
      ? status.id
      : `${status.name} completed, having spent ${formatSeconds(status.budget.spent_seconds)}`,
  );
}
