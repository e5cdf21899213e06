/** The `quantiser` section of a campaign config. */
import { z } from 'zod';
import {
  expecting,
  flag,
  oneOf,
  positiveFloat,
  section,
  singleFloat,
  wholeNumber,
} from '../../../formats/schema.js';
import { TRAINED_TYPES } from '../rules/blocks/types.js';
import { PADDING_MODES, type QuantiserKind } from '../rules/params.js';
import { parseSize, SIZE_EXAMPLES } from './sizes.js';

/** The defaults here belong to stored configs, and so never change. `distill` writes out its own. */
export const DEFAULT_LR: Readonly<Record<QuantiserKind, number>> = {
  absmean: 0.002,
  ladder: 0.0001,
  blocks: 0.001,
};

export const nonNegativeFloat = singleFloat('a number of at least 0', (value) => value >= 0);

const calibrationWindows = wholeNumber(1)
  .default(64)
  .describe('How many training windows calibration looks at.');

function gainRate(byDefault: number) {
  return nonNegativeFloat
    .default(byDefault)
    .describe('The learning rate of the gains, as a multiple of `adam.lr`.');
}

const size = z
  .unknown()
  .meta({ type: ['integer', 'string'] })
  .transform((written, context) => {
    const bytes = ['string', 'number'].includes(typeof written) ? parseSize(String(written)) : undefined;
    if (bytes === undefined)
      context.addIssue({
        code: 'custom',
        message: `must be a number of bytes, or ${SIZE_EXAMPLES} in quotes`,
      });
    return bytes ?? z.NEVER;
  });

const ladder = section({
  kind: z.literal('ladder').describe('The ladder gives each row as many planes as it is worth.'),
  bits: positiveFloat.default(3.5).describe('The maximum bits a weight, scales included.'),
  calibration_windows: calibrationWindows,
  gain_rate: gainRate(10),
});

const typeList = expecting('a list of one or more types, such as ["Q4_K", "Q6_K"]');

const blocks = section({
  kind: z.literal('blocks').describe("Each matrix gets one of llama.cpp's block types."),
  bits: positiveFloat
    .optional()
    .describe('The maximum bits a weight, scales, norms and padding included. By default about 4.5.'),
  size: size.optional().describe('The maximum size of the whole file, in place of `bits`.'),
  calibration_windows: calibrationWindows,
  gain_rate: gainRate(1),
  train_codes: flag.default(false).describe('Trains the codes too, at 12 bytes of memory a weight.'),
  types: z
    .array(oneOf(TRAINED_TYPES), typeList)
    .min(1, typeList)
    .optional()
    .describe('The types to choose from.'),
  padding: oneOf(PADDING_MODES)
    .default('auto')
    .describe('Whether widths are padded with zeros, so that blocks of 256 fit.'),
}).refine((given) => given.bits === undefined || given.size === undefined, {
  path: ['size'],
  error: 'takes the place of quantiser.bits; remove one of them',
});

export const quantiserSection = z.discriminatedUnion('kind', [ladder, blocks], {
  error({ input }: { readonly input?: unknown }) {
    if (typeof input !== 'object' || input === null || Array.isArray(input))
      return 'must be a JSON object with a kind, "ladder" or "blocks"';
    const hasKind = 'kind' in input;
    return `${hasKind ? '' : 'is missing; it '}must be "ladder" or "blocks"`;
  },
});

/** Has every key of the section, for errors about a key that is one level too high. */
export const quantiserKeys = blocks;
