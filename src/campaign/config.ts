/** The campaign config file. docs/campaigns.md describes each key. */
import { z } from 'zod';
import { PACKED_COMPUTE_MODES, RECOMPUTE_MODES, STATE_POLICIES } from '../events/campaign/params.js';
import { conform, parseJson } from '../formats/strict-json.js';
import { budgetSchema } from '../plan/budget-schema.js';
import { closedObject, oneOf, positiveFloat, singleFloat, wholeNumber } from './field-schemas.js';

export const MAX_PLANES = 3;
/** A shard's number has four digits in its name. */
const MAX_SHARDS = 10_000;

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
  lr: positiveFloat.default(2e-3),
  beta1: decayRate.default(0.9),
  beta2: decayRate.default(0.999),
  eps: positiveFloat.default(1e-8),
  weight_decay: singleFloat('a number of at least 0', (value) => value >= 0).default(0.01),
});

const needsGpu = z
  .null({ error: 'asks for a GPU, but this release trains only on the CPU; remove the key' })
  .optional();

const configSchema = closedObject({
  model_dir: path,
  corpus: path,
  evaluation_corpus: path,
  teacher_cache: path,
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
  cuda_device: needsGpu,
  distributed: needsGpu,
  budget: budgetSchema.optional(),
  keep_checkpoints: wholeNumber(1).default(2),
  recompute_activations: oneOf(RECOMPUTE_MODES).default('auto'),
}).refine((config) => config.timing_warmup_steps <= config.steps, {
  path: ['timing_warmup_steps'],
  error: 'must not exceed steps',
});

export type CampaignConfig = z.infer<typeof configSchema>;

export function parseCampaignConfig(text: string, file: string): CampaignConfig {
  return conform(configSchema, parseJson(text, file), file);
}
