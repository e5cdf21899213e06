/** The records that a campaign's stages report. Steps are metrics instead, which keeps resume files small. */
import { z } from 'zod';
import { count, digest, positive, text } from '../../../events/values.js';
import { TRAINED_TYPES } from './blocks/types.js';
import { seedText } from './params.js';
import { gpuModel, rankIdentity, startingMemory, stepLayout } from './ranks.js';

const object = z.strictObject;
const blake3 = digest.startsWith('blake3:');
const magnitude = z.number().nonnegative();

const dimensions = object({
  layers: positive,
  hidden: positive,
  intermediate: positive,
  vocab: positive,
  heads: positive,
  kv_heads: positive,
  head_dim: positive,
  tied_head: z.boolean(),
  qkv_bias: z.boolean(),
  qk_norm: z.boolean(),
});
export type Dimensions = z.infer<typeof dimensions>;

const evaluation = z.enum([
  'source-fp',
  'grown-fp',
  'naive-salt-ptq',
  'calibrated',
  'training-salt-artifact',
]);
export type Evaluation = z.infer<typeof evaluation>;

/** The widths that padding may raise. */
const widths = dimensions.pick({ hidden: true, intermediate: true, heads: true });
export type Widths = z.infer<typeof widths>;

const calibration = object({ digest: blake3, windows: positive, matrix_bytes: positive });

/** The lists count the rows and weights with one, two, three and four planes. */
const ladderCalibration = calibration.extend({
  rows_by_planes: z.array(count),
  weights_by_planes: z.array(count),
});
export type LadderCalibration = z.infer<typeof ladderCalibration>;

/** Each matrix's type, in canonical order, and the artifact's widths with any padding. */
const blockCalibration = calibration.extend({ types: z.array(z.enum(TRAINED_TYPES)), widths });
export type BlockCalibration = z.infer<typeof blockCalibration>;

export function blockAllocation(
  calibrated?: LadderCalibration | BlockCalibration,
): BlockCalibration | undefined {
  return calibrated && 'types' in calibrated ? calibrated : undefined;
}

export const COMPARED_TEXTS = ['held-out', 'general'] as const;
export type ComparedText = (typeof COMPARED_TEXTS)[number];

export const CAMPAIGN_RECORDS = {
  /** Every input has passed its checks. */
  prepared: object({
    fingerprint: blake3,
    engine: object({ name: text, numerics: count }),
    gpu_model: gpuModel.optional(),
    step_layout: stepLayout.optional(),
    /** Set when the model's folder is a snapshot in a hub cache. */
    hub_model: object({ name: text, commit: text }).optional(),
    digests: object({
      model_config_file: blake3,
      source_model: blake3,
      initial_student_model: blake3,
      corpus_file: blake3.optional(),
      corpus: blake3.optional(),
      teacher_cache: blake3.optional(),
      /** Absent if the general text is scored. */
      evaluation_corpus_file: blake3.optional(),
      evaluation_corpus: blake3,
      growth_receipt: blake3,
      validation_corpus_file: blake3.optional(),
      validation_corpus: blake3.optional(),
    }),
    /** Their digests by name, if the campaign reads them. */
    tokenizer_files: z.record(text, blake3).optional(),
    /** How a corpus of text was tokenised. Without it, that is version 1. */
    tokenizer_version: z.literal(2).optional(),
    /** Only for a sparse teacher cache. */
    teacher_samples: object({ entries: positive, seed: seedText }).optional(),
    source: dimensions,
    student_intermediate: positive,
    /** The corpus's, without those that the teacher writes. */
    windows: count,
    evaluation_windows: positive,
    validation_windows: positive.optional(),
    /** Set for the ladder and for blocks. A run without it has report schema 6, whatever its quantiser. */
    report_schema: z.literal(7).optional(),
    memory: z.record(text, count),
  }),
  /** The teacher has written these windows, and they are on disk. `digest` is of their bytes. */
  written: object({ first: count, windows: positive, digest: blake3 }),
  /** The teacher's text is complete. `openings` counts its windows by the kind of their first opening. */
  generated: object({ digest: blake3, windows: positive, openings: z.record(text, positive) }),
  /** Calibration has finished. */
  calibrated: z.union([ladderCalibration, blockCalibration]),
  /** A launch starts training. What may differ between machines is recorded here, not in the fingerprint. */
  segment: object({
    resumed_from_step: count,
    instruction_set: text,
    threads: positive,
    recompute_activations: z.boolean(),
    /** On the torch engine. */
    ranks: z.array(rankIdentity).optional(),
    gpu_memory: startingMemory.optional(),
  }),
  /** One held-out window is scored. */
  window: object({ evaluation, index: count, negative_log_likelihood: magnitude }),
  /** All windows are scored. `model` is a digest, or an artifact's package id. */
  score: object({
    evaluation,
    model: text,
    token_count: positive,
    negative_log_likelihood: magnitude,
    perplexity: z.number().positive(),
  }),
  /** The artifact and its source have run on one window of a text, whose tokens have the digest `corpus`. */
  comparison: object({
    text: z.enum(COMPARED_TEXTS),
    corpus: blake3,
    window_count: positive,
    index: count,
    /** The rest are sums over these tokens. */
    token_count: positive,
    negative_log_likelihood: magnitude,
    source_negative_log_likelihood: magnitude,
    kl_divergence: magnitude,
    top1_agreements: count,
  }),
  /** The artifact is published. `provenance` is what the file itself says. */
  artifact: object({
    package_id: z.string().regex(/^trp1_[0-9a-f]{64}$/),
    digest: blake3,
    physical_bytes: positive,
    /** Absent for absmean. */
    tensor_bytes: positive.optional(),
    scale_max_abs_error: magnitude,
    reconstruction_max_abs_delta: magnitude,
    reconstruction_squared_error_sum: magnitude,
    reconstruction_element_count: positive,
    provenance: object({
      fingerprint: blake3,
      source_model: blake3,
      initial_student_model: blake3,
      growth_receipt: blake3,
      completed_step: positive,
      /** Absent for blocks. */
      salt_planes: positive.optional(),
    }),
  }),
} as const;

export type RecordKind = keyof typeof CAMPAIGN_RECORDS;
export type CampaignRecord<Kind extends RecordKind> = z.infer<(typeof CAMPAIGN_RECORDS)[Kind]>;

/** A step's metric. `window` is its first window. `lr` needs a schedule, and `gradient_norm` needs clipping. */
export type StepValues = Record<'loss' | 'window' | 'elapsed_us' | 'peak_resident_bytes', number> &
  Partial<Record<'lr' | 'gradient_norm', number>>;

/** The values of the metric that scores the student after a step. */
export type ValidationValues = Record<'validation_negative_log_likelihood' | 'validation_perplexity', number>;
