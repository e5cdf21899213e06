/** No two runs of a ledger write to the same place. */
import { TritiumError } from '../../errors.js';
import type { Submission } from '../../events/frozen-plan.js';
import type { Ledger } from '../../ledger/ledger.js';
import { claimedPaths, PathIndex } from '../../plan/layout.js';
import { overlap, pathIdentity } from '../../platform/files/paths.js';
import { folderIdentity, isFolder } from '../../platform/run-folder.js';
import { policyOf } from '../../projections/run/policy.js';
import { planOf } from '../../projections/run/rules.js';
import { ownsItsFiles, type RunState } from '../../projections/run/state.js';
import { worksIn } from './identify.js';

export interface Rival {
  readonly run: RunState;
  readonly path: string;
}

/** The other runs that claim a path which this plan would write. */
export function rivalsOf(
  ledger: Ledger,
  { plan, folder }: Pick<Submission, 'plan' | 'folder'>,
  own?: RunState,
): Rival[] {
  const wanted = new PathIndex<string>();
  for (const path of claimedPaths(plan)) wanted.add(pathIdentity(path, folder), path);
  const folderId = folderIdentity(folder);
  return [...ledger.state.runs.values()].flatMap((run) => {
    if (run === own || !ownsItsFiles(run)) return [];
    const theirFolder = worksIn(run, folder, folderId) ? folder : run.folder;
    const mayMeet =
      policyOf(run).writesOutsideFolder || policyOf(plan).writesOutsideFolder || overlap(theirFolder, folder);
    if (!mayMeet) return [];
    const theirs = claimedPaths(planOf(run, ledger.store.blobs.json));
    const path = theirs
      .map((each) => wanted.overlapping(pathIdentity(each, theirFolder)))
      .find((each) => each !== undefined);
    return path === undefined ? [] : [{ run, path }];
  });
}

/** A cancelled run, or one whose folder has been deleted, gives way without being asked. */
export function givesWay({ run }: Rival): boolean {
  return run.closed !== null || !isFolder(run.folder) || folderIdentity(run.folder) !== run.folderId;
}

export function heldBy({ run, path }: Rival): TritiumError {
  return new TritiumError(
    'held',
    `${path} is claimed by run ${run.id} (${run.source} in ${run.folder}); choose another path, or free it with \`tritium cancel ${run.id}\``,
  );
}
