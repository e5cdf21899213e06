/** A model as its files describe it, whether a Hugging Face folder or an artifact. No weights are loaded. */
import type { ModelSource, TensorSource } from '../engine/engine.js';
import type { Dimensions } from '../rules/records.js';
import type { ModelConfig } from './config.js';
import { wideningOf, type GrowthReceipt } from './growth.js';
import { ropeFrequencies } from './rope.js';

export interface Model<Tensor extends TensorSource = TensorSource> {
  readonly config: ModelConfig;
  readonly dimensions: Dimensions;
  readonly tensors: Readonly<Record<string, Tensor>>;
}

export function tensorOf<Tensor extends TensorSource>({ tensors }: Model<Tensor>, name: string): Tensor {
  const tensor = tensors[name];
  if (!tensor) throw new RangeError(`the model has no tensor ${name}`);
  return tensor;
}

/** Biases and q/k norms count as present when either the config or a tensor's name says so. */
export function dimensionsOf(
  { shape }: ModelConfig,
  vocab: number,
  tensorNames: readonly string[],
): Dimensions {
  const anyNamed = (pattern: RegExp) => tensorNames.some((name) => pattern.test(name));
  return {
    ...shape,
    vocab,
    qkv_bias: shape.qkv_bias || anyNamed(/\.[qkv]_proj\.bias$/),
    qk_norm: shape.qk_norm || anyNamed(/\.[qk]_norm\.weight$/),
  };
}

export function modelSource({ config, dimensions, tensors }: Model, growth?: GrowthReceipt): ModelSource {
  const widening = growth && wideningOf(growth);
  return {
    architecture: {
      layers: dimensions.layers,
      hidden: dimensions.hidden,
      intermediate: dimensions.intermediate,
      vocab: dimensions.vocab,
      heads: dimensions.heads,
      kvHeads: dimensions.kv_heads,
      headDim: dimensions.head_dim,
      rmsEpsilon: config.rmsEpsilon,
      ropeFrequencies: ropeFrequencies(config.rope, dimensions.head_dim),
      tiedHead: dimensions.tied_head,
      qkvBias: dimensions.qkv_bias,
      qkNorm: dimensions.qk_norm,
      ...config.attention,
    },
    tensors,
    ...(widening && { widening }),
  };
}
