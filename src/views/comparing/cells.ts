/** Values of parameters, metrics and columns as people read them. */
import { valueAt, type Key } from '../../projections/comparing/keys.js';
import type { Param } from '../../projections/comparing/params.js';
import type { RunRow } from '../../projections/comparing/rows.js';
import { headlineMetrics, isResult } from '../../projections/reported/headline.js';
import { formatMeasurement, formatSeconds } from '../format.js';

export const MISSING = '-';
const SHOWN_METRICS = 4;

/** The metrics that a table has room for: what selections choose by, and then the most telling. */
export function metricsToShow(rows: readonly RunRow[]): string[] {
  const names = new Set(rows.flatMap(({ metrics }) => [...metrics.keys()]));
  const goals = rows.flatMap(({ goal }) => (goal && names.has(goal.metric) ? goal.metric : []));
  // Such as the last epoch, where every run has the same.
  const saysNothing = (name: string): boolean =>
    rows.length > 1 &&
    !isResult(name) &&
    rows.every(({ metrics }) => metrics.get(name) === rows[0]?.metrics.get(name));
  const telling = headlineMetrics(names).filter((name) => !saysNothing(name));
  return [...new Set([...goals, ...(telling.length > 0 ? telling : headlineMetrics(names))])].slice(
    0,
    SHOWN_METRICS,
  );
}

/** Seven digits hide the noise of a number that was stored in 32 bits. */
export function paramText(param: Param): string {
  if (typeof param !== 'number' || Number.isInteger(param)) return param === '' ? "''" : String(param);
  const rounded = Number(param.toPrecision(7));
  return Math.abs(rounded) < 1e-4 ? rounded.toExponential() : String(rounded);
}

export function metricText(value: Param): string {
  return typeof value !== 'number' || Number.isInteger(value) ? String(value) : formatMeasurement(value);
}

export function gpuHoursText(hours: number): string {
  return hours > 0 && hours < 0.005 ? '<0.01' : hours.toFixed(2);
}

/** In local time. A date of this year has its hour, and an earlier one its year. */
function dateText(at: number): string {
  const date = new Date(at);
  const [month, day, hour, minute] = [
    date.getMonth() + 1,
    date.getDate(),
    date.getHours(),
    date.getMinutes(),
  ].map((part) => String(part).padStart(2, '0')) as [string, string, string, string];
  const isThisYear = date.getFullYear() === new Date().getFullYear();
  return isThisYear ? `${month}-${day} ${hour}:${minute}` : `${date.getFullYear()}-${month}-${day}`;
}

export function cellText(row: RunRow, key: Key): string {
  const value = valueAt(row, key);
  if (value === undefined) return MISSING;
  if (key.kind === 'param' || typeof value !== 'number') return paramText(value);
  if (key.kind === 'metric') return metricText(value);
  if (key.name === 'date') return dateText(value);
  return key.name === 'time' ? formatSeconds(value) : gpuHoursText(value);
}
