import { TritiumError } from '../errors.js';
import { moveToRecovery, newRecoveryPath } from '../evidence/recovery-folder.js';
import { findRun } from '../ledger/lookup.js';
import { replay } from '../ledger/replay.js';
import { reportOf, writeReport } from '../ledger/report-file.js';
import { withStore } from '../ledger/store.js';
import { pathIdentity } from '../platform/files/paths.js';
import { Home } from '../platform/home.js';
import { folderGone, isFolder } from '../platform/run-folder.js';
import { loadRules } from '../recipes/index.js';

/** Rewrites a run's report as of its last ended attempt, and returns its path. A differing file goes to recovery/. */
export function restoreReport(folder: string, home = new Home()): Promise<string> {
  return withStore(home, async (store) => {
    const run = findRun(replay(store).state, folder);
    if (!isFolder(run.folder)) throw folderGone(run.folder);
    const report = reportOf(store, run, (await loadRules()).get(run.recipe));
    if (!report) {
      throw new TritiumError(
        'unestablished',
        `run ${run.id} has no report yet; one is written when an attempt ends`,
      );
    }
    await writeReport(run, report, (path) =>
      moveToRecovery(run.folder, path, newRecoveryPath(run.folder, path, Date.now())),
    );
    return pathIdentity(report.path, run.folder);
  });
}
