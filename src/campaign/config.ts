/** The campaign config file. docs/campaigns.md describes each key. */
import { z } from 'zod';
import { DECAYS, PACKED_COMPUTE_MODES, RECOMPUTE_MODES, STATE_POLICIES } from '../events/campaign/params.js';
import { conform, parseJson } from '../formats/strict-json.js';
import { budgetSchema } from '../plan/budget-schema.js';
import { slurmChoice } from '../plan/slurm-schema.js';
import { LADDER_DEFAULTS } from './distill/defaults.js';
import { contradictionIn, ENGINE_KEYS } from './engine/request.js';
import { closedObject, oneOf, positiveFloat, singleFloat, wholeNumber } from './field-schemas.js';

export const MAX_PLANES = 3;
/** A shard's number has four digits in its name. */
const MAX_SHARDS = 10_000;
const MAX_WINDOWS_PER_STEP = 65_536;
const ABSMEAN_LR = 2e-3;

const notAPath = { error: 'must be a path, in quotes' };
const path = z.string(notAPath).regex(/^[^\0]+$/, notAPath);
const decayRate = singleFloat(
  'a number from 0 up to, but not including, 1',
  (value) => value >= 0 && value < 1,
);

const notASeed = { error: 'must be a whole number from 0 to 18446744073709551615' };
const seed = z
  .union([z.int(notASeed), z.bigint(notASeed)], notASeed)
  .refine((value) => value >= 0 && value < 2n ** 64n, notASeed)
  .transform(String);

const adam = closedObject({
  lr: positiveFloat.optional(),
  beta1: decayRate.default(0.9),
  beta2: decayRate.default(0.999),
  eps: positiveFloat.default(1e-8),
  weight_decay: singleFloat('a number of at least 0', (value) => value >= 0).default(0.01),
});

const notAFraction = { error: 'must be a number from 0 to 1' };
/** Other trainers take a share of the steps here too. */
const warmupSteps = z
  .unknown()
  .refine(
    (given) =>
      !(typeof given === 'number'
        ? given > 0 && given < 1
        : typeof given === 'string' && given.endsWith('%')),
    {
      error: 'counts steps, and is no share of them; multiply it by steps',
    },
  )
  .pipe(wholeNumber(0));
const schedule = closedObject({
  warmup_steps: warmupSteps.default(0),
  decay: oneOf(DECAYS).default('cosine'),
  final_lr_fraction: z.number(notAFraction).min(0, notAFraction).max(1, notAFraction).default(0),
});

const quantiser = closedObject({
  kind: oneOf(['ladder']),
  bits: positiveFloat.default(LADDER_DEFAULTS.bits),
  calibration_windows: wholeNumber(1).default(LADDER_DEFAULTS.calibrationWindows),
  gain_rate: singleFloat('a number of at least 0', (value) => value >= 0).default(LADDER_DEFAULTS.gainRate),
});

const notAField = { error: 'must be the name of a field, in quotes' };

const configKeys = {
  model_dir: path,
  corpus: path,
  evaluation_corpus: path,
  teacher_cache: path.optional(),
  checkpoint_dir: path,
  report: path,
  artifact: path,
  seq_len: wholeNumber(2),
  steps: wholeNumber(1),
  checkpoint_every: wholeNumber(1),
  salt_planes: wholeNumber(1, MAX_PLANES).default(2),
  state_policy: oneOf(STATE_POLICIES).default('resident'),
  packed_compute: oneOf(PACKED_COMPUTE_MODES).default('exact'),
  timing_warmup_steps: wholeNumber(0).default(1),
  checkpoint_shards: wholeNumber(1, MAX_SHARDS).default(1),
  adam: adam.prefault({}),
  growth: closedObject({ intermediate_size: wholeNumber(1), seed })
    .nullable()
    .default(null),
  ...ENGINE_KEYS,
  slurm: slurmChoice.transform((choice) => choice || undefined).optional(),
  budget: budgetSchema.optional(),
  keep_checkpoints: wholeNumber(1).default(2),
  recompute_activations: oneOf(RECOMPUTE_MODES).default('auto'),
  // These have no defaults, so that a config without them freezes to the plan that it always did.
  teacher: oneOf(['live']).optional(),
  quantiser: quantiser.optional(),
  schedule: schedule.optional(),
  clip_norm: positiveFloat.optional(),
  windows_per_step: wholeNumber(1, MAX_WINDOWS_PER_STEP).optional(),
  shuffle_seed: seed.optional(),
  validation_corpus: path.optional(),
  validate_every: wholeNumber(1).optional(),
  text_field: z.string(notAField).min(1, notAField).optional(),
};

const configSchema = closedObject(configKeys, { adam, schedule, quantiser })
  .refine((config) => config.timing_warmup_steps <= config.steps, {
    path: ['timing_warmup_steps'],
    error: 'must not exceed steps',
  })
  .refine((config) => (config.schedule?.warmup_steps ?? 0) <= config.steps, {
    path: ['schedule', 'warmup_steps'],
    error: 'must not exceed steps',
  })
  .refine((config) => config.teacher_cache !== undefined || config.teacher !== undefined, {
    path: ['teacher_cache'],
    error: 'must be a path, in quotes, unless "teacher": "live" takes its place',
  })
  .refine((config) => config.teacher_cache === undefined || config.teacher === undefined, {
    path: ['teacher'],
    error: 'takes the place of teacher_cache; remove one of them',
  })
  .refine((config) => config.validate_every === undefined || config.validation_corpus !== undefined, {
    path: ['validate_every'],
    error: 'needs a validation_corpus; add one, or remove the key',
  })
  .superRefine((config, context) => {
    const contradiction = contradictionIn(config);
    if (contradiction) context.addIssue({ code: 'custom', ...contradiction });
  })
  .transform((config) => {
    const { lr = config.quantiser ? LADDER_DEFAULTS.lr : ABSMEAN_LR, ...others } = config.adam;
    return { ...config, adam: { lr, ...others } };
  });

export type CampaignConfig = z.infer<typeof configSchema>;

export function parseCampaignConfig(text: string, file: string): CampaignConfig {
  return conform(configSchema, parseJson(text, file), file);
}
