/** Reads the words with which a user sorts and filters runs. */
import { TritiumError } from '../errors.js';
import { parseDuration } from '../formats/durations.js';
import { suggest } from '../formats/suggest.js';
import type { Condition, Key, Order } from '../projections/comparing/keys.js';
import { paramValue } from '../projections/comparing/params.js';

/** Finds the key that a name means, or throws. */
export type KeyLookup = (name: string, flag: string, wantsNumber?: boolean) => Key;

const DATE = /^(\d{4})-(\d\d)-(\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d)?))?$/;
const CONDITION = /^\s*([^<>=!]*[^<>=!\s])\s*(<=|>=|==|!=|<|>|=)\s*(.*?)\s*$/s;
const WEEK = /^(\d+) ?w(eeks?)?$/;

export function unknownKey(flag: string, name: string, known: readonly string[]): TritiumError {
  // A writer's folder or a split comes before a name, as in `train/loss`.
  const longer = known.find((each) => /[/_.]/.test(each.at(-name.length - 1) ?? '') && each.endsWith(name));
  const remedy = longer === undefined ? suggest(name, known) : `did you mean ${longer}?`;
  return new TritiumError('input', `${flag}: no run has a column, parameter or metric "${name}"; ${remedy}`);
}

function instantOf(text: string, now: number): number | undefined {
  const daysAgo = ['today', 'yesterday'].indexOf(text.toLowerCase());
  if (daysAgo >= 0) {
    const today = new Date(now);
    return new Date(today.getFullYear(), today.getMonth(), today.getDate() - daysAgo).getTime();
  }
  const [, year, month, day, time = '00:00'] = DATE.exec(text) ?? [];
  if (day !== undefined) {
    // `Date.parse` would take February 31 for a day in March.
    const exists = new Date(Number(year), Number(month) - 1, Number(day)).getDate() === Number(day);
    return (exists && Date.parse(`${String(year)}-${String(month)}-${day}T${time}`)) || undefined;
  }
  const span = text.replace(/ ago$/, '').replace(WEEK, (_all, weeks: string) => `${7 * Number(weeks)}d`);
  const ms = parseDuration(span);
  return ms === undefined ? undefined : now - ms;
}

/** Reads a span before `now`, `today`, `yesterday`, or an ISO date. A date without a zone is local. */
export function parseInstant(text: string, flag: string, now: number): number {
  const instant = instantOf(text.trim(), now);
  if (instant !== undefined) return instant;
  throw new TritiumError(
    'input',
    `${flag}: "${text}" is not a time; give a span such as 3h or 2d, today, yesterday, or a date such as 2026-03-31 or "2026-03-31 14:00"`,
  );
}

/** Splits lists such as `a,b`, which may be given more than once. */
export function listItems(lists: readonly string[] = []): string[] {
  return lists.flatMap((list) => list.split(',').map((item) => item.trim()));
}

export function parseOrders(lists: readonly string[] | undefined, keyOf: KeyLookup): Order[] {
  return listItems(lists).map((text) => ({
    key: keyOf(text.replace(/^[+-]/, ''), '--sort'),
    isDescending: text.startsWith('-'),
  }));
}

function operandOf(key: Key, text: string, now: number): string | number {
  if (key.kind !== 'column') return text;
  if (key.name === 'date') return parseInstant(text, '--where', now);
  const ms = key.name === 'time' ? parseDuration(text) : undefined;
  return ms === undefined ? text : ms / 1000;
}

export function parseCondition(text: string, keyOf: KeyLookup, now: number): Condition {
  const refusal = (problem: string): TritiumError =>
    new TritiumError('input', `--where "${text}" ${problem}`);
  const [, name, written, rest = ''] = CONDITION.exec(text) ?? [];
  if (name === undefined || rest === '' || /^[<>=]/.test(rest))
    throw refusal("is no comparison; write one such as 'lr<0.01', in quotes, with <, <=, >, >=, = or !=");
  const quoted = /^(["'])((?:(?!\1).)*)\1$/s.exec(rest)?.[2];
  if (quoted === undefined && /(\s(and|or)\s|[&|,]).*[<>=]/is.test(rest))
    throw refusal('has several comparisons; repeat --where for each, and runs must meet them all');
  const value = quoted ?? rest;
  const key = keyOf(name, '--where', typeof paramValue(value) === 'number');
  const operand = operandOf(key, value, now);
  const operator = (written === '==' ? '=' : written) as Condition['operator'];
  if (operator === '=' || operator === '!=') return { key, operator, operand };
  const number = paramValue(operand);
  if (typeof number !== 'number')
    throw refusal(`needs a number after ${operator}; compare text with = or !=`);
  return { key, operator, operand: number };
}
