/** Metrics as RFC 4180 CSV, or as one JSON document, streamed in chunks. */
import { stringify, type Options } from 'csv-stringify/sync';
import type { MetricRow } from '../projections/history/metrics/rows.js';
import { printable, printableJson } from './format.js';

const ROWS_PER_CHUNK = 1000;
const BYTE_ORDER_MARK = '\ufeff';

const CSV: Options = {
  record_delimiter: '\r\n',
  escape_formulas: true,
  // In some countries a spreadsheet splits on semicolons.
  quoted_match: /[\n\t;]/,
};

export interface MetricTable {
  readonly stages: readonly string[];
  readonly names: readonly string[];
  readonly marksSuperseded: boolean;
}

function* inChunks(rows: Iterable<MetricRow>): Generator<MetricRow[]> {
  let chunk: MetricRow[] = [];
  for (const row of rows) {
    if (chunk.push(row) < ROWS_PER_CHUNK) continue;
    yield chunk;
    chunk = [];
  }
  if (chunk.length > 0) yield chunk;
}

function header({ names, marksSuperseded }: MetricTable): string[] {
  const own = ['stage', 'attempt', 'launch', 'step', 'time', 'superseded'];
  const taken = new Set(own);
  const metrics = names.map((name) => {
    let title = printable(name);
    while (taken.has(title)) title = `metric.${title}`;
    taken.add(title);
    return title;
  });
  return [...own.slice(0, marksSuperseded ? undefined : -1), ...metrics];
}

export function* metricsCsv(table: MetricTable, rows: Iterable<MetricRow>): Generator<string> {
  const { stages, names, marksSuperseded } = table;
  // Excel needs a byte order mark to read UTF-8, but it upsets line-based tools, so ASCII output has none.
  const isAscii = [...stages, ...names].every((name) => /^\p{ASCII}*$/u.test(name));
  yield (isAscii ? '' : BYTE_ORDER_MARK) + stringify([header(table)], CSV);
  for (const chunk of inChunks(rows)) {
    const cells = chunk.map(({ stage, attempt, launch, step, at, superseded, values }) => [
      printable(stage),
      attempt,
      launch,
      step,
      new Date(at).toISOString(),
      ...(marksSuperseded ? [String(superseded)] : []),
      ...names.map((name) => (values.has(name) ? Number(values.get(name)) : null)),
    ]);
    yield stringify(cells, CSV);
  }
}

export function* metricsJson(run: string, rows: Iterable<MetricRow>): Generator<string> {
  yield `{\n  "run": "${run}",\n  "metrics": [`;
  let separator = '';
  for (const chunk of inChunks(rows)) {
    const lines = chunk.map((row) => printableJson({ ...row, values: Object.fromEntries(row.values) }));
    yield `${separator}\n    ${lines.join(',\n    ')}`;
    separator = ',';
  }
  yield '\n  ]\n}\n';
}
