/** The runs that a table keeps in memory. An index over them is built when it is first asked, and then kept up. */
import type { RunState } from '../run/state.js';
import { INDEXES, type IndexName, type Lookup } from './indexes.js';
import { indexKey } from './keys.js';

class Index {
  readonly stale: Set<RunState>;
  private readonly valuesOf = new Map<RunState, readonly string[]>();
  private readonly runsOf = new Map<string, Set<RunState>>();

  constructor(
    private readonly name: IndexName,
    runs: Iterable<RunState>,
  ) {
    this.stale = new Set(runs);
  }

  keys(wanted: Lookup[1]): string[] {
    for (const run of this.stale) this.update(run);
    this.stale.clear();
    const values =
      typeof wanted === 'string'
        ? [wanted]
        : [...this.runsOf.keys()].filter((value) => value.startsWith(wanted.prefix));
    return values.flatMap((value) =>
      [...(this.runsOf.get(value) ?? [])].map(({ createdSeq }) => indexKey(this.name, value, createdSeq)),
    );
  }

  private update(run: RunState): void {
    for (const value of this.valuesOf.get(run) ?? []) {
      const runs = this.runsOf.get(value);
      if (runs?.delete(run) && runs.size === 0) this.runsOf.delete(value);
    }
    const values = INDEXES[this.name](run);
    this.valuesOf.set(run, values);
    for (const value of values) this.runsOf.set(value, (this.runsOf.get(value) ?? new Set()).add(run));
  }
}

export class HeldRuns {
  readonly byId = new Map<string, RunState>();
  readonly bySeq = new Map<number, RunState>();
  private readonly indexes = new Map<IndexName, Index>();
  /** The run that was held last, until an index is asked. Most events follow another of the same run. */
  private latest: RunState | undefined;

  /** Adds a run, or notes that it changes. */
  hold(run: RunState): void {
    if (run === this.latest) return;
    this.latest = run;
    this.byId.set(run.id, run);
    this.bySeq.set(run.createdSeq, run);
    for (const { stale } of this.indexes.values()) stale.add(run);
  }

  /** Returns the keys that the archive would have for these runs, in order. */
  keys([name, wanted]: Lookup): string[] {
    const index = this.indexes.get(name) ?? new Index(name, this.bySeq.values());
    this.indexes.set(name, index);
    this.latest = undefined;
    return index.keys(wanted).sort();
  }
}
