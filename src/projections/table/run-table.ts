/**
 * A ledger's runs. Those that are active, or have changed since the snapshot, are held in memory. The others are read
 * from the archive when they are asked for. While anything refers to a run, every lookup gives that same object.
 */
import type { LedgerState, RunState } from '../run/state.js';
import { HeldRuns } from './held-runs.js';
import type { IndexName, Lookup } from './indexes.js';
import { lookupPrefix, partKey, partPrefix, seqIn, valueIn, type Part } from './keys.js';

/** The archive is not what the snapshot signed. */
export class DamagedArchive extends Error {}

export type Entry = readonly [key: string, value: string];

/** The runs that were at rest at the snapshot. Each read may throw `DamagedArchive`. */
export interface Archive {
  scan(prefix: string, descending: boolean): Iterable<Entry>;
  get(key: string): string | undefined;
  run(seq: number): RunState;
  /** Folds every run again from the events, as of the snapshot. */
  replayRuns(): Iterable<RunState>;
}

export class RunTable {
  private held = new HeldRuns();
  private readonly loaded = new Map<number, WeakRef<RunState>>();
  private readonly collected = new FinalizationRegistry<number>((seq) => {
    if (!this.loaded.get(seq)?.deref()) this.loaded.delete(seq);
  });

  /** `size` counts the held runs and the archived ones. */
  constructor(
    held: Iterable<RunState> = [],
    public archive?: Archive,
    public size = 0,
  ) {
    for (const run of held) this.held.hold(run);
  }

  get(id: string): RunState | undefined {
    return this.held.byId.get(id) ?? (this.archive && this.find(['id', id])[0]);
  }

  has(id: string): boolean {
    return this.get(id) !== undefined;
  }

  add(run: RunState): void {
    this.size++;
    this.held.hold(run);
  }

  /** The fold calls this before it changes a run. */
  touch(run: RunState): void {
    this.held.hold(run);
  }

  /** Every run, oldest first. This reads the whole archive, so prefer a lookup. */
  *values(): Generator<RunState, void> {
    for (const [seq] of this.parts('state')) yield this.at(seq);
  }

  /** The runs that are not at rest, oldest first. */
  active(): RunState[] {
    return this.held.keys(['flag', 'active']).map((key) => this.at(seqIn(key)));
  }

  /** The runs that match any of the lookups, oldest first. */
  find(...lookups: Lookup[]): RunState[] {
    return this.findAny(lookups);
  }

  /** The same, for more lookups than a call can take. */
  findAny(lookups: readonly Lookup[]): RunState[] {
    const seqs = new Set(lookups.flatMap((lookup) => [...this.keys(lookup, false)].map(seqIn)));
    return [...seqs].sort((left, right) => left - right).map((seq) => this.at(seq));
  }

  /** The newest run that matches any of the lookups and passes the test. */
  findNewest(
    lookups: readonly Lookup[],
    test: (run: RunState) => boolean = () => true,
  ): RunState | undefined {
    let found: RunState | undefined;
    for (const lookup of lookups) {
      const runs = typeof lookup[1] === 'string' ? this.newest(lookup) : this.find(lookup).reverse();
      for (const run of runs) {
        if (run.createdSeq <= (found?.createdSeq ?? 0)) break;
        if (test(run)) found = run;
      }
    }
    return found;
  }

  /** Reads the runs that match as they are asked for, from the highest value, and under one value from the newest. */
  *newest(lookup: Lookup): Generator<RunState, void> {
    for (const key of this.keys(lookup, true)) yield this.at(seqIn(key));
  }

  /** The same, as `peek` gives them. */
  *peekNewest(lookup: Lookup): Generator<RunState, void> {
    for (const key of this.keys(lookup, true)) yield this.peek(seqIn(key));
  }

  /** The values of an index that start with `prefix`, each with its run's `createdSeq`. It reads no run. */
  *indexed(index: Exclude<IndexName, 'flag'>, prefix = ''): Generator<[value: string, seq: number], void> {
    for (const key of this.keys([index, { prefix }], false)) yield [valueIn(key), seqIn(key)];
  }

  /** The run with this `createdSeq`. */
  at(seq: number): RunState {
    const run = this.peek(seq);
    return this.held.bySeq.has(seq) ? run : this.remember(run);
  }

  /** The same, but it may be a copy that no event will change. Memory is freed sooner for those, so use it to go through many. */
  peek(seq: number): RunState {
    const known = this.held.bySeq.get(seq) ?? this.loaded.get(seq)?.deref();
    if (known) return known;
    if (!this.archive) throw new RangeError(`no run was created at event ${seq}`);
    try {
      return this.archive.run(seq);
    } catch (error) {
      this.recoverFrom(error);
      return this.peek(seq);
    }
  }

  /** Each run's `createdSeq`, oldest first, with the stored text of one part unless the run is held. */
  *parts(part: Part): Generator<[seq: number, text: string | undefined], void> {
    const held = (): [number, undefined][] =>
      this.heldRuns().map(({ createdSeq }) => [createdSeq, undefined]);
    const archived = function* (archive: Archive): Generator<[number, string]> {
      for (const [key, text] of archive.scan(partPrefix(part), false)) yield [seqIn(key), text];
    };
    yield* this.merged<[number, string | undefined]>({
      held,
      archived,
      seqOf: ([seq]) => seq,
      precedes: ([left], [right]) => left < right,
    });
  }

  /** The stored text of one part of a run, unless the run is held. */
  part(part: Part, seq: number): string | undefined {
    try {
      if (!this.held.bySeq.has(seq)) return this.archive?.get(partKey(part, seq));
    } catch (error) {
      this.recoverFrom(error);
    }
    return undefined;
  }

  /** Oldest first. */
  heldRuns(): RunState[] {
    return [...this.held.bySeq.values()].sort((left, right) => left.createdSeq - right.createdSeq);
  }

  /** Lets go of the runs at rest, which `archive` now holds. */
  release(archive: Archive): void {
    const [all, active] = [this.heldRuns(), new Set(this.active())];
    this.held = new HeldRuns();
    this.archive = archive;
    for (const run of all) {
      if (active.has(run)) this.held.hold(run);
      else this.remember(run);
    }
  }

  /** Replaces a damaged archive with a replay of the ledger. Any other error is thrown again. */
  recoverFrom(error: unknown): void {
    if (!(error instanceof DamagedArchive)) throw error;
    for (const run of this.archive?.replayRuns() ?? []) {
      const seq = run.createdSeq;
      this.held.hold(this.held.bySeq.get(seq) ?? this.loaded.get(seq)?.deref() ?? run);
    }
    this.archive = undefined;
  }

  private remember(run: RunState): RunState {
    if (this.loaded.get(run.createdSeq)?.deref() === run) return run;
    this.loaded.set(run.createdSeq, new WeakRef(run));
    this.collected.register(run, run.createdSeq);
    return run;
  }

  private keys(lookup: Lookup, descending: boolean): Generator<string, void> {
    return this.merged({
      held: () => (descending ? this.held.keys(lookup).reverse() : this.held.keys(lookup)),
      *archived(archive) {
        for (const [key] of archive.scan(lookupPrefix(lookup), descending)) yield key;
      },
      seqOf: seqIn,
      precedes: (left, right) => (descending ? left > right : left < right),
    });
  }

  /** Merges two ordered lists. A held run overrides its archived self, and damage to the archive repeats no item. */
  private *merged<Item>(lists: {
    readonly held: () => Item[];
    readonly archived: (archive: Archive) => Iterable<Item>;
    readonly seqOf: (item: Item) => number;
    readonly precedes: (left: Item, right: Item) => boolean;
  }): Generator<Item, void> {
    const { archive } = this;
    const { seqOf, precedes } = lists;
    const held = lists.held();
    if (!archive) return yield* held;
    const overridden = new Set(this.held.bySeq.keys());
    let next = 0;
    let last: Item | undefined;
    try {
      for (const item of lists.archived(archive)) {
        if (overridden.has(seqOf(item))) continue;
        for (let each; (each = held[next]) !== undefined && precedes(each, item); next++) yield each;
        yield (last = item);
      }
    } catch (error) {
      this.recoverFrom(error);
      return yield* lists.held().filter((item) => last === undefined || precedes(last, item));
    }
    yield* held.slice(next);
  }
}

export function emptyState(): LedgerState {
  return {
    identity: null,
    keys: [],
    ownEvents: 0,
    runs: new RunTable(),
    carries: new Map(),
    superseded: new Map(),
  };
}
