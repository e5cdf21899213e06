/** The newest signed head of a home, with the proofs that lead to it. Nothing here needs the key or a daemon. */
import { TritiumError } from '../events/errors.js';
import { disagreement, homeAnchorRefusal, readAnchor } from '../ledger/anchors.js';
import { withStore } from '../ledger/reader.js';
import { replay, spanHasher, type Replayed } from '../ledger/replay.js';
import type { EventStore } from '../ledger/store.js';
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

export async function withHeads<Result>(
  home: Home,
  use: (heads: Heads) => Result | Promise<Result>,
): Promise<Result> {
  const anchored = readAnchor(home.anchor);
  return withStore(home, (store) => {
    const replayed = replay(store);
    if (!anchored && !replayed.state.identity) throw noLedger(home);
    if (!anchored) {
      throw new TritiumError(
        'unestablished',
        `there is no signed head at ${home.anchor}; set TRITIUM_ANCHORS to where it is, or start tritiumd to sign one`,
      );
    }
    const cause = disagreement(anchored.anchor, store, replayed);
    if (cause !== undefined) throw homeAnchorRefusal(home, cause);
    const head = parseTreeHead(anchored.anchor.head);
    return use({ store, replayed, head, hashOf: spanHasher(store, replayed.tree) });
  });
}
