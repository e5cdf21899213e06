/** Reads the runs that were at rest at a snapshot from the table `archive`, and checks each page as it does. */
import type { RunState } from '../../projections/run/state.js';
import { partKey } from '../../projections/table/keys.js';
import { DamagedArchive, type Archive, type Entry } from '../../projections/table/run-table.js';
import type { Head } from '../../proofs/chain.js';
import { decodeState } from '../snapshots.js';
import type { EventStore } from '../store.js';
import { PageTree, type Address } from './page-tree.js';

/** What a snapshot says of its archive. */
export interface ArchiveMark {
  readonly root: Address | null;
  /** The rows that each of the last changes replaced, oldest first. They stay a while for readers of earlier snapshots. */
  readonly retired: readonly (readonly number[])[];
}

export const EMPTY_ARCHIVE: ArchiveMark = { root: null, retired: [] };

export class StoredArchive implements Archive {
  readonly tree: PageTree;

  /** Set `store` anew if the state outlives its connection. `replayThrough` folds the ledger from its first event. */
  constructor(
    public store: EventStore,
    public mark: ArchiveMark,
    private head: Head,
    private readonly replayThrough: (store: EventStore, head: Head) => Iterable<RunState>,
  ) {
    this.tree = new PageTree(mark.root, (row) => this.store.archivePage(row));
  }

  /** Moves on to a newer snapshot's archive. */
  advance(mark: ArchiveMark, head: Head): void {
    [this.mark, this.head, this.tree.root] = [mark, head, mark.root];
  }

  scan(prefix: string, descending: boolean): Iterable<Entry> {
    return this.tree.scan(prefix, descending);
  }

  get(key: string): string | undefined {
    return this.tree.get(key);
  }

  run(seq: number): RunState {
    const text = this.get(partKey('state', seq));
    if (text === undefined) throw new DamagedArchive(`it lacks the run of event ${seq}`);
    return decodeState(text) as RunState;
  }

  replayRuns(): Iterable<RunState> {
    return this.replayThrough(this.store, this.head);
  }
}
