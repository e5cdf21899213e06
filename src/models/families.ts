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

/** How AutoTokenizer treats a family's tokenizer files. */
interface TokenizerTraits {
  /** The class that it uses, whichever the files name. */
  readonly forcedClass?: string;
  /** The class for files that name none. */
  readonly defaultClass?: string;
  /** Whether `fix_mistral_regex` applies. */
  readonly takesRegexFix?: boolean;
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
  readonly tokenizer: TokenizerTraits;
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
  tokenizer: {},
  gguf: { architecture: 'llama', pairsNeighbours: true, scalesRope: true, ownHeadDim: true },
};

const MISTRAL: Family = {
  ...LLAMA,
  className: 'MistralForCausalLM',
  defaults: { num_key_value_heads: 8, max_position_embeddings: 131_072, sliding_window: 4096 },
  biases: 'never',
  slidingLayers: 'all',
  tokenizer: { forcedClass: 'TokenizersBackend', takesRegexFix: true },
};

const QWEN2: Family = {
  ...LLAMA,
  className: 'Qwen2ForCausalLM',
  defaults: { sliding_window: 4096, max_window_layers: 28 },
  biases: 'always',
  slidingLayers: 'from max_window_layers',
  slidingIsOptIn: true,
  tokenizer: { forcedClass: 'Qwen2Tokenizer' },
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
    tokenizer: { defaultClass: 'Qwen2Tokenizer' },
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

/** Returns the family of a config's `model_type`, if it is one of these. */
export function findFamily(modelType: unknown): Family | undefined {
  const name = FAMILY_NAMES.find((each) => each === modelType);
  return name && FAMILIES[name];
}

export function hasQkvBiases({ biases }: Family, attentionBias: boolean): boolean {
  return biases === 'always' || (biases === 'with attention_bias' && attentionBias);
}
