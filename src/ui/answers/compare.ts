/** Several runs or members side by side: their curves, what differs between them, and a metric against a parameter. */
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import { runFacts } from '../../client/run-facts.js';
import { TritiumError } from '../../errors.js';
import { maskNamed } from '../../formats/masking.js';
import { comparableAt, differingParams, KeyIndex } from '../../projections/comparing/keys.js';
import type { Param } from '../../projections/comparing/params.js';
import type { RunRow } from '../../projections/comparing/rows.js';
import { headlineMetrics } from '../../projections/reported/headline.js';
import type { RunState } from '../../projections/run/state.js';
import { sourceChanges } from '../../sources/diff.js';
import { metricsToShow } from '../../views/comparing/cells.js';
import { uniqueLabel } from '../../views/report/gather.js';
import type { CompareAnswer, Queries } from '../api.js';
import type { Context } from '../context.js';
import { curveAnswers, reportedRun } from './curves.js';
import { rowKey, stagesOf, tableRow } from './runs.js';
import { NotFound, requestedRun, type Drawn } from './shared.js';
import { sourceAccess } from './sources.js';

const MAX_ROWS = 100;
const MAX_CHANGED_FILES = 20;

function requestedRow(context: Context, key: string): RunRow {
  const [, reference = '', member] = /^([^:]*)(?::(.*))?$/s.exec(key) ?? [];
  const run = requestedRun(context, reference);
  const row = context.rows.of(run, member !== undefined).find((each) => each.member === (member ?? null));
  if (!row)
    throw new NotFound(
      `run ${run.name} has no member "${String(member)}"; choose one from the table of runs`,
    );
  return row;
}

function maskedParam(name: string, value: Param | undefined): Param {
  return typeof value === 'string' ? maskNamed(name, value) : (value ?? null);
}

function scatterOf(
  rows: readonly RunRow[],
  differing: string[],
  query: Queries['compare'],
): CompareAnswer['scatter'] {
  const index = new KeyIndex(rows);
  const params = [...new Set([...differing, ...index.params])];
  const metrics = [...new Set([...metricsToShow(rows), ...headlineMetrics(index.metrics)])];
  const chosen = (names: string[], wanted = ''): string | null =>
    names.includes(wanted) ? wanted : (names[0] ?? null);
  const [param, metric] = [chosen(params, query.param), chosen(metrics, query.metric)];
  if (param === null || metric === null) return { params, metrics, param, metric, points: [] };
  const points = rows.flatMap((each, row) => {
    const x = comparableAt(each, { kind: 'param', name: param });
    const y = Number(comparableAt(each, { kind: 'metric', name: metric }));
    return x !== undefined && Number.isFinite(y) ? [{ row, x: maskedParam(param, x), y }] : [];
  });
  return { params, metrics, param, metric, points };
}

/** Comparing the texts is slow, and their result changes only with an amendment. */
async function sourcesOf(
  context: Context,
  [first, ...others]: readonly RunState[],
): Promise<CompareAnswer['sources']> {
  const sources: CompareAnswer['sources'] = [];
  if (!first) return sources;
  for (const other of others) {
    const pair = [first, other] as const;
    const key = pair
      .map(({ id, amendments, secretFiles }) => `${id} ${amendments.length} ${secretFiles.size}`)
      .join();
    const all = await context.sourceChanges.get(key, async () => {
      await yieldToLoop();
      return sourceChanges(pair, [], sourceAccess(context, pair)).changes;
    });
    const changes = all.slice(0, MAX_CHANGED_FILES);
    sources.push({ from: first.id, to: other.id, changes, more: all.length - changes.length });
  }
  return sources;
}

export async function compareAnswer(
  context: Context,
  query: Queries['compare'],
): Promise<Drawn<CompareAnswer>> {
  const { ledger, histories } = context;
  if (query.run.length > MAX_ROWS)
    throw new TritiumError('input', `at most ${MAX_ROWS} runs can be compared at once; tick fewer`);
  const requested = (): RunRow[] => query.run.map((key) => requestedRow(context, key));
  const runsOf = (rows: RunRow[]): RunState[] => [
    ...new Set(rows.map(({ id }) => requestedRun(context, id))),
  ];
  const sources = await sourcesOf(context, runsOf(requested()));
  // The runs may have gone on meanwhile.
  const rows = requested();
  const runs = runsOf(rows);
  const entries = rows.map((row) => {
    const run = requestedRun(context, row.id);
    const { history, shareRead } = histories.of(run, { among: runs.length });
    const isOwnRun = row.member !== null && runs.length === 1;
    const label = [!isOwnRun && uniqueLabel(run, runs), row.member].filter(Boolean).join(' · ');
    const facts = runFacts(ledger.home, ledger.store, run);
    const reported = reportedRun(context, facts, history, {
      ...query,
      label,
      stages: stagesOf(context, row),
    });
    return { row, shareRead, reported };
  });
  const differing = differingParams(rows);
  return {
    answer: {
      rows: entries.map(({ row, reported }) => ({ ...tableRow(context, row), label: reported.label })),
      params: differing.map((name) => ({
        name,
        values: rows.map(({ params }) => maskedParam(name, params.get(name))),
      })),
      sources,
      scatter: scatterOf(rows, differing, query),
      curves: entries.flatMap(({ row, reported }) => curveAnswers(rowKey(row), reported)),
      share_read: Math.min(1, ...entries.map(({ shareRead }) => shareRead)),
    },
    reported: entries.map(({ reported }) => reported),
  };
}
