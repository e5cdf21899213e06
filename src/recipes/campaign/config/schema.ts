/** The campaign config file. docs/campaigns.md describes each key. */
import { z } from 'zod';
import { executorShape } from '../../../executors/index.js';
import {
  conform,
  oneOf,
  positiveFloat,
  section,
  singleFloat,
  wholeNumber,
  withoutSchemaKey,
} from '../../../formats/schema.js';
import { parseJson } from '../../../formats/strict-json.js';
import { budgetSchema } from '../../../plan/budget-schema.js';
import {
  DECAYS,
  PACKED_COMPUTE_MODES,
  quantiserKind,
  RECOMPUTE_MODES,
  STATE_POLICIES,
} from '../rules/params.js';
import { ENGINE_KEYS, engineConflicts, type Conflicts } from './engine-keys.js';
import { DEFAULT_LR, nonNegativeFloat, quantiserKeys, quantiserSection } from './quantiser-keys.js';

export const MAX_PLANES = 3;
/** A shard's number has four digits in its name. */
const MAX_SHARDS = 10_000;
const MAX_WINDOWS_PER_STEP = 65_536;
const MAX_GENERATED_WINDOWS = 2 ** 24;
const DEFAULT_GENERATED_SHARE = 0.75;

const notAPath = { error: 'must be a path, in quotes' };
const path = z.string(notAPath).regex(/^[^\0]+$/, notAPath);
const decayRate = singleFloat(
  'a number from 0 up to, but not including, 1',
  (value) => value >= 0 && value < 1,
);

const notASeed = { error: 'must be a whole number from 0 to 18446744073709551615' };
const seed = z
  .union([z.int(notASeed), z.bigint(notASeed).meta({ type: 'integer' })], notASeed)
  .meta({ type: 'integer', minimum: 0 })
  .refine((value) => value >= 0 && value < 2n ** 64n, notASeed)
  .transform(String);

const adam = section({
  lr: positiveFloat
    .optional()
    .describe('The peak learning rate. By default 0.002, or 0.0001 with the ladder and 0.001 with blocks.'),
  beta1: decayRate.default(0.9).describe('The decay of the first moment.'),
  beta2: decayRate.default(0.999).describe('The decay of the second moment.'),
  eps: positiveFloat.default(1e-8).describe('Added to the root of the second moment.'),
  weight_decay: nonNegativeFloat.default(0.01).describe('Decoupled from the gradient.'),
});

const notAFraction = { error: 'must be a number from 0 to 1' };
const isFraction = (given: unknown) =>
  typeof given === 'number' ? given > 0 && given < 1 : typeof given === 'string' && given.endsWith('%');
/** Other trainers accept a fraction of the steps here, so a fraction gets its own error. */
const warmupSteps = z
  .unknown()
  .meta({ type: 'integer', minimum: 0 })
  .refine((given) => !isFraction(given), {
    error: 'is a number of steps, not a fraction; multiply it by steps',
  })
  .pipe(wholeNumber(0));
const schedule = section({
  warmup_steps: warmupSteps.default(0).describe('Steps over which the rate rises to `adam.lr`.'),
  decay: oneOf(DECAYS).default('cosine').describe('How the rate falls after that.'),
  final_lr_fraction: z
    .number(notAFraction)
    .min(0, notAFraction)
    .max(1, notAFraction)
    .default(0)
    .describe('The share of `adam.lr` to which it falls.'),
});

const notAShare = { error: 'must be a number above 0, and at most 1' };
const generated = section({
  windows: wholeNumber(1, MAX_GENERATED_WINDOWS).describe('How many windows the teacher writes.'),
  share: z
    .number(notAShare)
    .gt(0, notAShare)
    .max(1, notAShare)
    .default(DEFAULT_GENERATED_SHARE)
    .describe('Their part of the windows that training takes. Without a corpus it is 1.'),
  seed: seed.prefault(0).describe('The seed of the openings and the samples.'),
});

const notAField = { error: 'must be the name of a field, in quotes' };

const configKeys = {
  model_dir: path.describe('A Hugging Face model folder. Paths resolve beside this file.'),
  corpus: path
    .optional()
    .describe('What to train on: token ids or text. Required, unless `generated` is set.'),
  evaluation_corpus: path
    .optional()
    .describe(
      'What to score on. None of its windows may be a training window. With `generated`, the default is a general text.',
    ),
  teacher_cache: path
    .optional()
    .describe('From `tritium campaign teacher-cache`. Required, unless `teacher` takes its place.'),
  checkpoint_dir: path.describe("The run's own folder."),
  report: path.describe('Where the JSON report goes.'),
  artifact: path.describe('Where the quantised model goes.'),
  seq_len: wholeNumber(2).describe('Tokens in a window.'),
  steps: wholeNumber(1).describe('Training steps.'),
  checkpoint_every: wholeNumber(1).describe(
    'Steps between checkpoints. There is also one at the last step and at a pause.',
  ),
  salt_planes: wholeNumber(1, MAX_PLANES)
    .default(2)
    .describe("Absmean's planes, and those of the naive baseline."),
  state_policy: oneOf(STATE_POLICIES)
    .default('resident')
    .describe("host-offload keeps the optimiser's state off the GPU."),
  packed_compute: oneOf(PACKED_COMPUTE_MODES)
    .default('exact')
    .describe('fast uses tensor cores on a GPU, and 8-bit products on a CPU.'),
  timing_warmup_steps: wholeNumber(0)
    .default(1)
    .describe('How many steps after each start the report labels as warm-up.'),
  checkpoint_shards: wholeNumber(1, MAX_SHARDS).default(1).describe('Files for each checkpoint.'),
  adam: adam.prefault({}).describe("AdamW's settings."),
  growth: section({
    intermediate_size: wholeNumber(1).describe('The new width.'),
    seed: seed.describe('The seed that chooses the units to copy.'),
  })
    .nullable()
    .default(null)
    .describe('Widens every MLP by Net2Wider before training.'),
  ...ENGINE_KEYS,
  ...executorShape('config'),
  budget: budgetSchema
    .optional()
    .describe(
      'The running time of all attempts together: a duration such as "8h", or {wall, grace, deadline}.',
    ),
  keep_checkpoints: wholeNumber(1)
    .default(2)
    .describe('How many checkpoints stay. Older ones are deleted, and the ledger records it.'),
  recompute_activations: oneOf(RECOMPUTE_MODES)
    .default('auto')
    .describe('Trades time for memory. The bits are the same.'),
  // These have no defaults, so that a config without them freezes to the same plan as a stored run's.
  teacher: oneOf(['live'])
    .optional()
    .describe('"live" runs the source model at each step, in place of `teacher_cache`.'),
  quantiser: quantiserSection
    .optional()
    .describe("The ladder, or llama.cpp's blocks. Without this key the method is absmean."),
  generated: generated
    .optional()
    .describe('Text that the teacher writes, to train on beside `corpus` or alone.'),
  schedule: schedule.optional().describe('How the learning rate changes. By default it is constant.'),
  clip_norm: positiveFloat.optional().describe("The maximum norm of a step's whole gradient."),
  windows_per_step: wholeNumber(1, MAX_WINDOWS_PER_STEP)
    .optional()
    .describe("A step's gradient is the mean over this many windows. By default 1."),
  shuffle_seed: seed.optional().describe('Gives each epoch an order of its own.'),
  validation_corpus: path
    .optional()
    .describe('Scored as training goes. None of its windows may be in either other corpus.'),
  validate_every: wholeNumber(1)
    .optional()
    .describe('Steps between those scores. By default `checkpoint_every`.'),
  text_field: z
    .string(notAField)
    .min(1, notAField)
    .optional()
    .describe('The key or column that holds each text or chat. By default "text", or else "messages".'),
};

const uncheckedSchema = section(configKeys, undefined, {
  adam,
  schedule,
  generated,
  quantiser: quantiserKeys,
}).meta({ anyOf: [{ required: ['corpus', 'evaluation_corpus'] }, { required: ['generated'] }] });

/** Yields the keys that are valid alone, but not together with the others. */
function* conflicts(config: z.infer<typeof uncheckedSchema>): Conflicts {
  const { steps, teacher, teacher_cache: cache } = config;
  if (config.timing_warmup_steps > steps) yield ['timing_warmup_steps', 'must not exceed steps'];
  if ((config.schedule?.warmup_steps ?? 0) > steps) yield ['schedule.warmup_steps', 'must not exceed steps'];
  for (const key of ['corpus', 'evaluation_corpus'] as const) {
    if (!config[key] && !config.generated)
      yield [key, 'must be a path, in quotes, unless "generated" is set'];
  }
  if (config.generated && !teacher) yield ['generated', 'needs "teacher": "live", in place of teacher_cache'];
  else if (!cache && !teacher)
    yield ['teacher_cache', 'must be a path, in quotes, unless "teacher": "live" takes its place'];
  if (cache && teacher) yield ['teacher', 'takes the place of teacher_cache; remove one of them'];
  if (config.validate_every && !config.validation_corpus)
    yield ['validate_every', 'needs a validation_corpus; add one, or remove the key'];
  yield* engineConflicts(config);
}

export const configSchema = uncheckedSchema
  .superRefine((config, context) => {
    for (const [key, message] of conflicts(config))
      context.addIssue({ code: 'custom', path: key.split('.'), message });
  })
  .transform((config) => {
    const { lr = DEFAULT_LR[quantiserKind(config)], ...others } = config.adam;
    const onlyGenerated = config.generated &&
      !config.corpus && { generated: { ...config.generated, share: 1 } };
    return { ...config, ...onlyGenerated, adam: { lr, ...others } };
  });

export type CampaignConfig = z.infer<typeof configSchema>;

export function parseCampaignConfig(text: string, file: string): CampaignConfig {
  return conform(configSchema, withoutSchemaKey(parseJson(text, file)), file);
}
