/** Schemas for JSON that people write. Each message continues a key's name and says what to write. */
import { z } from 'zod';

export function wholeNumber(least: number, most?: number): z.ZodType<number> {
  const error = `must be a whole number ${most === undefined ? `of at least ${least}` : `from ${least} to ${most}`}`;
  return z
    .int({ error })
    .min(least, { error })
    .max(most ?? Number.MAX_SAFE_INTEGER, { error });
}

/** The number is used as an f32, so that is the value which must pass. */
export function singleFloat(described: string, accepts: (value: number) => boolean): z.ZodType<number> {
  const error = `must be ${described}`;
  return z
    .number({ error })
    .refine((value) => Number.isFinite(Math.fround(value)) && accepts(Math.fround(value)), { error });
}

export const positiveFloat = singleFloat('a number above 0 that fits a 32-bit float', (value) => value > 0);

export function oneOf<const Choice extends string>(choices: readonly Choice[]): z.ZodType<Choice> {
  return z.enum(choices, { error: `must be ${choices.map((choice) => `"${choice}"`).join(' or ')}` });
}

/** `sections` are those inside it whose keys people also write at this level. */
export function closedObject<Shape extends z.ZodRawShape>(
  shape: Shape,
  sections: Record<string, z.ZodObject> = {},
): z.ZodObject<Shape, z.core.$strict> {
  const keys = Object.keys(shape);
  const inner = Object.entries(sections).flatMap(([name, section]) =>
    Object.keys(section.shape).map((key) => `${name}.${key}`),
  );
  return z.strictObject(shape, {
    error: ({ code }) =>
      code === 'unrecognized_keys'
        ? [...keys, ...inner].join(' ')
        : `must be a JSON object with the keys ${keys.join(', ')}`,
  });
}
