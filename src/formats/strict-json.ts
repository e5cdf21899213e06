/** JSON that refuses a key with two values and keeps 64-bit integers, with errors that name the place. */
import { isInteger, parse } from 'lossless-json';
import type { z } from 'zod';
import { TritiumError } from '../errors.js';
import { nestsTooDeeply, TOO_DEEP } from './nesting.js';
import { suggest } from './suggest.js';

function exactNumber(literal: string): number | bigint {
  const value = Number(literal);
  return isInteger(literal) && !Number.isSafeInteger(value) ? BigInt(literal) : value;
}

export class RepeatedKey extends TritiumError {
  constructor(
    readonly key: string,
    place: string,
  ) {
    super('input', `${place}: the key ${JSON.stringify(key)} has two values; keep one`);
  }
}

/** `readNumber` gets each number as it is written. By default only an unsafe integer becomes a bigint. */
export function parseJson(
  text: string,
  file: string,
  readNumber: (literal: string) => unknown = exactNumber,
): unknown {
  const placeOf = (position: number) => `${file}:${text.slice(0, position).split('\n').length}`;
  if (nestsTooDeeply(text))
    throw new TritiumError('input', `${file}: ${TOO_DEEP}; check that it is the right file`);
  try {
    return parse(text, null, {
      parseNumber: readNumber,
      onDuplicateKey({ key, position }) {
        throw new RepeatedKey(key, placeOf(position));
      },
    });
  } catch (error) {
    if (!(error instanceof SyntaxError || error instanceof RangeError)) throw error;
    const [, cause = error.message, position] = /^(.*) at position (\d+)$/s.exec(error.message) ?? [];
    const place = position === undefined ? file : placeOf(Number(position));
    const [word] = /^(NaN|Infinity)\b/.exec(text.slice(Number(position), Number(position) + 9)) ?? [];
    if (word)
      throw new TritiumError('input', `${place}: ${word} is not a number that JSON has; write a finite one`);
    throw new TritiumError(
      'input',
      `${place}: ${cause.replace(/\p{Cc}/gu, ' ')}; write plain JSON, with no comments or trailing commas`,
    );
  }
}

/** Our own schemas give their keys as the message. `adam.lr` is a key that belongs one level down. */
function remedyForKey(key: string, message: string): string {
  if (!/^[\w. ]+$/.test(message)) return 'remove it';
  const known = message.split(' ');
  const [section] = known.find((each) => each.endsWith(`.${key}`))?.split('.') ?? [];
  if (section !== undefined) return `move it into "${section}": {…}`;
  return suggest(
    key,
    known.filter((each) => !each.includes('.')),
  );
}

function describeIssue(issue: z.core.$ZodIssue): string {
  const key = issue.path.join('.');
  if (issue.code === 'unrecognized_keys') {
    const unknown = [...issue.path, issue.keys[0]].join('.');
    return `unknown key ${JSON.stringify(unknown)}; ${remedyForKey(issue.keys[0] ?? '', issue.message)}`;
  }
  if (key === '') return issue.message;
  const isQuotedNumber = typeof issue.input === 'string' && /^\s*[-+]?\.?\d/.test(issue.input);
  if (issue.code === 'invalid_type' && issue.expected === 'number' && isQuotedNumber) {
    return `${key} ${issue.message}, without quotes`;
  }
  const isMissing = issue.input === undefined && issue.code !== 'custom';
  return isMissing ? `${key} is missing; it ${issue.message}` : `${key} ${issue.message}`;
}

/** The schema's messages must continue a key's name, as in "must be a whole number". */
export function conform<Value>(schema: z.ZodType<Value>, value: unknown, file: string): Value {
  const parsed = schema.safeParse(value, { reportInput: true });
  if (parsed.success) return parsed.data;
  // A misspelt key is also a missing one, and the misspelling is the better clue.
  const { issues } = parsed.error;
  const issue = issues.find(({ code }) => code === 'unrecognized_keys') ?? issues[0];
  throw new TritiumError('input', `${file}: ${issue ? describeIssue(issue) : 'is not valid'}`);
}
