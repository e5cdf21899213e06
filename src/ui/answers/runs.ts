/** The table of runs, and the overview above it. */
import { selectRuns } from '../../client/list-runs.js';
import { TritiumError } from '../../errors.js';
import { maskNamed } from '../../formats/masking.js';
import { guardedLaunches } from '../../ledger/lookup.js';
import type { Key, RunList } from '../../projections/comparing/keys.js';
import {
  ROW_STATES,
  shownState,
  summaryOf,
  totalsOf,
  type RunRow,
} from '../../projections/comparing/rows.js';
import { membersOf } from '../../projections/comparing/members.js';
import { openAttempt, openLaunches, type RunState } from '../../projections/run/state.js';
import type { RunStatus } from '../../projections/status.js';
import { cellText, metricsToShow } from '../../views/comparing/cells.js';
import { distinct, paramsToShow } from '../../views/comparing/table.js';
import { counted } from '../../views/format.js';
import type { Overview, Queries, Row, RunsAnswer } from '../api.js';
import type { Context } from '../context.js';
import { adviceFor, forecastNote, movedOnPaths } from './advice.js';
import { pageOf, requestedRun, type Drawn } from './shared.js';

const PAGE_ROWS = 50;
const MAX_PARAMS = 6;
/** The columns are chosen from this many of the matching rows, so that they are the same on every page. */
const ROWS_FOR_COLUMNS = 1000;
const MAX_ATTENTION = 5;
const STUCK: readonly string[] = ['failed', 'exhausted', 'interrupted'];

export function rowKey({ id, member }: RunRow): string {
  return member === null ? id : `${id}:${member}`;
}

/** The names of the stages that a member's row stands for. Undefined for the row of a whole run. */
export function stagesOf(context: Context, { id, member }: RunRow): Set<string> | undefined {
  if (member === null) return undefined;
  const members = membersOf(requestedRun(context, id), context.ledger.planOf(id));
  return new Set(members.find(({ name }) => name === member)?.stages.map(({ name }) => name));
}

export function tableRow(context: Context, row: RunRow, columns: readonly Key[] = []): Row {
  const status = context.ledger.statusOf(row.id);
  const own = stagesOf(context, row);
  const stages = status.stages.filter(({ name }) => own?.has(name) ?? true);
  const running = stages.filter(({ state }) => state === 'running');
  const problem = context.verifications.problemOf(requestedRun(context, row.id));
  return {
    ...summaryOf(row),
    key: rowKey(row),
    shown_state: shownState(row),
    members: row.members,
    cells: columns.map((key) => maskNamed(key.name, cellText(row, key))),
    budget: status.budget,
    stages: {
      sealed: stages.filter(({ state }) => state === 'sealed').length,
      total: stages.length,
      running: running.map(({ name, progress }) => ({ name, progress })),
    },
    forecast: row.member === null || running.length > 0 ? forecastNote(context, status) : null,
    altered: status.altered.length > 0 || problem !== undefined,
  };
}

function waitingReason({ waiting, stages }: RunStatus): string {
  if (waiting) return `stage ${waiting.stage} is waiting for ${counted(waiting.gpus, 'GPU')}`;
  const { name, job } = stages.find(({ state }) => state === 'queued') ?? {};
  if (!job) return 'it is waiting for the daemon to start it';
  return `the job of stage ${String(name)} is queued${job.reason ? ` (${job.reason})` : ''}`;
}

function needsPerson(context: Context, run: RunState): boolean {
  const { ledger, rows, verifications } = context;
  if (verifications.problemOf(run) !== undefined) return true;
  if (run.closed) return false;
  const state = rows.of(run, false)[0]?.state ?? '';
  if (STUCK.includes(state) || run.altered.size > 0) return true;
  if (state === 'completed') return false;
  const status = ledger.statusOf(run.id);
  if (status.stages.some(({ doubt }) => doubt) || status.environment?.pending) return true;
  if (state === 'paused') return false;
  return status.unattended || status.edited !== undefined || ledger.forecastOf(status)?.fits === false;
}

function heldGpus(run: RunState): Overview['gpus'] {
  const alive = guardedLaunches(run);
  return openLaunches(run)
    .filter(({ launch }) => alive.has(launch))
    .flatMap(({ gpus, name }) => gpus.map((gpu) => ({ gpu, run: run.id, name: run.name, stage: name })));
}

async function overviewOf(context: Context): Promise<Overview> {
  const { ledger, rows, verifications } = context;
  const { runs } = ledger.state;
  const verified = verifications.askedIds().map((id) => ['id', id] as const);
  const needy = runs
    .find(['flag', 'unfinished'], ['flag', 'altered'], ...verified)
    .filter((run) => needsPerson(context, run));
  const newest = needy.sort((left, right) => right.latestAt - left.latestAt).slice(0, MAX_ATTENTION);
  const movedOn = await Promise.all(newest.map((run) => movedOnPaths(context, run)));
  const rowOf = (run: RunState): Row[] => rows.of(run, false).map((row) => tableRow(context, row));
  const open = runs.active().filter((run) => openAttempt(run) ?? rows.of(run, false)[0]?.state === 'queued');
  const live = open.flatMap(rowOf);
  return {
    home: ledger.home.path,
    daemon: ledger.hasDaemon(),
    ledger_problem: ledger.problem,
    running: live.filter(({ state }) => state === 'running'),
    waiting: live.flatMap((row) => {
      const status = ledger.statusOf(row.id);
      return row.state === 'queued' || (row.state === 'running' && status.waiting)
        ? [{ row, reason: waitingReason(status) }]
        : [];
    }),
    gpus: open
      .flatMap(heldGpus)
      .sort((left, right) => left.gpu.localeCompare(right.gpu, 'en', { numeric: true })),
    attention: newest.flatMap((run, index) => {
      const { forecast, notes, steps } = adviceFor(
        context,
        run,
        ledger.statusOf(run.id),
        movedOn[index] ?? [],
      );
      if (forecast?.fits === false) notes.push({ text: `it ${forecast.text}`, tone: 'warning' });
      return rowOf(run).map((row) => ({ row, notes, steps }));
    }),
    needing_attention: needy.length,
  };
}

/** Splits a search into comparisons, such as `lr < 0.01`, and words. Quotes keep several words together. */
function searchTerms(search: string): { where: string[]; words: string[] } {
  const terms = search.replace(/ *(<=|>=|==|!=|[<>=]) */g, '$1').match(/(?:"[^"]*"|\S)+/g) ?? [];
  const isComparison = (term: string): boolean => /^[^"<>=!]+(?:[<>=]|!=)/.test(term);
  const words = terms.filter((term) => !isComparison(term));
  return {
    where: terms.filter(isComparison),
    words: words.map((word) => word.replaceAll('"', '').toLowerCase()),
  };
}

const searchTexts = new WeakMap<RunRow, string>();

function searchText(row: RunRow): string {
  const { id, name, member, folder, recipe, params } = row;
  const text =
    searchTexts.get(row) ??
    [id, name, member, shownState(row), folder, recipe, ...params.values()].join('\n').toLowerCase();
  searchTexts.set(row, text);
  return text;
}

function listOf(
  { rows }: Context,
  { q = '', state, since, sort, columns, members }: Queries['runs'],
): RunList {
  const { where, words } = searchTerms(q);
  const list = (text: string | undefined): string[] | undefined => (text === undefined ? undefined : [text]);
  return selectRuns(
    { where, since, members, state: list(state), sort: list(sort), columns: list(columns) },
    {
      runs: rows.listed(),
      rowsOf: rows.ofListed,
      keeps: (row) => words.every((word) => searchText(row).includes(word)),
    },
  );
}

function columnsOf({ rows, asked, columns }: RunList): Key[] {
  if (columns) return distinct(columns);
  const some = rows.slice(0, ROWS_FOR_COLUMNS);
  const keys = distinct([
    ...paramsToShow(some)
      .slice(0, MAX_PARAMS)
      .map((name): Key => ({ kind: 'param', name })),
    ...metricsToShow(some).map((name): Key => ({ kind: 'metric', name })),
    ...asked,
  ]);
  return ['param', 'metric'].flatMap((kind) => keys.filter((key) => key.kind === kind));
}

export async function runsAnswer(context: Context, query: Queries['runs']): Promise<Drawn<RunsAnswer>> {
  const always = {
    overview: await overviewOf(context),
    in_home: context.ledger.state.runs.size,
    states: ROW_STATES,
  };
  let list: RunList;
  try {
    list = listOf(context, query);
  } catch (error) {
    if (!(error instanceof TritiumError) || error.kind !== 'input') throw error;
    const problem = error.message.replace(/^--\w+:? /, '').replace('add --members', 'list the members');
    return {
      answer: {
        ...always,
        ...pageOf([], PAGE_ROWS).paging,
        columns: [],
        rows: [],
        totals: totalsOf([]),
        problem,
      },
    };
  }
  const [columns, { paging, shown }] = [columnsOf(list), pageOf(list.rows, PAGE_ROWS, query.page)];
  return {
    answer: {
      ...always,
      ...paging,
      columns: columns.map((key) => ({ kind: key.kind, title: list.index.titleOf(key) })),
      rows: shown.map((row) => tableRow(context, row, columns)),
      totals: list.totals,
      problem: null,
    },
  };
}
