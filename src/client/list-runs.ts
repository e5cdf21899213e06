/** Finds the rows of `tritium runs`. It needs no daemon, and replays no event that the snapshot covers. */
import { resolve } from 'node:path';
import { TritiumError } from '../errors.js';
import { suggest } from '../formats/suggest.js';
import { replay } from '../ledger/replay.js';
import { withStore } from '../ledger/store.js';
import { Glob, hasWildcard } from '../platform/files/globs.js';
import { contains, pathIdentity } from '../platform/files/paths.js';
import { Home } from '../platform/home.js';
import { KeyIndex, meets, sortRows, type RunList } from '../projections/comparing/keys.js';
import type { Params } from '../projections/comparing/params.js';
import { memberRows, ROW_STATES, runRow, totalsOf, type RunRow } from '../projections/comparing/rows.js';
import { parseParams, StoredRow, storedRow } from '../projections/comparing/stored-rows.js';
import { planOf, type BlobLookup } from '../projections/run/rules.js';
import type { RunState } from '../projections/run/state.js';
import type { RunTable } from '../projections/table/run-table.js';
import { runFacts } from './run-facts.js';
import {
  listItems,
  parseCondition,
  parseInstant,
  parseOrders,
  unknownKey,
  type KeyLookup,
} from './run-query.js';

const MIN_ID_PREFIX = 4;

/** The arguments and flags of `tritium runs`, as they are typed. */
export interface RunQuery {
  readonly filters?: readonly string[];
  readonly since?: string;
  readonly state?: readonly string[];
  readonly where?: readonly string[];
  readonly sort?: readonly string[];
  readonly columns?: readonly string[];
  readonly limit?: number;
  readonly members?: boolean;
}

/** A run in memory, or the stored row of an archived one. */
export type ListedRun = RunState | StoredRow;

/** A filter is part of a name, a glob for names, the start of an id, a plan file, or a folder with runs in or below it. */
function filterTest(filter: string): (run: ListedRun) => boolean {
  if (filter === '')
    throw new TritiumError('input', 'a filter is an empty word; leave it out to list every run');
  const path = pathIdentity(filter);
  const glob = hasWildcard(filter) ? new Glob(filter) : undefined;
  const isOnlyPath = /^\.\.?$/.test(filter);
  return ({ id, name, folder, source }) =>
    (!isOnlyPath && (name.includes(filter) || glob?.covers(name) === true)) ||
    (filter.length >= MIN_ID_PREFIX && id.startsWith(filter)) ||
    contains(path, folder) ||
    contains(path, resolve(folder, source));
}

function statesIn(lists: readonly string[] | undefined): string[] {
  const states = listItems(lists).map((state) => state.toLowerCase());
  const unknown = states.find((state) => !ROW_STATES.includes(state));
  if (unknown === undefined) return states;
  throw new TritiumError('input', `--state: there is no state "${unknown}"; ${suggest(unknown, ROW_STATES)}`);
}

/** A key that only other runs have is no mistake, as when the listed ones have yet to report their loss. */
function keyLookup(
  index: KeyIndex,
  everyRow: (withMembers: boolean) => RunRow[],
  withMembers = false,
): KeyLookup {
  return (name, flag, wantsNumber) => {
    const listed = index.find(name, wantsNumber);
    if (listed) return listed;
    const rows = everyRow(withMembers);
    const whole = new KeyIndex(rows);
    const key = whole.find(name, wantsNumber);
    if (key || rows.length === 0) return key ?? { kind: 'metric', name };
    if (!withMembers && new KeyIndex(everyRow(true)).find(name))
      throw new TritiumError('input', `${flag}: only the members of sweeps have "${name}"; add --members`);
    throw unknownKey(flag, name, [...new Set([...index.titles(), ...whole.titles()])]);
  };
}

/** The stored rows of the archived runs, oldest first. Their parameters can be read for as long as `source` is open. */
export function archivedRows(source: () => { runs: RunTable; blob: BlobLookup }): StoredRow[] {
  const readParams = (seq: number): Params => {
    const { runs, blob } = source();
    return parseParams(
      runs.part('params', seq) ?? storedRow(runs.at(seq), planOf(runs.at(seq), blob)).params,
    );
  };
  const rows: StoredRow[] = [];
  for (const [seq, text] of source().runs.parts('row'))
    if (text !== undefined) rows.push(new StoredRow(text, seq, readParams));
  return rows;
}

/** Every run, newest first. `archived` may have been read before some of its runs changed. */
export function listedRuns(runs: RunTable, archived: readonly StoredRow[]): ListedRun[] {
  const held = runs.heldRuns();
  const changed = new Set(held.map(({ createdSeq }) => createdSeq));
  const all = [...archived.filter(({ createdSeq }) => !changed.has(createdSeq)), ...held];
  return all.sort((left, right) => right.createdSeq - left.createdSeq);
}

/** Whether a stored row is all that is needed. It has no members' rows, and no results from a recipe's records. */
export function isWholeRow(run: ListedRun, withMembers: boolean): run is StoredRow {
  return run instanceof StoredRow && run.recipe === null && (!withMembers || run.members === 0);
}

/** Where a query finds its rows. */
export interface RowSource {
  /** Newest first. */
  readonly runs: readonly ListedRun[];
  readonly rowsOf: (run: ListedRun, withMembers: boolean) => readonly RunRow[];
  /** A further test that rows must pass. */
  readonly keeps?: (row: RunRow) => boolean;
}

/** Lists the runs that match, newest first unless the query sorts them. */
export function selectRuns(query: RunQuery, { runs, rowsOf, keeps = () => true }: RowSource): RunList {
  const now = Date.now();
  const since = query.since === undefined ? -Infinity : parseInstant(query.since, '--since', now);
  const [states, tests] = [statesIn(query.state), (query.filters ?? []).map(filterTest)];
  const named = runs.filter(
    (run) =>
      (run instanceof StoredRow ? run.startedAt : run.createdAt) >= since &&
      (tests.length === 0 || tests.some((test) => test(run))),
  );
  const candidates = named
    .flatMap((run) => rowsOf(run, query.members ?? false))
    .filter(
      ({ state, closed }) => states.length === 0 || states.includes(state) || states.includes(closed ?? ''),
    )
    .filter(keeps);
  const index = new KeyIndex(candidates);
  const keyOf = keyLookup(
    index,
    (withMembers) => runs.flatMap((run) => rowsOf(run, withMembers)),
    query.members,
  );
  const conditions = (query.where ?? []).map((text) => parseCondition(text, keyOf, now));
  const orders = parseOrders(query.sort, keyOf);
  const matching = candidates.filter((row) => conditions.every((condition) => meets(row, condition)));
  return {
    rows: sortRows(matching, orders).slice(0, query.limit),
    matching: matching.length,
    totals: totalsOf(matching),
    asked: [...orders, ...conditions].map(({ key }) => key),
    columns: query.columns && listItems(query.columns).map((name) => keyOf(name, '--columns')),
    index,
    inHome: runs.length,
  };
}

/** The rows' parameters can be read only within `use`. */
export function listRuns<Result>(
  query: RunQuery,
  use: (list: RunList) => Result | Promise<Result>,
  home = new Home(),
): Promise<Result> {
  return withStore(home, (store) => {
    const { runs } = replay(store).state;
    const listed = listedRuns(
      runs,
      archivedRows(() => ({ runs, blob: store.blobs.json })),
    );
    const rowsOf = (run: ListedRun, withMembers: boolean): RunRow[] => {
      if (isWholeRow(run, withMembers)) return [run];
      const facts = runFacts(home, store, runs.at(run.createdSeq));
      return withMembers ? memberRows(facts) : [runRow(facts)];
    };
    return use(selectRuns(query, { runs: listed, rowsOf }));
  });
}
