/** How attention differs by layer: which layers have a sliding window, and which have no RoPE. */
import { z } from 'zod';
import { TritiumError } from '../../../errors.js';
import { flag, oneOf, wholeNumber } from '../../../formats/schema.js';
import type { Family } from '../../../models/families.js';

const MAX_WINDOW = 16_000_000;

export const attentionKeys = {
  sliding_window: wholeNumber(0).nullish(),
  use_sliding_window: flag.optional(),
  layer_types: z.array(oneOf(['full_attention', 'sliding_attention'])).nullish(),
  max_window_layers: wholeNumber(0).nullish(),
  no_rope_layers: z.array(z.literal([0, 1, false, true], { error: 'must be 0 or 1' })).nullish(),
  no_rope_layer_interval: wholeNumber(1).nullish(),
};
type AttentionKeys = z.infer<z.ZodObject<typeof attentionKeys>> & { readonly num_hidden_layers: number };

/** Each list has an item for each layer, and is absent if all layers are as Llama's. */
export interface AttentionLayers {
  /** How many positions a query sees, its own included, or 0 for all of them. */
  readonly slidingWindows?: readonly number[];
  readonly usesRope?: readonly boolean[];
}

function ropeByLayer(family: Family, config: AttentionKeys, file: string): boolean[] {
  const { num_hidden_layers: length, no_rope_layers: listed, no_rope_layer_interval: interval } = config;
  if (!family.hasLayersWithoutRope) return Array.from({ length }, () => true);
  // Despite the key's name, 1 marks a layer that has RoPE.
  if (listed && listed.length >= length) return listed.slice(0, length).map(Boolean);
  if (!listed && interval) return Array.from({ length }, (_, layer) => (layer + 1) % interval !== 0);
  throw new TritiumError(
    'input',
    `${file}: no_rope_layers must have a 0 or 1 for each of the ${length} layers`,
  );
}

function windowByLayer(family: Family, config: AttentionKeys, usesRope: boolean[], file: string): number[] {
  const refusal = (problem: string) => new TritiumError('input', `${file}: ${problem}`);
  const { layer_types: types, use_sliding_window: isAsked } = config;
  const listed = types?.map((type) => type === 'sliding_attention');
  const window = family.slidingIsOptIn && !isAsked ? null : (config.sliding_window ?? null);
  if (family.slidingLayers === 'none') {
    // transformers would ignore the window in a forward pass, but apply it to the cache when generating.
    const key = listed?.includes(true)
      ? 'layer_types'
      : window !== null && isAsked !== false && 'sliding_window';
    if (!key) return usesRope.map(() => 0);
    throw refusal(
      `${key} asks for a sliding window, which ${family.className} lacks; remove it, or set model_type to "mistral"`,
    );
  }

  const slidesByDefault = (hasRope: boolean, layer: number) => {
    if (family.slidingLayers === 'without RoPE') return !hasRope;
    return family.slidingLayers === 'all' || layer >= (config.max_window_layers ?? 0);
  };
  const slides =
    listed ?? usesRope.map((hasRope, layer) => window !== null && slidesByDefault(hasRope, layer));
  if (!slides.includes(true)) return usesRope.map(() => 0);
  if (slides.length !== usesRope.length)
    throw refusal(`layer_types must list each of the ${usesRope.length} layers`);
  if (window === null) {
    const keys = family.slidingIsOptIn ? 'sliding_window and use_sliding_window' : 'sliding_window';
    throw refusal(`layer_types has sliding_attention, but no window is in use; set ${keys}`);
  }
  if (window === 0) throw refusal('sliding_window must be at least 1, or null for full attention');
  // No context is longer, so a wider window hides nothing more.
  return slides.map((isSliding) => (isSliding ? Math.min(window, MAX_WINDOW) : 0));
}

export function parseAttentionLayers(family: Family, config: AttentionKeys, file: string): AttentionLayers {
  const usesRope = ropeByLayer(family, config, file);
  const slidingWindows = windowByLayer(family, config, usesRope, file);
  return {
    ...(slidingWindows.some((window) => window > 0) && { slidingWindows }),
    ...(usesRope.includes(false) && { usesRope }),
  };
}
