/** Brings a stage's hyper-parameters into the flat form that `stage.params` holds. */
import type { Json, ParamValue } from '../events/values.js';

const MAX_TEXT_LENGTH = 200;

/** Shortens a name or a value for an event. The way through UTF-8 mends a surrogate pair that was cut. */
export function shortened(text: string): string {
  return Buffer.from(
    text.length > MAX_TEXT_LENGTH ? `${text.slice(0, MAX_TEXT_LENGTH - 1)}…` : text,
  ).toString();
}

function entriesOf(name: string, value: Json): [string, ParamValue][] {
  if (Array.isArray(value)) return [[name, JSON.stringify(value)]];
  if (typeof value !== 'object' || value === null) return [[name, value]];
  return Object.entries(value).flatMap(([key, inner]) => entriesOf(`${name}.${key}`, inner));
}

/** Nested objects get dotted names, as in `optimizer.lr`, and a list becomes its JSON text. */
export function flatParams(values: Readonly<Record<string, Json>>): Record<string, ParamValue> {
  const entries = Object.entries(values).flatMap(([name, value]) => entriesOf(name, value));
  return Object.fromEntries(
    entries
      .filter(([name]) => name !== '')
      .map(([name, value]) => [shortened(name), typeof value === 'string' ? shortened(value) : value]),
  );
}
