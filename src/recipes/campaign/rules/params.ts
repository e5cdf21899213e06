/** A campaign's settings, as its frozen plan holds them. Paths are relative to the run's folder unless absolute. */
import { z } from 'zod';
import { count, positive, text } from '../../../events/values.js';
import { TRAINED_TYPES } from './blocks/types.js';
import { torchChoice } from './ranks.js';

export const STATE_POLICIES = ['resident', 'host-offload'] as const;
export const PACKED_COMPUTE_MODES = ['exact', 'fast'] as const;
export const RECOMPUTE_MODES = ['auto', 'always', 'never'] as const;
export const DECAYS = ['cosine', 'none'] as const;
export const PADDING_MODES = ['auto', 'never', 'always'] as const;

/** A u64 in decimal. */
export const seedText = z.string().regex(/^\d+$/);

const ladderSettings = z.strictObject({
  kind: z.literal('ladder'),
  bits: z.number(),
  calibration_windows: positive,
  gain_rate: z.number(),
});
export type LadderSettings = z.infer<typeof ladderSettings>;

const blockSettings = z.strictObject({
  kind: z.literal('blocks'),
  /** At most one of these two is set. `blockLimit` supplies the default. */
  bits: z.number().optional(),
  size: positive.optional(),
  calibration_windows: positive,
  gain_rate: z.number(),
  train_codes: z.boolean(),
  types: z.array(z.enum(TRAINED_TYPES)).optional(),
  padding: z.enum(PADDING_MODES),
});
export type BlockSettings = z.infer<typeof blockSettings>;

/** An optional key is absent unless the config uses it, so an unchanged config still matches its stored plan. */
export const campaignParams = z.strictObject({
  version: z.literal(1),
  model_dir: text,
  /** Only a campaign with `generated` may lack these two. */
  corpus: text.optional(),
  evaluation_corpus: text.optional(),
  /** Without a cache, the teacher runs on each window as it is needed. */
  teacher_cache: text.optional(),
  report: text,
  artifact: text,
  /** The two paths that enter the fingerprint, in a form that stays the same when the campaign moves. */
  from_config: z.strictObject({ evaluation_corpus: text.optional(), artifact: text }),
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
  growth: z.strictObject({ intermediate_size: positive, seed: seedText }).nullable(),
  /** Absent for absmean. With the ladder, `salt_planes` applies only to the naive baseline. */
  quantiser: z.discriminatedUnion('kind', [ladderSettings, blockSettings]).optional(),
  generated: z.strictObject({ windows: positive, share: z.number(), seed: seedText }).optional(),
  schedule: z
    .strictObject({ warmup_steps: count, decay: z.enum(DECAYS), final_lr_fraction: z.number() })
    .optional(),
  clip_norm: z.number().optional(),
  windows_per_step: positive.optional(),
  shuffle_seed: seedText.optional(),
  validation_corpus: text.optional(),
  validate_every: positive.optional(),
  text_field: text.optional(),
  engine: torchChoice.optional(),
  /** Set only by `audit replay`, to stop training early without changing the schedule. */
  last_step: positive.optional(),
});
export type CampaignParams = z.infer<typeof campaignParams>;

export type QuantiserKind = 'absmean' | 'ladder' | 'blocks';

/** Absmean has no `quantiser` key. The other two have one, and are calibrated before they train. */
export function quantiserKind({ quantiser }: Pick<CampaignParams, 'quantiser'>): QuantiserKind {
  return quantiser?.kind ?? 'absmean';
}

/** Drops undefined members, since an unused setting must not appear in a plan, a record or a fingerprint. */
export function withoutUndefined<Members extends object>(members: Members): Members {
  return Object.fromEntries(Object.entries(members).filter(([, value]) => value !== undefined)) as Members;
}
