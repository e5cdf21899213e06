/** Holds a home's ledger to the anchors in the home and in its runs' folders. */
import { disagreement, readAnchor, type AnchorFile } from '../ledger/anchors.js';
import { spanHasher, type Replayed } from '../ledger/replay.js';
import type { EventStore } from '../ledger/store.js';
import type { Home } from '../platform/home.js';
import { noteProblem } from '../proofs/signed-note.js';
import { parseTreeHead } from '../proofs/tree-head.js';
import { report, reportFailure, type Verification } from './findings.js';
import { headProblem, type LogView } from './trust.js';

export function anchorAt(path: string, found: Verification): AnchorFile[] {
  try {
    const file = readAnchor(path);
    return file ? [file] : [];
  } catch (error) {
    reportFailure(found, error, { subject: 'anchor', path });
    return [];
  }
}

export function viewOf(store: EventStore, { state, tree }: Replayed): LogView {
  const hashOf = spanHasher(store, tree);
  return { state, size: tree.size, rootAt: (size) => hashOf({ start: 0, end: size }) };
}

/** An anchor signs both the chain's hash and the tree's root, so the two are held to the same bytes. */
function anchorProblem({ anchor }: AnchorFile, store: EventStore, replayed: Replayed): string | undefined {
  let cause = disagreement(anchor, store, replayed);
  const malformed = noteProblem(() => {
    const head = parseTreeHead(anchor.head);
    cause ??=
      head.size === anchor.seq
        ? headProblem(head, viewOf(store, replayed))
        : 'its tree head has another size';
  });
  return cause ?? malformed;
}

/** A folder may since have been taken over from another home, whose anchor says nothing of this ledger. */
export function verifyAnchors(
  { home, store, found }: { home: Home; store: EventStore; found: Verification },
  files: readonly AnchorFile[],
  replayed: Replayed,
): void {
  for (const file of files.filter(
    ({ path, anchor }) => path === home.anchor || anchor.ledger === found.ledger,
  )) {
    const { path, anchor } = file;
    const cause = anchorProblem(file, store, replayed);
    if (cause === undefined) found.signed = Math.max(found.signed, anchor.seq);
    else
      report(found, {
        subject: 'anchor',
        path,
        message: `${home.ledger} disagrees with the anchor ${path}: ${cause}`,
      });
  }
}
