/** Parses a model's config.json. Every setting that changes the model's function is either supported or refused. */
import { z } from 'zod';
import { TritiumError } from '../../../errors.js';
import { conform, flag, oneOf, positiveFloat, wholeNumber } from '../../../formats/schema.js';
import { parseJson } from '../../../formats/strict-json.js';
import { FAMILY_NAMES, familyNamed, hasQkvBiases, type FamilyName } from '../../../models/families.js';
import { anObject } from '../../../models/load-settings.js';
import type { Dimensions } from '../rules/records.js';
import { attentionKeys, parseAttentionLayers, type AttentionLayers } from './attention-layers.js';
import { parseRope, ropeKeys, type Rope } from './rope.js';

export { anObject, MODEL_CONFIG_FILE } from '../../../models/load-settings.js';

const DEFAULT_CONTEXT = 4096;

export interface ModelConfig {
  /** The file as it was written. */
  readonly text: string;
  readonly family: FamilyName;
  /** As far as the config gives it. `dimensionsOf` completes it from the tensors. */
  readonly shape: Omit<Dimensions, 'vocab'>;
  readonly context: number;
  readonly vocab: number | undefined;
  readonly rmsEpsilon: number;
  readonly rope: Rope;
  readonly attention: AttentionLayers;
}

const size = wholeNumber(1, 16_000_000);
const offByDefault = flag.default(false);

function onlyIf(harmless: readonly z.core.util.Literal[], feature: string): z.ZodType {
  return z
    .literal(harmless, { error: `asks for ${feature}, which is not supported; choose a model without it` })
    .optional();
}

const familySchema = z.object(
  {
    model_type: z
      .enum(FAMILY_NAMES, {
        error: ({ input }) =>
          `is ${JSON.stringify(input)}, which is not supported; choose a model of one of these families: ${FAMILY_NAMES.join(', ')}`,
      })
      .optional(),
    architectures: z.array(z.string()).catch([]),
  },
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
  ...attentionKeys,
  is_causal: onlyIf([true, null], 'attention to later tokens'),
  mlp_bias: onlyIf([false, null], 'biases in the MLP'),
  rope_interleaved: onlyIf([false, null], 'interleaved RoPE'),
  quantization_config: onlyIf([null], 'weights that are already quantised'),
});

function parseFamily(document: unknown, file: string): FamilyName {
  const { model_type: type, architectures } = conform(familySchema, document, file);
  const named = architectures[0]?.toLowerCase().replace(/forcausallm$/, '');
  const family = type ?? FAMILY_NAMES.find((candidate) => candidate === named);
  if (family !== undefined) return family;
  throw new TritiumError(
    'input',
    `${file}: model_type is missing; set it to one of ${FAMILY_NAMES.join(', ')}`,
  );
}

export function parseModelConfig(text: string, file: string): ModelConfig {
  const refusal = (message: string) => new TritiumError('input', `${file}: ${message}`);
  const document = parseJson(text, file, Number);
  const family = parseFamily(document, file);
  const traits = familyNamed(family);
  // The RoPE base has several spellings that must agree, so its default applies only after they are compared.
  const { rope_theta: defaultTheta, ...defaults } = traits.defaults;
  const config = conform(configSchema, { ...defaults, ...(document as object) }, file);

  const heads = config.num_attention_heads;
  const kvHeads = config.num_key_value_heads ?? heads;
  if (heads % kvHeads !== 0) throw refusal(`num_key_value_heads must divide num_attention_heads (${heads})`);
  const headDim = config.head_dim ?? config.hidden_size / heads;
  if (headDim % 2 !== 0) {
    throw refusal(`head_dim (by default hidden_size / num_attention_heads) must be even, not ${headDim}`);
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
      qkv_bias: hasQkvBiases(traits, config.attention_bias),
      qk_norm: traits.qkNorm || config.use_qk_norm || config.qk_norm,
    },
    context: config.max_position_embeddings,
    vocab: config.vocab_size,
    rmsEpsilon: Math.fround(config.rms_norm_eps),
    rope: parseRope(config, file, defaultTheta),
    attention: parseAttentionLayers(traits, config, file),
  };
}
