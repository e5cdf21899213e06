/** Replays a ledger and holds it to its signatures, without changing a byte. */
import type { Home } from '../platform/home.js';
import { disagreement, homeAnchorRefusal, readAnchor, type AnchorFile } from './anchors.js';
import { unsignedLedger, unsignedTip } from './last-commit.js';
import { withStore } from './reader.js';
import { beginning, replay, type Replayed } from './replay.js';
import type { EventStore } from './store.js';

export interface Anchored {
  readonly store: EventStore;
  readonly replayed: Replayed;
  readonly anchor: AnchorFile | undefined;
}

/** With `wholly`, every event is read. Otherwise those before a genuine snapshot are taken on its word. */
export async function withAnchored<Result>(
  home: Home,
  use: (anchored: Anchored) => Result | Promise<Result>,
  { wholly = false } = {},
): Promise<Result> {
  const anchor = readAnchor(home.anchor);
  return withStore(home, (store) => {
    const tip = store.tip();
    const replayed = replay(store, { through: tip.seq, from: wholly ? beginning() : undefined });
    const cause = anchor && disagreement(anchor.anchor, store, replayed);
    if (cause !== undefined) throw homeAnchorRefusal(home, cause);
    const unsigned = unsignedTip(tip, replayed, anchor?.anchor.seq ?? 0);
    if (unsigned !== undefined) throw unsignedLedger(home.ledger, unsigned);
    return use({ store, replayed, anchor });
  });
}

export function replayAnchored(home: Home, options?: { readonly wholly?: boolean }): Promise<Replayed> {
  return withAnchored(home, ({ replayed }) => replayed, options);
}
