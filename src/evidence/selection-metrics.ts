/** Reads a `select` stage's metrics from sealed JSON. The daemon chooses by them, and `verify` reads them again. */
import { errorMessage, TritiumError } from '../errors.js';
import type { MetricSource } from '../events/selection.js';
import { parseJson } from '../formats/strict-json.js';
import { suggest } from '../formats/suggest.js';
import { decodeText } from '../platform/files/text.js';
import { quoteNonFinite } from '../protocol/spool-lines.js';

/** A metrics file is parsed in memory, so its size is limited. */
export const MAX_METRIC_FILE_BYTES = 16 << 20;
const NOT_FINITE: readonly unknown[] = [null, 'NaN', 'Infinity', '-Infinity', Infinity, -Infinity];

export function cannotSelect(cause: string): TritiumError {
  return new TritiumError('stage', `cannot select: ${cause}; correct \`select\` or the stage that wrote it`);
}

function parseMetricFile(bytes: Buffer, path: string): unknown {
  try {
    return parseJson(quoteNonFinite(decodeText(bytes, path)), path, Number);
  } catch (error) {
    throw cannotSelect(errorMessage(error));
  }
}

/** Returns null for a value that is not finite. */
export function parseMetric(bytes: Buffer, { path, keys }: MetricSource): number | null {
  let value = parseMetricFile(bytes, path);
  for (const key of keys) {
    const known = typeof value === 'object' && value !== null ? Object.keys(value) : [];
    if (!known.includes(key)) throw cannotSelect(`${path} has no ${keys.join('.')} (${suggest(key, known)})`);
    value = (value as Record<string, unknown>)[key];
  }
  if (NOT_FINITE.includes(value)) return null;
  if (typeof value === 'number') return value;
  throw cannotSelect(`${keys.join('.')} in ${path} is not a number`);
}
