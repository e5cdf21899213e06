/** Rebuilds the state and the tree from the chain. Resume, status and verify all start here. */
import { TritiumError } from '../errors.js';
import { upcast } from '../events/upcast.js';
import type { LedgerEvent } from '../events/vocabulary.js';
import { evolve } from '../projections/run/fold.js';
import { isKeyEvent, keyAt } from '../projections/run/keys.js';
import { IllegalEvent, type BlobLookup } from '../projections/run/rules.js';
import type { LedgerState, RunState } from '../projections/run/state.js';
import { emptyState, RunTable } from '../projections/table/run-table.js';
import { alteredEvent, EMPTY_HEAD, followChain, followLink, type Head } from '../proofs/chain.js';
import { leafHash, type SpanHasher } from '../proofs/merkle.js';
import { TiledTree } from '../proofs/tiled-tree.js';
import { StoredArchive, type ArchiveMark } from './archive/archive.js';
import type { HashedTile } from './reader-thread.js';
import { decodeState, isSignedSnapshot, type Folded, type Snapshot } from './snapshots.js';
import type { EventStore } from './store.js';

export interface Replayed extends Folded {
  readonly head: Head;
}

/** An event's bytes, and what they parse to before any upcast. */
export interface ParsedEvent {
  readonly event: LedgerEvent;
  /** A string was decoded from valid UTF-8. */
  readonly body: Buffer | string;
  /** Set where another thread has already found the body canonical. */
  readonly isCanonical?: boolean;
}

/** Sees each event before it is folded. It may throw. */
export type Inspector = (event: LedgerEvent, state: LedgerState, stored: ParsedEvent) => void;

export interface ReplayOptions {
  readonly through?: number;
  /** The state to continue from, which gets mutated. By default it is the snapshot, if that is validly signed. */
  readonly from?: Replayed;
  readonly inspect?: Inspector;
  /** Follow the chain, the tree and the keys, without folding the other events. */
  readonly keysOnly?: boolean;
}

export function emptyReplay(): Replayed {
  return { state: emptyState(), tree: new TiledTree(), head: EMPTY_HEAD };
}

/** Returns the key in force at event `through`, from the ledger's own events alone, or undefined if those are invalid. */
function keyByOwnEvents(store: EventStore, through: number): string | undefined {
  const state = emptyState();
  try {
    for (const event of store.events({ run: null, through })) evolve(state, event, store.blobs.json);
    return keyAt(state);
  } catch {
    // The full replay that follows names the event.
    return undefined;
  }
}

function runsAt(store: EventStore, head: Head): Iterable<RunState> {
  const replayed = replay(store, { from: emptyReplay(), through: head.seq });
  if (replayed.head.hash !== head.hash)
    throw alteredEvent(head.seq, 'it is not the one that the snapshot names');
  return replayed.state.runs.values();
}

/** `head` is the event of the snapshot that has `mark`. */
export function openArchive(store: EventStore, mark: ArchiveMark, head: Head): StoredArchive {
  return new StoredArchive(store, mark, head, runsAt);
}

/** Undefined if the state was folded from the first event, or its archive was found damaged. */
export function archiveOf({ runs }: LedgerState): StoredArchive | undefined {
  return runs.archive instanceof StoredArchive ? runs.archive : undefined;
}

/** A state reads archived runs through the store that it came from. Call this to use it with another. */
export function readArchiveFrom(store: EventStore, state: LedgerState): void {
  const archive = archiveOf(state);
  if (archive) archive.store = store;
}

function fromSnapshot(store: EventStore, through: number): Replayed {
  const snapshot = store.snapshot();
  const hash = snapshot && snapshot.seq <= through ? store.hashAt(snapshot.seq) : undefined;
  if (!snapshot || hash === undefined) return emptyReplay();
  const head = { seq: snapshot.seq, hash };
  const key = keyByOwnEvents(store, head.seq);
  if (!isSignedSnapshot(snapshot, head, key)) return emptyReplay();
  const { state, active, runCount, archive, tree } = decodeState(snapshot.state) as Snapshot;
  // Anchors are checked against the key in the state, so that must be the key which signed the snapshot.
  if (keyAt(state) !== key) return emptyReplay();
  const runs = new RunTable(active, openArchive(store, archive, head), runCount);
  return { state: { ...state, runs }, tree: TiledTree.decode(tree), head };
}

/** Folds a stored event. Throws `AlteredEvent` if no honest daemon could have written it. */
export function foldStored(
  state: LedgerState,
  stored: ParsedEvent,
  blob: BlobLookup,
  inspect?: Inspector,
): void {
  const { seq } = stored.event;
  try {
    const event = upcast(stored.event);
    inspect?.(event, state, stored);
    evolve(state, event, blob);
  } catch (error) {
    if (error instanceof IllegalEvent) throw alteredEvent(seq, `it is illegal, as ${error.message}`);
    if (error instanceof TypeError || error instanceof SyntaxError || error instanceof RangeError) {
      throw alteredEvent(seq, 'its data is malformed');
    }
    throw error;
  }
}

/** Like `foldStored`, but allows gaps in the ledger's own events, as in the bundle of one run. */
export function foldWithGaps(...[state, stored, blob, inspect]: Parameters<typeof foldStored>): void {
  const { run, n } = stored.event;
  if (run === null && n > state.ownEvents) state.ownEvents = n - 1;
  foldStored(state, stored, blob, inspect);
}

export function replay(store: EventStore, options: ReplayOptions = {}): Replayed {
  const { through, from, inspect, keysOnly } = options;
  const start = from ?? fromSnapshot(store, through ?? Infinity);
  const { state, tree } = start;
  readArchiveFrom(store, state);
  let { head } = start;
  for (const row of store.rows({ after: head.seq > 0 ? head.seq : undefined, through })) {
    const event = followChain(head, row);
    head = { seq: row.seq, hash: row.hash };
    try {
      const stored = { event, body: row.body };
      if (!keysOnly) foldStored(state, stored, store.blobs.json, inspect);
      else if (isKeyEvent(event)) foldWithGaps(state, stored, store.blobs.json);
    } catch (error) {
      // A forged event may pose as one from a newer tritium, so report "upgrade" only if the rest of the chain is intact.
      if (error instanceof TritiumError && error.kind !== 'altered') followRest(store, head);
      throw error;
    }
    tree.append(leafHash(row.body));
  }
  return { state, tree, head };
}

/** Folds the next full tile into `from`, which must end on a tile boundary and gets mutated. */
export function replayTile(from: Replayed, tile: HashedTile, blob: BlobLookup, inspect: Inspector): Replayed {
  const hashes = tile.hashes.split(',');
  let { head } = from;
  for (const [index, body] of tile.bodies.split('\n').entries()) {
    const event = followLink(head, body);
    head = { seq: head.seq + 1, hash: hashes[index] ?? '' };
    foldStored(from.state, { event, body, isCanonical: tile.canonical[index] === 1 }, blob, inspect);
  }
  from.tree.appendTile(tile.root);
  return { ...from, head };
}

function followRest(store: EventStore, from: Head): void {
  let head = from;
  for (const row of store.rows({ after: from.seq })) {
    followChain(head, row);
    head = row;
  }
}

/** Hashes the subtrees that proofs are made of. */
export function spanHasher(store: EventStore, tree: TiledTree): SpanHasher {
  return tree.hasher(({ start, end }) =>
    [...store.rows({ after: start, through: end })].map(({ body }) => leafHash(body)),
  );
}
