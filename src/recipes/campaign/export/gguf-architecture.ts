/** The GGUF keys that describe a model's shape, and the models whose function no keys can describe. */
import { familyNamed } from '../../../models/families.js';
import type { GgufValue } from '../formats/gguf.js';
import type { Model } from '../model/model.js';
import type { Widths } from '../rules/records.js';
import { cannotExport, requireStockFamily } from './weights.js';

/**
 * llama.cpp has no sliding window for these families. Up to the window's length that makes no difference, so the file
 * declares no longer a context.
 */
export function contextLimit({ config }: Pick<Model, 'config'>): number | undefined {
  const limit = Math.min(...(config.attention.slidingWindows ?? []).filter((window) => window > 0));
  return limit < config.context ? limit : undefined;
}

export function windowDifferences(model: Pick<Model, 'config'>): string[] {
  const limit = contextLimit(model);
  if (limit === undefined) return [];
  return [
    `llama.cpp does not apply the model's sliding window, so the file declares a context of ${limit} tokens; do not raise it`,
  ];
}

export function architectureMetadata(model: Model, widths: Widths): Record<string, GgufValue> {
  const { config, dimensions } = model;
  const { architecture } = familyNamed(config.family).gguf;
  const values = {
    block_count: dimensions.layers,
    context_length: contextLimit(model) ?? config.context,
    embedding_length: widths.hidden,
    feed_forward_length: widths.intermediate,
    vocab_size: dimensions.vocab,
    'attention.head_count': widths.heads,
    'attention.head_count_kv': dimensions.kv_heads,
    'attention.key_length': dimensions.head_dim,
    'attention.value_length': dimensions.head_dim,
    // Padding lowers the mean square that this is added to.
    'attention.layer_norm_rms_epsilon': { f32: config.rmsEpsilon * (dimensions.hidden / widths.hidden) },
    'rope.dimension_count': dimensions.head_dim,
    'rope.freq_base': { f32: config.rope.theta },
  };
  return Object.fromEntries(Object.entries(values).map(([key, value]) => [`${architecture}.${key}`, value]));
}

export function requireRunnable(model: Model): void {
  const { family, rope, attention } = model.config;
  const { gguf } = familyNamed(family);
  const { heads, head_dim: headDim, hidden, layers } = model.dimensions;
  requireStockFamily(model);
  const lacking = (feature: string) =>
    cannotExport(
      model,
      `has ${feature}, which llama.cpp's ${gguf.architecture} lacks; export with --format hf`,
    );
  if (rope.llama3 && !gguf.scalesRope) throw lacking("Llama 3's RoPE scaling");
  if (!gguf.ownHeadDim && heads * headDim !== hidden) throw lacking('a head_dim of its own');
  const stockUsesRope = (layer: number) => !gguf.noRopeInterval || (layer + 1) % gguf.noRopeInterval !== 0;
  for (let layer = 0; layer < layers; layer++) {
    if ((attention.usesRope?.[layer] ?? true) !== stockUsesRope(layer))
      throw lacking('no_rope_layers of its own');
  }
}
