/** The kinds of value in a written plan, each with an error that says what was expected. */
import { z } from 'zod';

export function expecting(what: string): { error: (issue: { input?: unknown }) => string } {
  return {
    error({ input }) {
      if (input === undefined || input === null)
        return `${input === null ? 'has no value' : 'is missing'}; give ${what}`;
      const isQuoted = typeof input === 'string' && /^(\d+(\.\d+)?|true|false)$/.test(input);
      return `must be ${what}${isQuoted && /number|true/.test(what) ? ', without quotes' : ''}`;
    },
  };
}

export function section<Shape extends z.ZodRawShape>(
  shape: Shape,
  what: string,
): z.ZodObject<Shape, z.core.$strict> {
  return z.strictObject(shape, {
    // The known keys ride in the message, and `problemsOf` makes one suggestion for each stray key.
    error: (issue) =>
      issue.code === 'unrecognized_keys' ? Object.keys(shape).join(' ') : expecting(what).error(issue),
  });
}

export const anyText = z
  .string(expecting('text (in quotes, if it starts with `{{`)'))
  .refine((text) => !text.includes('\0') && !/\p{Surrogate}/u.test(text), {
    error: 'holds a character that cannot be stored',
  })
  // To an editor `64` is a number, though it reaches the schema as it was typed.
  .meta({ type: ['string', 'number', 'boolean'] });
export const text = anyText.refine((written) => written.trim() !== '', { error: 'must not be empty' });

export function whole(least: number): z.ZodInt {
  const expectation = expecting(`a whole number from ${least}`);
  return z.int(expectation).min(least, expectation);
}

export const flag = z.boolean(expecting('true or false'));

/** One item may stand without its brackets. */
export function listOf<Item extends z.ZodType>(item: Item): z.ZodType<z.output<Item>[]> {
  return z.preprocess(
    (written) => (typeof written === 'string' ? [written] : written),
    z.array(item, expecting('a list, such as [a, b]')).meta({ type: ['array', 'string'] }),
  );
}

/** Tells editors the form of a value that a function checks. json-schema.ts has the definitions. */
export function formOf(definition: 'duration' | 'budget' | 'slurm'): z.GlobalMeta {
  return { allOf: [{ $ref: `#/definitions/${definition}` }] };
}

/** `$schema` is for editors. It is dropped before anything is checked or frozen. */
export function withoutSchemaKey(written: unknown): unknown {
  if (typeof (written as { $schema?: unknown } | null)?.$schema !== 'string') return written;
  return Object.fromEntries(Object.entries(written as object).filter(([key]) => key !== '$schema'));
}
