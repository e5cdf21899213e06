/** The rows of `tritium runs` as CSV, with every parameter and metric. */
import { stringify } from 'csv-stringify/sync';
import {
  column,
  COLUMN_NAMES,
  KeyIndex,
  valueAt,
  type Key,
  type RunList,
} from '../../projections/comparing/keys.js';
import { paramValue } from '../../projections/comparing/params.js';
import type { RunRow } from '../../projections/comparing/rows.js';
import { headlineMetrics } from '../../projections/reported/headline.js';
import { byteOrderMarkFor, CSV_OPTIONS } from '../csv.js';
import { printable } from '../format.js';

function everyKey(rows: readonly RunRow[]): Key[] {
  const { params, metrics } = new KeyIndex(rows);
  const hasMembers = rows.some(({ member }) => member !== null);
  return [
    ...COLUMN_NAMES.filter((name) => hasMembers || name !== 'member').map(column),
    ...[...params].map((name): Key => ({ kind: 'param', name })),
    ...headlineMetrics(metrics).map((name): Key => ({ kind: 'metric', name })),
  ];
}

/** A number must not reach the writer as text, or a negative one would be escaped as a formula. */
function cellOf(row: RunRow, key: Key): string | number | null {
  const written = valueAt(row, key) ?? null;
  if (written === null) return null;
  if (key.kind === 'metric') return Number(written);
  if (key.kind === 'column' && key.name === 'date') return new Date(row.startedAt).toISOString();
  const value = key.kind === 'param' ? paramValue(written) : written;
  return typeof value === 'number' ? value : printable(String(value));
}

export function runsCsv({ rows, columns, index }: RunList): string {
  const keys = columns ?? everyKey(rows);
  const header = keys.map((key) => printable(index.titleOf(key)));
  const text = stringify([header, ...rows.map((row) => keys.map((key) => cellOf(row, key)))], CSV_OPTIONS);
  return byteOrderMarkFor([text]) + text;
}
