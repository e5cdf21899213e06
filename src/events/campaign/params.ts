/** A campaign's settings, as its frozen plan holds them. Paths are relative to the run's folder unless absolute. */
import { z } from 'zod';
import { count, positive, text } from '../values.js';

export const STATE_POLICIES = ['resident', 'host-offload'] as const;
export const PACKED_COMPUTE_MODES = ['exact', 'fast'] as const;
export const RECOMPUTE_MODES = ['auto', 'always', 'never'] as const;

export const campaignParams = z.strictObject({
  version: z.literal(1),
  model_dir: text,
  corpus: text,
  evaluation_corpus: text,
  teacher_cache: text,
  report: text,
  artifact: text,
  /** The two paths that enter the fingerprint, in a form that stays the same when the campaign moves. */
  from_config: z.strictObject({ evaluation_corpus: text, artifact: text }),
  seq_len: positive,
  steps: positive,
  salt_planes: positive,
  state_policy: z.enum(STATE_POLICIES),
  packed_compute: z.enum(PACKED_COMPUTE_MODES),
  recompute_activations: z.enum(RECOMPUTE_MODES),
  checkpoint_every: positive,
  checkpoint_shards: positive,
  keep_checkpoints: positive,
  timing_warmup_steps: count,
  adam: z.strictObject({
    lr: z.number(),
    beta1: z.number(),
    beta2: z.number(),
    eps: z.number(),
    weight_decay: z.number(),
  }),
  /** The seed is a u64 in decimal. */
  growth: z.strictObject({ intermediate_size: positive, seed: z.string().regex(/^\d+$/) }).nullable(),
});
export type CampaignParams = z.infer<typeof campaignParams>;
