/** Replays a ledger read-only, and checks it against its anchor and its last commit's signature. */
import type { Home } from '../platform/home.js';
import { anchorMismatch, homeAnchorRefusal, readAnchor, type AnchorFile } from './anchors.js';
import { unsignedLedger, unsignedTip, type Tip } from './last-commit.js';
import { emptyReplay, replay, type Replayed } from './replay.js';
import { withStore, type EventStore } from './store.js';

export interface Anchored {
  readonly store: EventStore;
  readonly replayed: Replayed;
  readonly anchor: AnchorFile | undefined;
}

/** Throws unless the replay, which ends at `tip`, is signed and extends the anchor. Read the anchor first. */
export function requireAnchored(home: Home, { store, replayed, anchor }: Anchored, tip: Tip): void {
  const cause = anchor && anchorMismatch(anchor.anchor, store, replayed);
  if (cause !== undefined) throw homeAnchorRefusal(home, cause);
  const unsigned = unsignedTip(tip, replayed, anchor?.anchor.seq ?? 0);
  if (unsigned !== undefined) throw unsignedLedger(home.ledger, unsigned);
}

/** Passes the checked ledger to `use`. The replay starts at a validly signed snapshot, unless `fromStart` is set. */
export async function withAnchored<Result>(
  home: Home,
  use: (anchored: Anchored) => Result | Promise<Result>,
  { fromStart = false } = {},
): Promise<Result> {
  const anchor = readAnchor(home.anchor);
  return withStore(home, (store) => {
    const tip = store.tip();
    const replayed = replay(store, { through: tip.seq, from: fromStart ? emptyReplay() : undefined });
    requireAnchored(home, { store, replayed, anchor }, tip);
    return use({ store, replayed, anchor });
  });
}

export function replayAnchored(home: Home, options?: { readonly fromStart?: boolean }): Promise<Replayed> {
  return withAnchored(home, ({ replayed }) => replayed, options);
}
