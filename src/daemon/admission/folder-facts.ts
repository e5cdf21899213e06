/** Reads what a folder shows about the run that it belongs to. */
import { TritiumError } from '../../errors.js';
import type { Submission } from '../../events/frozen-plan.js';
import { anchorMismatch, readAnchor, type AnchorFile } from '../../ledger/anchors.js';
import type { Ledger } from '../../ledger/ledger.js';
import { isSameFolder } from '../../platform/files/mounts.js';
import { folderAnchorPath, folderIdentity } from '../../platform/run-folder.js';
import type { RunState } from '../../projections/run/state.js';
import type { FolderFacts } from '../../scheduler/requests/identify.js';

/** Returns the refusal to give if the ledger does not extend this anchor. */
function anchorRefusal(ledger: Ledger, folder: string, file: AnchorFile): TritiumError | undefined {
  const cause = anchorMismatch(file.anchor, ledger.store, ledger);
  if (cause === undefined) return undefined;
  return new TritiumError(
    'altered',
    `${ledger.home.ledger} does not extend the anchor ${file.path}: ${cause}; set TRITIUM_HOME to the home that ran it, ` +
      `put the newest ledger back, run \`tritium recover ${folder} --reason TEXT\` to go on from the anchored spend, or start again with --fresh`,
  );
}

/** Throws unless the ledger extends the anchor in a run's folder. */
export function checkFolderAnchor(ledger: Ledger, run: RunState): void {
  const file = readAnchor(folderAnchorPath(run));
  const mismatch = file && run.attempts.length > 0 && anchorRefusal(ledger, run.folder, file);
  if (mismatch) throw mismatch;
}

/** Whether `folder` is the run's folder, at its own path or through a bind mount. */
export function worksIn(run: RunState, folder: string, folderId: string): boolean {
  return run.folder === folder || (run.folderId === folderId && isSameFolder(run.folder, folder));
}

export function gatherFolderFacts(ledger: Ledger, { folder, key }: Submission): FolderFacts {
  const { runs } = ledger.state;
  const folderId = folderIdentity(folder);
  const file = readAnchor(folderAnchorPath({ folder, key }));
  const marks = file?.anchor.runs[0];
  const isHere = (run: RunState): boolean => worksIn(run, folder, folderId);
  const newestHere = (place: string): RunState | undefined =>
    runs.findNewest([['plan', `${place}/${key}`]], isHere);
  const candidates = [newestHere(folder), newestHere(folderId), marks && runs.get(marks.run)];
  const runsHere = new Set(candidates.flatMap((run) => (run && isHere(run) ? run.id : [])));
  if (!file || !marks) return { folderId, runsHere };
  const mismatch = anchorRefusal(ledger, folder, file);
  const elsewhere = mismatch || runsHere.has(marks.run) ? undefined : runs.get(marks.run);
  const original = elsewhere && readAnchor(folderAnchorPath(elsewhere))?.anchor.runs[0];
  return { folderId, runsHere, anchor: { marks, mismatch, isAlsoAtOldPath: original?.run === marks.run } };
}
