/** Parses a model's config.json. Every setting that changes the model's function is either supported or refused. */
import { z } from 'zod';
import { TritiumError } from '../../../errors.js';
import { conform, flag, oneOf, positiveFloat, wholeNumber } from '../../../formats/schema.js';
import { parseJson } from '../../../formats/strict-json.js';
import type { Dimensions } from '../rules/records.js';
import { parseRope, ropeKeys, type Rope } from './rope.js';

export const MODEL_CONFIG_FILE = 'config.json';
const FAMILIES = ['llama', 'qwen2', 'qwen3'] as const;
const DEFAULT_CONTEXT = 4096;

export interface ModelConfig {
  /** The file as it was written. */
  readonly text: string;
  readonly family: (typeof FAMILIES)[number];
  /** As far as the config gives it. `dimensionsOf` completes it from the tensors. */
  readonly shape: Omit<Dimensions, 'vocab'>;
  readonly context: number;
  readonly vocab: number | undefined;
  readonly rmsEpsilon: number;
  readonly rope: Rope;
}

const size = wholeNumber(1, 16_000_000);
const offByDefault = flag.default(false);

function onlyIf(harmless: readonly z.core.util.Literal[], feature: string): z.ZodType {
  return z
    .literal(harmless, { error: `asks for ${feature}, which is not supported; choose a model without it` })
    .optional();
}

export const anObject = { error: 'must hold a JSON object; download or save the model again' };
const familySchema = z.object(
  { model_type: oneOf(FAMILIES).optional(), architectures: z.array(z.string()).catch([]) },
  anObject,
);

const configSchema = z.object({
  hidden_size: size,
  num_hidden_layers: wholeNumber(1, 4096),
  num_attention_heads: size,
  intermediate_size: size,
  rms_norm_eps: positiveFloat,
  num_key_value_heads: size.nullish(),
  head_dim: size.nullish(),
  max_position_embeddings: size.default(DEFAULT_CONTEXT),
  vocab_size: size.optional(),
  hidden_act: oneOf(['silu']).optional(),
  tie_word_embeddings: offByDefault,
  attention_bias: offByDefault,
  use_qk_norm: offByDefault,
  qk_norm: offByDefault,
  ...ropeKeys,
  sliding_window: wholeNumber(0).nullish(),
  use_sliding_window: flag.optional(),
  layer_types: z.array(onlyIf(['full_attention'], 'attention other than full_attention')).nullish(),
  is_causal: onlyIf([true, null], 'attention to later tokens'),
  mlp_bias: onlyIf([false, null], 'biases in the MLP'),
  rope_interleaved: onlyIf([false, null], 'interleaved RoPE'),
  quantization_config: onlyIf([null], 'weights that are already quantised'),
});

function parseFamily(document: unknown, file: string): ModelConfig['family'] {
  const { model_type: type, architectures } = conform(familySchema, document, file);
  const named = architectures[0]?.toLowerCase().replace(/forcausallm$/, '');
  const family = type ?? FAMILIES.find((candidate) => candidate === named);
  if (family !== undefined) return family;
  throw new TritiumError('input', `${file}: model_type is missing; set it to one of ${FAMILIES.join(', ')}`);
}

export function parseModelConfig(text: string, file: string): ModelConfig {
  const refusal = (message: string) => new TritiumError('input', `${file}: ${message}`);
  const document = parseJson(text, file, Number);
  const family = parseFamily(document, file);
  const config = conform(configSchema, document, file);

  const heads = config.num_attention_heads;
  const kvHeads = config.num_key_value_heads ?? heads;
  if (heads % kvHeads !== 0) throw refusal(`num_key_value_heads must divide num_attention_heads (${heads})`);
  const headDim = config.head_dim ?? config.hidden_size / heads;
  if (headDim % 2 !== 0) {
    throw refusal(`head_dim (by default hidden_size / num_attention_heads) must be even, not ${headDim}`);
  }
  // Qwen's configs name a window even when they do not use it, and have one by default when they do.
  const slides = config.use_sliding_window
    ? config.sliding_window !== null
    : config.use_sliding_window === undefined && family === 'llama' && config.sliding_window != null;
  if (slides) {
    const key = config.use_sliding_window ? 'use_sliding_window' : 'sliding_window';
    throw refusal(
      `${key} asks for sliding-window attention, which is not supported; choose a model without it`,
    );
  }
  return {
    text,
    family,
    shape: {
      layers: config.num_hidden_layers,
      hidden: config.hidden_size,
      intermediate: config.intermediate_size,
      heads,
      kv_heads: kvHeads,
      head_dim: headDim,
      tied_head: config.tie_word_embeddings,
      qkv_bias: family === 'qwen2' || config.attention_bias,
      qk_norm: family === 'qwen3' || config.use_qk_norm || config.qk_norm,
    },
    context: config.max_position_embeddings,
    vocab: config.vocab_size,
    rmsEpsilon: Math.fround(config.rms_norm_eps),
    rope: parseRope(config, file),
  };
}
