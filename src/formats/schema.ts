/**
 * Schemas for files that people write, and the errors that they give.
 * Every message continues a key's name, as in "must be a whole number".
 */
import { z } from 'zod';
import { TritiumError } from '../errors.js';
import { suggest } from './suggest.js';

/** What the schemas here attach to an issue. Zod keeps such fields, also when an issue is passed up. */
interface IssueDetails {
  /** The keys that the object allows. */
  readonly knownKeys?: readonly string[];
  /** For each key that belongs one level down, the section that has it. */
  readonly sectionByKey?: ReadonlyMap<string, string>;
  /** The message already says whether the value is missing or in quotes. */
  readonly isExplained?: boolean;
}

/** Zod options for an error that names the expected value, such as `expecting('a list')`. */
export function expecting(what: string): { error: (issue: { input?: unknown }) => string } {
  return {
    error(issue) {
      const { input } = issue;
      Object.assign(issue, { isExplained: true } satisfies IssueDetails);
      if (input === undefined || input === null)
        return `${input === null ? 'has no value' : 'is missing'}; it must be ${what}`;
      const isQuoted = typeof input === 'string' && /^\s*([-+]?\.?\d[\d._e+-]*|true|false)\s*$/i.test(input);
      return `must be ${what}${isQuoted && /number|true/.test(what) ? ', without quotes' : ''}`;
    },
  };
}

/**
 * An object that rejects unknown keys. `what` describes it in errors.
 * `nested` lists those of its own sections whose keys people tend to write one level too high.
 */
export function section<Shape extends z.ZodRawShape>(
  shape: Shape,
  what = `a JSON object with the keys ${Object.keys(shape).join(', ')}`,
  nested: Readonly<Record<string, z.ZodObject>> = {},
): z.ZodObject<Shape, z.core.$strict> {
  return z.strictObject(shape, {
    error(issue) {
      if (issue.code !== 'unrecognized_keys') return expecting(what).error(issue);
      const nestedKeys = Object.entries(nested).flatMap(([name, inner]) =>
        Object.keys(inner.shape).map((key) => [key, name] as const),
      );
      const details: IssueDetails = { knownKeys: Object.keys(shape), sectionByKey: new Map(nestedKeys) };
      Object.assign(issue, details);
      return 'has an unknown key';
    },
  });
}

export const anyText = z
  .string(expecting('text (in quotes, if it starts with `{{`)'))
  .refine((text) => !text.includes('\0') && !/\p{Surrogate}/u.test(text), {
    error: 'holds a character that cannot be stored',
  })
  // An editor sees `64` as a number, although the schema receives it as text.
  .meta({ type: ['string', 'number', 'boolean'] });
export const text = anyText.refine((written) => written.trim() !== '', { error: 'must not be empty' });

export const flag = z.boolean(expecting('true or false'));

export function wholeNumber(min: number, max?: number): z.ZodInt {
  const range = max === undefined ? `of at least ${min}` : `from ${min} to ${max}`;
  const expected = expecting(`a whole number ${range}`);
  const schema = z.int(expected).min(min, expected);
  return max === undefined ? schema : schema.max(max, expected);
}

/** A number that is used as a 32-bit float, so `accepts` gets the rounded value. */
export function singleFloat(what: string, accepts: (value: number) => boolean): z.ZodType<number> {
  return z
    .number(expecting(what))
    .refine((value) => Number.isFinite(Math.fround(value)) && accepts(Math.fround(value)), expecting(what));
}

export const positiveFloat = singleFloat('a number above 0 that fits a 32-bit float', (value) => value > 0);

export function oneOf<const Choice extends string>(choices: readonly Choice[]): z.ZodType<Choice> {
  return z.enum(choices, expecting(choices.map((choice) => `"${choice}"`).join(' or ')));
}

/** A list. A single item may be written without brackets. */
export function listOf<Item extends z.ZodType>(item: Item): z.ZodType<z.output<Item>[]> {
  return z.preprocess(
    (written) => (typeof written === 'string' ? [written] : written),
    z.array(item, expecting('a list, such as [a, b]')).meta({ type: ['array', 'string'] }),
  );
}

/** Points editors to a definition in plan/json-schema.ts, for a value that a function checks. */
export function definedAs(definition: string): z.GlobalMeta {
  return { allOf: [{ $ref: `#/definitions/${definition}` }] };
}

/** Drops `$schema`, which is only for editors, before anything is checked or frozen. */
export function withoutSchemaKey(written: unknown): unknown {
  if (typeof (written as { $schema?: unknown } | null)?.$schema !== 'string') return written;
  return Object.fromEntries(Object.entries(written as object).filter(([key]) => key !== '$schema'));
}

/** Says what to do about one of the keys of an `unrecognized_keys` issue. */
export function unknownKeyRemedy(issue: z.core.$ZodIssue, key: string): string {
  const { knownKeys, sectionByKey } = issue as IssueDetails;
  const parent = sectionByKey?.get(key);
  if (parent !== undefined) return `move it into "${parent}": {…}`;
  return knownKeys ? suggest(key, knownKeys) : 'remove it';
}

function describeIssue(issue: z.core.$ZodIssue): string {
  if (issue.code === 'unrecognized_keys') {
    const [unknown = ''] = issue.keys;
    return `unknown key ${JSON.stringify([...issue.path, unknown].join('.'))}; ${unknownKeyRemedy(issue, unknown)}`;
  }
  const key = issue.path.join('.');
  if (key === '') return issue.message;
  if ((issue as IssueDetails).isExplained || issue.code === 'custom') return `${key} ${issue.message}`;
  if (issue.input === undefined) return `${key} is missing; it ${issue.message}`;
  const wantsNumber = issue.code === 'invalid_type' && issue.expected === 'number';
  const isQuoted = typeof issue.input === 'string' && /^\s*[-+]?\.?\d/.test(issue.input);
  return `${key} ${issue.message}${wantsNumber && isQuoted ? ', without quotes' : ''}`;
}

/** Returns the parsed value, or throws an input error that names the file and one bad key. */
export function conform<Value>(schema: z.ZodType<Value>, value: unknown, file: string): Value {
  const parsed = schema.safeParse(value, { reportInput: true });
  if (parsed.success) return parsed.data;
  // A misspelt key is also a missing one, and the misspelling is the better clue.
  const { issues } = parsed.error;
  const issue = issues.find(({ code }) => code === 'unrecognized_keys') ?? issues[0];
  throw new TritiumError('input', `${file}: ${issue ? describeIssue(issue) : 'is not valid'}`);
}
