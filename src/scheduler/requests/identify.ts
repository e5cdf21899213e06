/** Decides which run a folder and plan stand for: the same one, a moved one, a copy, or a new one. */
import type { Failure } from '../../errors.js';
import type { Submission } from '../../events/frozen-plan.js';
import type { RunMarks } from '../../events/values.js';
import type { LedgerState, RunState } from '../../projections/run/state.js';

export interface FolderFacts {
  readonly folderId: string;
  /**
   * The ids of runs whose folder this is, at its own path or through a bind mount. Only the anchored run and the
   * plan's last ones need be among them.
   */
  readonly runsHere: ReadonlySet<string>;
  /** The plan's anchor in the folder, if there is one. */
  readonly anchor?: {
    readonly marks: RunMarks;
    /** Set when the ledger does not extend the anchor. */
    readonly mismatch?: Failure;
    /** Whether the anchored run has another folder, which still holds its anchor too. */
    readonly isAlsoAtOldPath: boolean;
  };
}

/** `previous` is the ledger's last run of the plan at this path, which a new run replaces. */
export type Identity =
  | { readonly is: 'same' | 'moved'; readonly run: RunState }
  | { readonly is: 'new'; readonly previous?: RunState }
  /** The folder's run was lost with its ledger, and a recovery has recorded its spend. */
  | { readonly is: 'successor'; readonly of: string; readonly previous?: RunState }
  /** Only `--fresh` or a carry can start a run here. */
  | { readonly is: 'refused'; readonly failure: Failure; readonly previous?: RunState };

export function identify(
  state: LedgerState,
  { folder, key }: Pick<Submission, 'folder' | 'key'>,
  { folderId, runsHere, anchor }: FolderFacts,
): Identity {
  const here = state.runs.findAny([...runsHere].map((id) => ['id', id]));
  const previous = here.findLast((run) => run.key === key);
  // The ledger is the source of truth: deleting `.tritium` gives no budget back.
  if (!anchor)
    return previous?.folderId === folderId ? { is: 'same', run: previous } : { is: 'new', previous };

  const { marks, mismatch } = anchor;
  const anchored = state.runs.get(marks.run);
  if (mismatch) {
    // A crash came between creating the run and replacing its predecessor's anchor.
    if (previous !== anchored && previous?.attempts.length === 0) return { is: 'same', run: previous };
    const isRecovered = (state.superseded.get(marks.run)?.marks.spent_ms ?? -1) >= marks.spent_ms;
    if (isRecovered && !state.carries.has(marks.run)) return { is: 'successor', of: marks.run, previous };
    return { is: 'refused', failure: mismatch, previous };
  }
  if (!anchored) throw new Error(`the ledger extends an anchor of run ${marks.run}, yet lacks that run`);
  if (runsHere.has(anchored.id))
    return { is: 'same', run: anchored.closed && previous ? previous : anchored };

  // A run replaced the closed one in this very folder, and was cut off before it could replace the anchor.
  const [newest] = state.runs.newest(['plan', `${folderId}/${key}`]);
  if (anchored.closed && newest?.attempts.length === 0 && !newest.closed)
    return { is: runsHere.has(newest.id) ? 'same' : 'moved', run: newest };
  // A successor replaces the anchor at the old path too, so its absence there does not prove a move.
  const mayHaveMoved = anchored.closed?.as !== 'superseded' || anchored.folderId === folderId;
  if (mayHaveMoved && !anchor.isAlsoAtOldPath) return { is: 'moved', run: anchored };
  const message = `${folder} is a copy of ${anchored.folder}, the folder of run ${anchored.id}; use --fresh to start a run of its own here`;
  return { is: 'refused', failure: { kind: 'input', message }, previous };
}
