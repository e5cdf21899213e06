/** Which run a folder and plan stand for: the same one, a moved one, a copy, or a new one. */
import { TritiumError } from '../../errors.js';
import type { Submission } from '../../events/frozen-plan.js';
import { disagreement, readAnchor, type AnchorFile } from '../../ledger/anchors.js';
import type { Ledger } from '../../ledger/ledger.js';
import { isSameFolder } from '../../platform/files/mounts.js';
import { folderAnchorPath, folderIdentity } from '../../platform/run-folder.js';
import type { RunState } from '../../projections/run/state.js';

export type Identity =
  | { readonly is: 'same' | 'moved'; readonly run: RunState }
  /** Needs `--fresh`. */
  | { readonly is: 'refused'; readonly refusal: TritiumError; readonly previous?: RunState }
  /** `previous` is the ledger's run at this path, whose folder has been replaced since. */
  | { readonly is: 'new'; readonly previous?: RunState }
  | { readonly is: 'successor'; readonly of: string; readonly previous?: RunState };

function folderAnchorRefusal(ledger: Ledger, folder: string, file: AnchorFile, cause: string): TritiumError {
  return new TritiumError(
    'altered',
    `${ledger.home.ledger} does not extend the anchor ${file.path}: ${cause}; set TRITIUM_HOME to the home that ran it, ` +
      `put the newest ledger back, run \`tritium recover ${folder} --reason TEXT\` to go on from the anchored spend, or start again with --fresh`,
  );
}

/** Throws unless the ledger extends the anchor in a run's folder. */
export function checkFolderAnchor(ledger: Ledger, run: RunState): void {
  const file = readAnchor(folderAnchorPath(run));
  const cause = file && run.attempts.length > 0 ? disagreement(file.anchor, ledger.store, ledger) : undefined;
  if (file && cause !== undefined) throw folderAnchorRefusal(ledger, run.folder, file, cause);
}

/** Whether that is the run's folder, at its own path or through a bind mount. */
export function worksIn(run: RunState, folder: string, folderId: string): boolean {
  return run.folder === folder || (run.folderId === folderId && isSameFolder(run.folder, folder));
}

function anchoredRun(run: RunState): string | undefined {
  return readAnchor(folderAnchorPath(run))?.anchor.runs[0]?.run;
}

/** A run that took a closed one's place in this very folder, and was cut off before it could replace the anchor. */
function unanchoredHeir(ledger: Ledger, closed: RunState, folder: string): RunState | undefined {
  const folderId = folderIdentity(folder);
  const newest = [...ledger.state.runs.values()].findLast(
    (run) => run.key === closed.key && run.folderId === folderId,
  );
  return newest?.attempts.length === 0 && !newest.closed ? newest : undefined;
}

export function identify(ledger: Ledger, { folder, key }: Pick<Submission, 'folder' | 'key'>): Identity {
  const folderId = folderIdentity(folder);
  const previous = [...ledger.state.runs.values()].findLast(
    (run) => run.key === key && worksIn(run, folder, folderId),
  );
  const file = readAnchor(folderAnchorPath({ folder, key }));
  const marks = file?.anchor.runs[0];
  const sameFolder = previous?.folderId === folderId;
  // The ledger is the source of truth: deleting `.tritium` gives no budget back.
  if (!file || !marks)
    return previous && sameFolder ? { is: 'same', run: previous } : { is: 'new', previous };

  const cause = disagreement(file.anchor, ledger.store, ledger);
  const anchored = ledger.state.runs.get(marks.run);
  if (cause !== undefined || !anchored) {
    // A crash came between creating the run and replacing its predecessor's anchor.
    if (previous && previous !== anchored && previous.attempts.length === 0)
      return { is: 'same', run: previous };
    const superseded = (ledger.state.superseded.get(marks.run)?.marks.spent_ms ?? -1) >= marks.spent_ms;
    if (superseded && !ledger.state.carries.has(marks.run))
      return { is: 'successor', of: marks.run, previous };
    return {
      is: 'refused',
      refusal: folderAnchorRefusal(ledger, folder, file, cause ?? 'it has no such run'),
      previous,
    };
  }
  if (worksIn(anchored, folder, folderId))
    return { is: 'same', run: anchored.closed && previous ? previous : anchored };
  const heir = anchored.closed && unanchoredHeir(ledger, anchored, folder);
  if (heir) return { is: worksIn(heir, folder, folderId) ? 'same' : 'moved', run: heir };
  // A successor's anchor also takes the place of this one at the old path, so that alone shows no move.
  const mayHaveMoved = anchored.closed?.as !== 'superseded' || anchored.folderId === folderId;
  if (anchoredRun(anchored) !== anchored.id && mayHaveMoved) return { is: 'moved', run: anchored };
  const message = `${folder} is a copy of ${anchored.folder}, the folder of run ${anchored.id}; use --fresh to start a run of its own here`;
  return { is: 'refused', refusal: new TritiumError('input', message), previous };
}
