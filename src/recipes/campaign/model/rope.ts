/** Rotary position embeddings, under both the older keys and `rope_parameters`. */
import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { TritiumError } from '../../../errors.js';
import { conform, oneOf, positiveFloat, wholeNumber } from '../../../formats/schema.js';

const DEFAULT_THETA = 10_000;

const wholeHead = z
  .literal([1, null], { error: 'must be 1: RoPE on part of a head is not supported' })
  .optional();
const ropeType = oneOf(['default', 'llama3']).optional();
const ropeSection = z
  .looseObject(
    {
      rope_type: ropeType,
      type: ropeType,
      rope_theta: positiveFloat.optional(),
      partial_rotary_factor: wholeHead,
    },
    { error: 'must be an object or null' },
  )
  .nullish();

export const ropeKeys = {
  rope_theta: positiveFloat.optional(),
  rope_scaling: ropeSection,
  rope_parameters: ropeSection,
  partial_rotary_factor: wholeHead,
};
type RopeKeys = z.infer<z.ZodObject<typeof ropeKeys>>;

const llama3Scaling = z
  .object({
    factor: positiveFloat,
    low_freq_factor: positiveFloat,
    high_freq_factor: positiveFloat,
    original_max_position_embeddings: wholeNumber(1),
  })
  .refine((scaling) => scaling.high_freq_factor > scaling.low_freq_factor, {
    path: ['high_freq_factor'],
    error: 'must be above low_freq_factor',
  });
type Llama3Scaling = z.infer<typeof llama3Scaling>;

export interface Rope {
  readonly theta: number;
  readonly llama3: Llama3Scaling | null;
}

function scalingUnder(
  key: 'rope_scaling' | 'rope_parameters',
  config: RopeKeys,
  file: string,
): Rope['llama3'] {
  const given = config[key] ?? {};
  const type = given.rope_type ?? given.type;
  if (type === 'llama3') return conform(z.object({ [key]: llama3Scaling }), config, file)[key] ?? null;
  const stray = Object.keys(given).find((name) => !(name in ropeSection.unwrap().unwrap().shape));
  if (type === 'default' || stray === undefined) return null;
  throw new TritiumError(
    'input',
    `${file}: ${key} has ${stray} but no rope_type; set it to "default" or "llama3"`,
  );
}

export function parseRope(config: RopeKeys, file: string, defaultTheta = DEFAULT_THETA): Rope {
  const thetas = [config.rope_parameters?.rope_theta, config.rope_scaling?.rope_theta, config.rope_theta]
    .filter((theta) => theta !== undefined)
    .map(Math.fround);
  const scalings = (['rope_parameters', 'rope_scaling'] as const)
    .filter((key) => config[key])
    .map((key) => scalingUnder(key, config, file));
  // Versions of transformers differ in which key wins, so the keys must agree.
  if (new Set(thetas).size > 1 || scalings.some((scaling) => !isDeepStrictEqual(scaling, scalings[0]))) {
    throw new TritiumError(
      'input',
      `${file}: rope_parameters, rope_scaling and rope_theta contradict one another; keep only the one that is right`,
    );
  }
  return { theta: thetas[0] ?? defaultTheta, llama3: scalings[0] ?? null };
}

/** Long wavelengths are slowed by `factor`, short ones are kept, and those between are blended. */
function scaledForLlama3(frequency: number, scaling: Llama3Scaling): number {
  const turnsInContext = (scaling.original_max_position_embeddings * frequency) / (2 * Math.PI);
  const band = scaling.high_freq_factor - scaling.low_freq_factor;
  const kept = Math.min(1, Math.max(0, (turnsInContext - scaling.low_freq_factor) / band));
  return kept * frequency + ((1 - kept) * frequency) / scaling.factor;
}

export function ropeFrequencies({ theta, llama3 }: Rope, headDim: number): number[] {
  return Array.from({ length: headDim / 2 }, (_, pair) => {
    const frequency = theta ** ((-2 * pair) / headDim);
    return llama3 ? scaledForLlama3(frequency, llama3) : frequency;
  });
}

/** Returns what llama.cpp divides each plain frequency by, to get the scaled one. */
export function ropeFactors(rope: Rope, headDim: number): number[] {
  const scaled = ropeFrequencies(rope, headDim);
  return ropeFrequencies({ ...rope, llama3: null }, headDim).map(
    (plain, pair) => plain / (scaled[pair] ?? NaN),
  );
}
