/** The rows of every run. A row is made again only when its run has a new event, or may be running. */
import { archivedRows, isWholeRow, listedRuns, type ListedRun } from '../../client/list-runs.js';
import { runFacts } from '../../client/run-facts.js';
import { memberRows, runRow, type RunRow } from '../../projections/comparing/rows.js';
import type { StoredRow } from '../../projections/comparing/stored-rows.js';
import { openAttempt, type RunState } from '../../projections/run/state.js';
import type { RunTable } from '../../projections/table/run-table.js';
import type { Follower } from './follower.js';

interface Known {
  readonly version: string;
  own?: readonly RunRow[];
  members?: readonly RunRow[];
}

export class Rows {
  private readonly known = new Map<string, Known>();
  /** The archived runs' rows, as they were read from this table. */
  private archived: { readonly from: RunTable; readonly rows: readonly StoredRow[] } | undefined;

  constructor(private readonly ledger: Follower) {}

  /** Every run, newest first. */
  listed(): ListedRun[] {
    const { ledger } = this;
    const { runs } = ledger.state;
    if (this.archived?.from !== runs)
      this.archived = { from: runs, rows: archivedRows(() => ({ runs, blob: ledger.store.blobs.json })) };
    return listedRuns(runs, this.archived.rows);
  }

  readonly ofListed = (run: ListedRun, withMembers: boolean): readonly RunRow[] =>
    isWholeRow(run, withMembers) ? [run] : this.of(this.ledger.state.runs.at(run.createdSeq), withMembers);

  readonly of = (run: RunState, withMembers: boolean): readonly RunRow[] => {
    const { ledger } = this;
    const version = `${ledger.epoch} ${run.events}`;
    let known = this.known.get(run.id);
    if (known?.version !== version || openAttempt(run) || run.launches.size > 0)
      this.known.set(run.id, (known = { version }));
    known.own ??= [runRow(runFacts(ledger.home, ledger.store, run))];
    if (!withMembers || known.own[0]?.members === 0) return known.own;
    return (known.members ??= memberRows(runFacts(ledger.home, ledger.store, run)));
  };
}
