import { pipeline } from 'node:stream/promises';
import type { Command } from 'commander';
import { stringify } from 'csv-stringify/sync';
import { withReader } from '../../client/ledger-reader.js';
import { TritiumError } from '../../errors.js';
import type { EventData, LedgerEvent } from '../../events/vocabulary.js';
import { MetricTable, type MetricRow } from '../../projections/history/metrics/rows.js';
import { byteOrderMarkFor, CSV_OPTIONS } from '../../views/csv.js';
import { counted, printable, printableJson } from '../../views/format.js';
import { damageText } from '../../views/progress.js';
import { RUN, type JsonFlag } from '../shared/io.js';
import { matchesStage, requireStage } from './logs.js';

/** A spreadsheet holds 16,384 columns. */
const MAX_COLUMNS = 16_000;

interface Flags extends JsonFlag {
  readonly all?: boolean;
}

const ROWS_PER_CHUNK = 1000;

interface Columns {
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

function csvHeader({ names, marksSuperseded }: Columns): string[] {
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

function* metricsCsv(table: Columns, rows: Iterable<MetricRow>): Generator<string> {
  const { stages, names, marksSuperseded } = table;
  yield byteOrderMarkFor([...stages, ...names]) + stringify([csvHeader(table)], CSV_OPTIONS);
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
    yield stringify(cells, CSV_OPTIONS);
  }
}

function* metricsJson(run: string, rows: Iterable<MetricRow>): Generator<string> {
  yield `{\n  "run": "${run}",\n  "metrics": [`;
  let separator = '';
  for (const chunk of inChunks(rows)) {
    const lines = chunk.map((row) => printableJson({ ...row, values: Object.fromEntries(row.values) }));
    yield `${separator}\n    ${lines.join(',\n    ')}`;
    separator = ',';
  }
  yield '\n  ]\n}\n';
}

/** Passes the events on, and notes what they say of damaged event files. */
function* notingDamage(
  events: Iterable<LedgerEvent>,
  damage: EventData<'event_file.damaged'>[],
): Generator<LedgerEvent> {
  for (const event of events) {
    if (event.type === 'event_file.damaged') damage.push(event.data);
    yield event;
  }
}

function metrics(reference: string, stage: string | undefined, { json, all }: Flags): Promise<void> {
  return withReader(async (reader) => {
    const run = reader.statusOf(reference);
    const range = { run: run.id, through: reader.head() };
    const isWanted = (name: string): boolean => matchesStage(name, stage);
    const damage: EventData<'event_file.damaged'>[] = [];
    const table = new MetricTable(notingDamage(reader.events(range), damage));
    requireStage(run, stage, table.stages);
    const stages = table.stages.filter(isWanted);
    const names = [...new Set(stages.flatMap((each) => [...table.namesOf(each).values()]))];
    if (!json && names.length > MAX_COLUMNS) {
      throw new TritiumError(
        'input',
        `run ${run.id} has ${names.length} metric names, too many for columns; name a stage, or add --json`,
      );
    }

    let leftOut = 0;
    function* rows(): Generator<MetricRow> {
      for (const row of table.rows(reader.events(range))) {
        if (!isWanted(row.stage)) continue;
        if (all || !row.superseded) yield row;
        else leftOut++;
      }
    }
    const columns = { stages, names, marksSuperseded: all === true };
    const pieces = json ? metricsJson(run.id, rows()) : metricsCsv(columns, rows());
    await pipeline(pieces, process.stdout, { end: false });
    if (names.length === 0) process.stderr.write('No metric has been reported.\n');
    for (const each of damage.filter((data) => isWanted(data.stage)))
      process.stderr.write(`${printable(damageText(each))}\n`);
    if (leftOut > 0)
      process.stderr.write(
        `Left out ${counted(leftOut, 'row')} of redone or voided work; --all keeps them.\n`,
      );
  });
}

export const examples = [
  'metrics tune > metrics.csv',
  'metrics tune train --all  # with the steps that were redone',
];

export function define(command: Command): void {
  command
    .argument('<run>', RUN)
    .argument('[stage]', 'a stage; by default, all of them')
    .option(
      '--all',
      'keep the steps that were redone after a resume or voided by an amendment, and mark them',
    )
    .action(metrics);
}
