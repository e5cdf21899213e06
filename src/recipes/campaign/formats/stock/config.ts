/** Builds a model's config from the keys and tensors of a GGUF file for llama.cpp. */
import { isDeepStrictEqual } from 'node:util';
import { TritiumError } from '../../../../errors.js';
import { readFloats } from '../../../../formats/float-arrays.js';
import { FAMILY_NAMES, familyNamed, type FamilyName } from '../../../../models/families.js';
import { parseModelConfig, type ModelConfig } from '../../model/config.js';
import { dimensionsOf, type Model } from '../../model/model.js';
import { ropeFactors, type Rope } from '../../model/rope.js';
import { widthsOf } from '../../rules/blocks/padding.js';
import { EMBEDDING, HEAD } from '../../rules/tensors.js';
import type { GgufHeader } from '../gguf.js';
import { F32, ROPE_FACTORS, SOURCE_CONFIG_KEY, stockName } from './names.js';

export interface StockFile extends GgufHeader {
  readonly path: string;
}

export type Description = Pick<Model, 'config' | 'dimensions'>;

const DEFAULT_THETA = 10_000;
/** What every Llama 3 model has beside its factor. */
const LLAMA3_BANDS = { low_freq_factor: 1, high_freq_factor: 4, original_max_position_embeddings: 8192 };
const FACTOR_TOLERANCE = 1e-5;

export function unsupported(
  { path }: StockFile,
  problem: string,
  remedy = 'run it with llama.cpp',
): TritiumError {
  return new TritiumError('input', `${path} ${problem}; ${remedy}`);
}

export function damaged(file: StockFile, problem: string): TritiumError {
  return unsupported(file, problem, 'download or write it again');
}

function familyOf(file: StockFile): FamilyName {
  const architecture = file.metadata.get('general.architecture');
  const architectures = FAMILY_NAMES.map((name) => familyNamed(name).gguf.architecture);
  const family = FAMILY_NAMES[architectures.findIndex((each) => each === architecture)];
  if (family) return family;
  if (typeof architecture !== 'string') throw damaged(file, 'has no general.architecture');
  throw unsupported(
    file,
    `has the architecture ${JSON.stringify(architecture)}, which is not supported`,
    `use one of ${[...new Set(architectures)].join(', ')}`,
  );
}

/** Returns the config.json that the keys stand for, without any RoPE scaling. */
function settingsOf(file: StockFile, family: FamilyName): Record<string, unknown> {
  const { architecture } = familyNamed(family).gguf;
  const given = (key: string) => file.metadata.get(`${architecture}.${key}`);
  function number(key: string, byDefault?: number): number {
    const value = given(key) ?? byDefault;
    if (typeof value === 'number' || typeof value === 'bigint') return Number(value);
    throw damaged(file, `has no single number for ${architecture}.${key}`);
  }
  const [hidden, heads] = [number('embedding_length'), number('attention.head_count')];
  const headDim = number('attention.key_length', hidden / heads);
  const harmless = {
    'attention.value_length': [headDim],
    'attention.causal': [true],
    'attention.scale': [0],
    'rope.dimension_count': [headDim],
    'rope.scale_linear': [0, 1],
    'rope.scaling.type': ['none', 'linear'],
    'rope.scaling.factor': given('rope.scaling.type') === 'none' ? [given('rope.scaling.factor')] : [0, 1],
    'rope.scaling.attn_factor': [1],
    expert_count: [0],
  };
  for (const [key, values] of Object.entries<unknown[]>(harmless)) {
    if (given(key) !== undefined && !values.includes(given(key)))
      throw unsupported(file, `sets ${architecture}.${key}, which is not supported`);
  }
  return {
    model_type: family,
    hidden_size: hidden,
    intermediate_size: number('feed_forward_length'),
    num_hidden_layers: number('block_count'),
    num_attention_heads: heads,
    num_key_value_heads: number('attention.head_count_kv', heads),
    head_dim: headDim,
    max_position_embeddings: number('context_length'),
    rms_norm_eps: number('attention.layer_norm_rms_epsilon'),
    rope_theta: number('rope.freq_base', DEFAULT_THETA),
    vocab_size: file.tensors.get(stockName(EMBEDDING))?.dimensions[1],
    tie_word_embeddings: !file.tensors.has(stockName(HEAD)),
  };
}

/** A GGUF keeps only the factors that Llama 3's scaling gives. Returns the settings that give those. */
function ropeScaling(
  file: StockFile,
  { rope, shape, family }: ModelConfig,
  source?: Rope,
): object | undefined {
  const tensor = file.tensors.get(ROPE_FACTORS);
  if (!tensor) return undefined;
  const count = shape.head_dim / 2;
  if (
    tensor.type === F32.id &&
    tensor.dimensions.join() === String(count) &&
    familyNamed(family).gguf.scalesRope
  ) {
    const stored = readFloats({ path: file.path, offset: tensor.offset, encoding: 'f32', count });
    for (const llama3 of [source?.llama3 ?? null, { ...LLAMA3_BANDS, factor: stored.at(-1) ?? NaN }]) {
      const isClose = (factor: number, pair: number) =>
        Math.abs(factor / (stored[pair] ?? NaN) - 1) < FACTOR_TOLERANCE;
      if (llama3 && ropeFactors({ ...rope, llama3 }, shape.head_dim).every(isClose))
        return { rope_type: 'llama3', ...llama3 };
    }
  }
  throw unsupported(file, `has a ${ROPE_FACTORS} that is not Llama 3's scaling, which is not supported`);
}

/** Returns the source model's description, unless the file no longer is that model with some padding. */
function matchingSource(config: ModelConfig | undefined, stored: Description): Description | undefined {
  if (!config) return undefined;
  const dimensions = dimensionsOf(config, stored.dimensions.vocab, []);
  const { hidden, intermediate, heads } = stored.dimensions;
  const fits =
    isDeepStrictEqual({ ...dimensions, ...widthsOf(stored.dimensions) }, stored.dimensions) &&
    isDeepStrictEqual(config.rope, stored.config.rope) &&
    dimensions.hidden <= hidden &&
    dimensions.intermediate <= intermediate &&
    dimensions.heads <= heads;
  return fits ? { config, dimensions } : undefined;
}

/** Returns the model as llama.cpp runs it, and its `source` if tritium wrote the file. */
export function describeStockModel(file: StockFile): Description & { readonly source?: Description } {
  const parse = (text: string) => parseModelConfig(text, `${file.path} (model config)`);
  const sourceText = file.metadata.get(SOURCE_CONFIG_KEY);
  const sourceConfig = typeof sourceText === 'string' ? parse(sourceText) : undefined;
  const settings = settingsOf(file, familyOf(file));
  const scaling = ropeScaling(file, parse(JSON.stringify(settings)), sourceConfig?.rope);
  const config = parse(JSON.stringify({ ...settings, rope_scaling: scaling }));
  if (config.vocab === undefined) throw damaged(file, `has no matrix ${stockName(EMBEDDING)}`);
  const stored = { config, dimensions: dimensionsOf(config, config.vocab, []) };
  return { ...stored, source: matchingSource(sourceConfig, stored) };
}
