/** Keeps two runs of a ledger from writing to the same path. */
import { TritiumError } from '../../errors.js';
import type { Submission } from '../../events/frozen-plan.js';
import type { Ledger } from '../../ledger/ledger.js';
import { claimedPaths, PathIndex } from '../../plan/layout.js';
import { overlap, pathIdentity } from '../../platform/files/paths.js';
import { folderIdentity, isFolder } from '../../platform/run-folder.js';
import { policyOf } from '../../projections/run/policy.js';
import { planOf } from '../../projections/run/rules.js';
import { ownsItsFiles, type RunState } from '../../projections/run/state.js';
import { ANYWHERE, overlapping } from '../../projections/table/indexes.js';
import type { Scope } from '../requests/scope.js';
import { worksIn } from './folder-facts.js';

/** The other runs that claim a path which this plan would write, each with one such path. */
function findConflicts(
  ledger: Ledger,
  { plan, folder }: Submission,
  own?: RunState,
): { run: RunState; path: string }[] {
  const wanted = new PathIndex<string>();
  const places = new Map(claimedPaths(plan).map((path) => [pathIdentity(path, folder), path]));
  if (places.size === 0) return [];
  for (const [place, path] of places) wanted.add(place, path);
  const folderId = folderIdentity(folder);
  const near = overlapping('claim', [...places.keys()]);
  return ledger.state.runs.findAny([['claim', ANYWHERE], ['claim', folderId], ...near]).flatMap((run) => {
    if (run === own) return [];
    const theirFolder = worksIn(run, folder, folderId) ? folder : run.folder;
    const mayOverlap =
      policyOf(run).writesOutsideFolder || policyOf(plan).writesOutsideFolder || overlap(theirFolder, folder);
    if (!mayOverlap) return [];
    const path = claimedPaths(planOf(run, ledger.store.blobs.json))
      .map((each) => wanted.overlapping(pathIdentity(each, theirFolder)))
      .find((each) => each !== undefined);
    return path === undefined ? [] : [{ run, path }];
  });
}

/** A run that was cancelled, or whose folder was deleted, gives up its paths without `--fresh`. */
function isAbandoned(run: RunState): boolean {
  return run.closed !== null || !isFolder(run.folder) || folderIdentity(run.folder) !== run.folderId;
}

/** The runs that must be closed before this plan can write its outputs. Throws if one of them may not be. */
export function conflictingRuns(
  { ledger, runners }: Scope,
  submission: Submission,
  { fresh, own }: { fresh: boolean; own?: RunState },
): RunState[] {
  const conflicts = findConflicts(ledger, submission, own);
  const blocking = conflicts.find(({ run }) => runners.isDriving(run) || !(fresh || isAbandoned(run)));
  if (!blocking) return conflicts.map(({ run }) => run);
  const { run, path } = blocking;
  throw new TritiumError(
    'held',
    `${path} is claimed by run ${run.id} (${run.source} in ${run.folder}); choose another path, or free it with \`tritium cancel ${run.id}\``,
  );
}

export function closeAsSuperseded(ledger: Ledger, runs: readonly RunState[], by: string): void {
  const data = { as: 'superseded', reason: `its place was taken by run ${by}` } as const;
  for (const run of runs.filter(ownsItsFiles)) ledger.append(run, [{ type: 'run.closed', data }]);
}

/** Stops and closes the abandoned runs whose paths a moved or amended run now needs. */
export async function takeOverPaths(scope: Scope, submission: Submission, own: RunState): Promise<void> {
  const others = conflictingRuns(scope, submission, { fresh: false, own });
  for (const other of others) await scope.runners.requireStopped(other, 'taking its outputs');
  closeAsSuperseded(scope.ledger, others, own.id);
}
