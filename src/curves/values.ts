/** Turns values from an event file or a log into drafts that are sure to fit in the ledger. */
import type { Measurement, ParamValue } from '../events/values.js';
import type { Draft } from '../events/vocabulary.js';
import { MASK } from '../formats/credentials.js';
import type { Mask } from '../formats/masking.js';
import { shortened } from '../protocol/params.js';

/** So many of the longest names and texts fit in one event. */
const METRICS_PER_EVENT = 32;
const PARAMS_PER_EVENT = 16;
/** Lightning saves every argument of a model unasked, and a password need not look like one. */
const SECRET_NAME = /(?:passw(?:or)?d|passphrase|secret|(?:api|access|secret|private)[_-]?key)$/i;

export interface ReportOrigin {
  readonly stage: string;
  readonly launch: number;
  readonly writer: string;
}

export interface Point {
  readonly step: number | null;
  readonly values: readonly (readonly [string, number])[];
}

const measurementOf = (value: number): Measurement =>
  Number.isFinite(value) ? value : (String(value) as Measurement);

/** Splits named values among events. A name that comes again starts a new one, so that no value is lost. */
function inGroups<Value>(
  entries: readonly (readonly [string, Value])[],
  size: number,
): Record<string, Value>[] {
  const groups: Map<string, Value>[] = [];
  for (const [name, value] of entries) {
    const last = groups.at(-1);
    if (last && last.size < size && !last.has(name)) last.set(name, value);
    else groups.push(new Map([[name, value]]));
  }
  return groups.map((group) => Object.fromEntries(group));
}

export function metricDrafts(origin: ReportOrigin, { step, values }: Point, mask: Mask): Draft[] {
  const entries = values.map(([name, value]) => [shortened(mask(name)), measurementOf(value)] as const);
  const known = step !== null && Number.isSafeInteger(step) && step >= 0 ? step : null;
  return inGroups(entries, METRICS_PER_EVENT).map((group) => ({
    type: 'stage.metric',
    data: { ...origin, step: known, values: group },
  }));
}

function maskedParam(name: string, value: ParamValue, mask: Mask): ParamValue {
  if (typeof value === 'number') return measurementOf(value);
  if (typeof value !== 'string') return value;
  if (value !== '' && SECRET_NAME.test(name)) return MASK;
  // Some values are recognisable as secrets only by their name, such as `api_key`.
  const named = mask(`${name}=${value}`);
  return shortened(named.startsWith(`${name}=`) ? named.slice(name.length + 1) : mask(value));
}

export function paramDrafts(
  origin: ReportOrigin,
  params: readonly [string, ParamValue][],
  mask: Mask,
): Draft[] {
  const entries = params
    .filter(([name]) => name !== '')
    .map(([name, value]) => [shortened(mask(name)), maskedParam(name, value, mask)] as const);
  return inGroups(entries, PARAMS_PER_EVENT).map((values) => ({
    type: 'stage.params',
    data: { ...origin, values },
  }));
}
