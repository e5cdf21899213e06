/** Rebuilds the state from the chain. Resume, status and verify all start here. */
import { TritiumError } from '../events/errors.js';
import { upcast } from '../events/upcast.js';
import type { LedgerEvent } from '../events/vocabulary.js';
import { evolve } from '../projections/fold.js';
import { IllegalEvent } from '../projections/rules.js';
import { emptyState, type LedgerState } from '../projections/state.js';
import { alteredEvent, EMPTY_HEAD, followChain, type Head } from '../proofs/chain.js';
import { decodeState, isGenuine } from './snapshots.js';
import type { EventStore } from './store.js';

export interface Replayed {
  readonly state: LedgerState;
  readonly head: Head;
}

export interface ReplayOptions {
  readonly through?: number;
  /** Where to go on from. By default that is the snapshot, if there is a genuine one. */
  readonly from?: Replayed;
  /** Sees each event before it is folded, and may throw. */
  readonly inspect?: (event: LedgerEvent) => void;
}

export function beginning(): Replayed {
  return { state: emptyState(), head: EMPTY_HEAD };
}

function fromSnapshot(store: EventStore, through: number): Replayed {
  const snapshot = store.snapshot();
  const hash = snapshot && snapshot.seq <= through ? store.hashAt(snapshot.seq) : undefined;
  if (!snapshot || hash === undefined) return beginning();
  const { identity } = replay(store, { from: beginning(), through: 1 }).state;
  const head = { seq: snapshot.seq, hash };
  if (!identity || !isGenuine(snapshot, head, identity.public_key)) return beginning();
  return { state: decodeState(snapshot.state), head };
}

export function replay(store: EventStore, { through, from, inspect }: ReplayOptions = {}): Replayed {
  const start = from ?? fromSnapshot(store, through ?? Infinity);
  const { state } = start;
  let { head } = start;
  for (const row of store.rows({ after: head.seq > 0 ? head.seq : undefined, through })) {
    const stored = followChain(head, row);
    try {
      const event = upcast(stored);
      inspect?.(event);
      evolve(state, event, store.blobs.json);
    } catch (error) {
      if (error instanceof IllegalEvent) throw alteredEvent(row.seq, `it is illegal, as ${error.message}`);
      if (error instanceof TypeError) throw alteredEvent(row.seq, 'its data is malformed');
      // A forged event may pose as a newer one. Only a chain that still holds deserves the benefit of the doubt.
      if (error instanceof TritiumError) followRest(store, { seq: row.seq, hash: row.hash });
      throw error;
    }
    head = { seq: row.seq, hash: row.hash };
  }
  return { state, head };
}

function followRest(store: EventStore, from: Head): void {
  let head = from;
  for (const row of store.rows({ after: from.seq })) {
    followChain(head, row);
    head = row;
  }
}
