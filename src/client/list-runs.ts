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
import { memberRows, ROW_STATES, runRow, totalsOf, type RunRow } from '../projections/comparing/rows.js';
import type { RunState } from '../projections/run/state.js';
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

/** A filter is part of a name, a glob for names, the start of an id, a plan file, or a folder with runs in or below it. */
function filterTest(filter: string): (run: RunState) => boolean {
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

/** Where a query finds its rows. */
export interface RowSource {
  /** Newest first. */
  readonly runs: readonly RunState[];
  readonly rowsOf: (run: RunState, withMembers: boolean) => readonly RunRow[];
  /** A further test that rows must pass. */
  readonly keeps?: (row: RunRow) => boolean;
}

/** Lists the runs that match, newest first unless the query sorts them. */
export function selectRuns(query: RunQuery, { runs, rowsOf, keeps = () => true }: RowSource): RunList {
  const now = Date.now();
  const since = query.since === undefined ? -Infinity : parseInstant(query.since, '--since', now);
  const [states, tests] = [statesIn(query.state), (query.filters ?? []).map(filterTest)];
  const named = runs.filter(
    (run) => run.createdAt >= since && (tests.length === 0 || tests.some((test) => test(run))),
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

export function listRuns(query: RunQuery, home = new Home()): Promise<RunList> {
  return withStore(home, (store) =>
    selectRuns(query, {
      runs: [...replay(store).state.runs.values()].reverse(),
      rowsOf(run, withMembers) {
        const facts = runFacts(home, store, run);
        return withMembers ? memberRows(facts) : [runRow(facts)];
      },
    }),
  );
}
