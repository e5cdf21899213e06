import { pipeline } from 'node:stream/promises';
import type { Command } from 'commander';
import { withReader } from '../../client/ledger-reader.js';
import { TritiumError } from '../../errors.js';
import type { LedgerEvent } from '../../events/vocabulary.js';
import { suggest } from '../../formats/suggest.js';
import { Restarts } from '../../projections/history/metrics/restarts.js';
import { metricRows, type MetricRow } from '../../projections/history/metrics/rows.js';
import { familyOf } from '../../projections/history/stage-names.js';
import { counted } from '../../views/format.js';
import { metricsCsv, metricsJson } from '../../views/metrics.js';
import { RUN } from '../shared/arguments.js';
import type { JsonFlag } from '../shared/output.js';

/** A spreadsheet holds 16,384 columns. */
const MAX_COLUMNS = 16_000;

interface Flags extends JsonFlag {
  readonly all?: boolean;
}

/** The first of two passes. The header, and which rows are superseded, are known only after the last event. */
function scanEvents(events: Iterable<LedgerEvent>, isWanted: (stage: string) => boolean) {
  const [restarts, stages, names] = [new Restarts(), new Set<string>(), new Set<string>()];
  for (const event of events) {
    if (event.type === 'stage.metric') {
      stages.add(event.data.stage);
      if (!isWanted(event.data.stage)) continue;
      for (const name of Object.keys(event.data.values)) names.add(name);
    }
    restarts.see(event);
  }
  return { restarts, stages: [...stages], names: [...names] };
}

function metrics(reference: string, stage: string | undefined, { json, all }: Flags): Promise<void> {
  return withReader(async (reader) => {
    const run = reader.statusOf(reference);
    const range = { run: run.id, through: reader.head() };
    const isWanted = (name: string): boolean => [undefined, name, familyOf(name)].includes(stage);
    const { restarts, stages, names } = scanEvents(reader.events(range), isWanted);
    const known = [...run.stages.map(({ name }) => name), ...stages];
    if (stage !== undefined && !known.some(isWanted)) {
      const remedy = suggest(stage, [...new Set(known.map(familyOf))]);
      throw new TritiumError('input', `run ${run.id} has no stage ${stage}; ${remedy}`);
    }
    if (!json && names.length > MAX_COLUMNS) {
      throw new TritiumError(
        'input',
        `run ${run.id} has ${names.length} metric names, too many for columns; name a stage, or add --json`,
      );
    }

    let leftOut = 0;
    function* rows(): Generator<MetricRow> {
      for (const row of metricRows(reader.events(range), restarts)) {
        if (!isWanted(row.stage)) continue;
        if (all || !row.superseded) yield row;
        else leftOut++;
      }
    }
    const table = { stages: stages.filter(isWanted), names, marksSuperseded: all === true };
    const pieces = json ? metricsJson(run.id, rows()) : metricsCsv(table, rows());
    await pipeline(pieces, process.stdout, { end: false });
    if (names.length === 0) process.stderr.write('No metric has been reported.\n');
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
