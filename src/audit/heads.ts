/** Reads a home's newest signed head, for building proofs. This needs neither the key nor a daemon. */
import { TritiumError } from '../errors.js';
import { withAnchored } from '../ledger/anchored.js';
import { spanHasher, type Replayed } from '../ledger/replay.js';
import type { EventStore } from '../ledger/store.js';
import { cosignedNote, readRecords } from '../ledger/witness-records.js';
import type { Home } from '../platform/home.js';
import type { SpanHasher } from '../proofs/merkle.js';
import { parseTreeHead, type TreeHead } from '../proofs/tree-head.js';

export interface Heads {
  readonly store: EventStore;
  readonly replayed: Replayed;
  readonly head: TreeHead;
  readonly hashOf: SpanHasher;
}

export function noLedger(home: Home): TritiumError {
  return new TritiumError(
    'unestablished',
    `there is no ledger in ${home.path}; set TRITIUM_HOME to the home that holds it`,
  );
}

export function withHeads<Result>(
  home: Home,
  use: (heads: Heads) => Result | Promise<Result>,
): Promise<Result> {
  return withAnchored(home, ({ store, replayed, anchor }) => {
    if (!replayed.state.identity) throw noLedger(home);
    if (!anchor) {
      throw new TritiumError(
        'unestablished',
        `there is no signed head at ${home.anchor}; set TRITIUM_ANCHORS to where it is, or start tritiumd to sign one`,
      );
    }
    const head = parseTreeHead(anchor.anchor.head);
    const note = cosignedNote(head, readRecords(home, head.origin));
    return use({ store, replayed, head: { ...head, note }, hashOf: spanHasher(store, replayed.tree) });
  });
}
