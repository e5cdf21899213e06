/** The model families that tritium runs, and how transformers and llama.cpp treat each. */

/** What llama.cpp's implementation of a family needs and can do. */
interface GgufTraits {
  readonly architecture: string;
  /** Whether its RoPE pairs neighbouring rows of a head, where transformers pairs row i with i + half. */
  readonly pairsNeighbours: boolean;
  /** Whether it reads `rope_freqs.weight`, which carries Llama 3's scaling. */
  readonly scalesRope: boolean;
  /** Whether heads x head_dim may differ from the hidden size. */
  readonly ownHeadDim: boolean;
  /** It leaves RoPE out of every layer whose number, counted from 1, is a multiple of this. No key changes that. */
  readonly noRopeInterval?: number;
}

export interface Family {
  readonly className: string;
  /** The values that transformers gives to keys that config.json lacks, where they differ from Llama's. */
  readonly defaults: Readonly<Record<string, number | boolean> & { rope_theta?: number }>;
  /** When q, k and v have biases. */
  readonly biases: 'always' | 'never' | 'with attention_bias';
  readonly qkNorm: boolean;
  /** Which layers have the sliding window, unless `layer_types` lists them. */
  readonly slidingLayers: 'none' | 'all' | 'from max_window_layers' | 'without RoPE';
  /** Whether the window applies only with `use_sliding_window`. */
  readonly slidingIsOptIn: boolean;
  /** Whether `no_rope_layers` and `no_rope_layer_interval` apply. */
  readonly hasLayersWithoutRope: boolean;
  readonly gguf: GgufTraits;
}

const LLAMA: Family = {
  className: 'LlamaForCausalLM',
  defaults: {},
  biases: 'with attention_bias',
  qkNorm: false,
  slidingLayers: 'none',
  slidingIsOptIn: false,
  hasLayersWithoutRope: false,
  gguf: { architecture: 'llama', pairsNeighbours: true, scalesRope: true, ownHeadDim: true },
};

const MISTRAL: Family = {
  ...LLAMA,
  className: 'MistralForCausalLM',
  defaults: { num_key_value_heads: 8, max_position_embeddings: 131_072, sliding_window: 4096 },
  biases: 'never',
  slidingLayers: 'all',
};

const QWEN2: Family = {
  ...LLAMA,
  className: 'Qwen2ForCausalLM',
  defaults: { sliding_window: 4096, max_window_layers: 28 },
  biases: 'always',
  slidingLayers: 'from max_window_layers',
  slidingIsOptIn: true,
  gguf: { architecture: 'qwen2', pairsNeighbours: false, scalesRope: false, ownHeadDim: false },
};

/** By `model_type`. */
const FAMILIES = {
  llama: LLAMA,
  mistral: MISTRAL,
  // transformers loads a Mistral whose config has `layer_types` as this, and saves it so.
  ministral: { ...MISTRAL, className: 'MinistralForCausalLM' },
  qwen2: QWEN2,
  qwen3: {
    ...QWEN2,
    className: 'Qwen3ForCausalLM',
    biases: 'with attention_bias',
    qkNorm: true,
    gguf: { ...QWEN2.gguf, architecture: 'qwen3', ownHeadDim: true },
  },
  smollm3: {
    ...LLAMA,
    className: 'SmolLM3ForCausalLM',
    defaults: {
      num_key_value_heads: 4,
      max_position_embeddings: 32_768,
      tie_word_embeddings: true,
      rope_theta: 2_000_000,
      no_rope_layer_interval: 4,
    },
    slidingLayers: 'without RoPE',
    slidingIsOptIn: true,
    hasLayersWithoutRope: true,
    gguf: { ...LLAMA.gguf, architecture: 'smollm3', scalesRope: false, noRopeInterval: 4 },
  },
} satisfies Record<string, Family>;

export type FamilyName = keyof typeof FAMILIES;
export const FAMILY_NAMES = Object.keys(FAMILIES) as [FamilyName, ...FamilyName[]];

export function familyNamed(name: FamilyName): Family {
  return FAMILIES[name];
}

export function hasQkvBiases({ biases }: Family, attentionBias: boolean): boolean {
  return biases === 'always' || (biases === 'with attention_bias' && attentionBias);
}
