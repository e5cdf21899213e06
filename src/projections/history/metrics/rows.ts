/** A run's metrics as the rows of a table. */
import type { Measurement } from '../../../events/values.js';
import type { LedgerEvent } from '../../../events/vocabulary.js';
import type { Restarts } from './restarts.js';

export interface MetricRow {
  readonly stage: string;
  readonly attempt: number;
  readonly launch: number;
  readonly step: number | null;
  /** When the ledger recorded the row's first value. */
  readonly at: number;
  readonly superseded: boolean;
  readonly values: Map<string, Measurement>;
}

function toRows({ data, at }: LedgerEvent<'stage.metric'>, attempt: number, restarts: Restarts): MetricRow[] {
  const { stage, launch, step } = data;
  const rows: MetricRow[] = [];
  for (const [name, value] of Object.entries(data.values)) {
    const superseded = (step ?? 0) >= restarts.supersededFrom(data, name);
    const values = rows.find((row) => row.superseded === superseded)?.values;
    if (values) values.set(name, value);
    else rows.push({ stage, attempt, launch, step, at, superseded, values: new Map([[name, value]]) });
  }
  return rows;
}

function canMerge(row: MetricRow, earlier: MetricRow): boolean {
  return (
    row.step !== null &&
    row.step === earlier.step &&
    row.superseded === earlier.superseded &&
    ![...row.values.keys()].some((name) => earlier.values.has(name))
  );
}

/** Yields the rows. Values that a launch reports for one step on consecutive lines are merged into one row. */
export function* metricRows(events: Iterable<LedgerEvent>, restarts: Restarts): Generator<MetricRow> {
  const pending = new Map<number, MetricRow>();
  let attempt = 0;
  for (const event of events) {
    if (event.type === 'attempt.started') attempt = event.data.attempt;
    if (event.type === 'launch.ended') {
      const last = pending.get(event.data.launch);
      pending.delete(event.data.launch);
      if (last) yield last;
    }
    if (event.type !== 'stage.metric') continue;
    for (const row of toRows(event, attempt, restarts)) {
      const earlier = pending.get(row.launch);
      if (earlier && canMerge(row, earlier)) {
        row.values.forEach((value, name) => earlier.values.set(name, value));
        continue;
      }
      pending.set(row.launch, row);
      if (earlier) yield earlier;
    }
  }
  yield* pending.values();
}
