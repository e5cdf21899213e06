/** A run's parameters: those of its plan, a recipe's settings, and what its stages reported. */
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { Json } from '../../events/values.js';
import { reportedParams } from '../reported/latest.js';
import type { StageState } from '../run/state.js';

/** A value from a plan is text, as it was typed. `paramValue` gives the number that it stands for. */
export type Param = string | number | boolean | null;

export interface Params {
  readonly params: ReadonlyMap<string, Param>;
  /** The names of those that the user gave. The others were reported by stages. */
  readonly given: ReadonlySet<string>;
}

/** A leading zero marks a name, such as the fold `007`. */
const DECIMAL = /^[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i;

/** Reads text as a number or a boolean where it plainly is one. A seed too long for a double stays text. */
export function paramValue(param: Param): Param {
  if (typeof param !== 'string') return param;
  if (/^(true|false)$/i.test(param)) return param.toLowerCase() === 'true';
  const value = DECIMAL.test(param) ? Number(param) : NaN;
  const isExact = /^[+-]?\d+$/.test(param) ? Number.isSafeInteger(value) : Number.isFinite(value);
  return isExact ? value : param;
}

/** Whether two values are equal. TensorBoard rounds to 32 bits, so a fraction also equals its rounded self. */
export function isSameValue(left: Param, right: Param): boolean {
  const [a, b] = [paramValue(left), paramValue(right)];
  if (typeof a !== 'number' || typeof b !== 'number' || Number.isInteger(a) || Number.isInteger(b))
    return a === b;
  return a === b || Math.fround(a) === b || Math.fround(b) === a;
}

/** Like `isSameValue`, but two texts must be spelt alike, since `3.10` may be a version. Undefined is a missing value. */
export function isSameParam(left: Param | undefined, right: Param | undefined): boolean {
  if (left === right) return true;
  if (left === undefined || right === undefined) return false;
  return (typeof left !== 'string' || typeof right !== 'string') && isSameValue(left, right);
}

/** Gives nested settings dotted names. A list becomes its JSON, and null is left out. */
export function flattened(name: string, value: Json | undefined): [string, Param][] {
  if (value === null || value === undefined) return [];
  if (typeof value !== 'object') return [[name, value]];
  if (Array.isArray(value)) return [[name, JSON.stringify(value)]];
  return Object.entries(value).flatMap(([key, inner]) =>
    flattened(name === '' ? key : `${name}.${key}`, inner),
  );
}

/**
 * `own` are the values of a sweep's member, and `stages` those whose reports count. A reported value that contradicts
 * a given one, or another stage's, is named `STAGE.NAME`.
 */
export function paramsOf(
  plan: FrozenPlan,
  stages: readonly StageState[],
  own: Readonly<Record<string, string>> = {},
): Params {
  const params = new Map<string, Param>([
    ...flattened('', plan.params),
    ...Object.entries(plan.parameters ?? {}),
    ...Object.entries(own),
  ]);
  const given = new Set(params.keys());
  for (const stage of stages) {
    for (const [name, value] of Object.entries(reportedParams(stage))) {
      const known = params.get(name);
      if (known === undefined) params.set(name, value);
      else if (!isSameValue(known, value)) params.set(`${stage.name}.${name}`, value);
    }
  }
  return { params, given };
}
