/** How llama.cpp names a model's tensors, and orders the rows of some. */
import { familyNamed, type FamilyName } from '../../../../models/families.js';
import type { TensorType } from '../../rules/blocks/types.js';

export const F32: TensorType = { name: 'F32', id: 0, fileType: 0, weights: 1, bytes: 4 };
export const F16: TensorType = { name: 'F16', id: 1, fileType: 1, weights: 1, bytes: 2 };
export const BF16: TensorType = { name: 'BF16', id: 30, fileType: 32, weights: 1, bytes: 2 };

export const ROPE_FACTORS = 'rope_freqs.weight';
/** The source's config.json. It gives the widths before any padding, and the settings that a GGUF has no key for. */
export const SOURCE_CONFIG_KEY = 'tritium.source.config_json';

const RENAMINGS = Object.entries({
  'model.embed_tokens': 'token_embd',
  'model.norm': 'output_norm',
  'model.layers': 'blk',
  lm_head: 'output',
  input_layernorm: 'attn_norm',
  post_attention_layernorm: 'ffn_norm',
  'self_attn.o_proj': 'attn_output',
  'self_attn.': 'attn_',
  'mlp.': 'ffn_',
  _proj: '',
});

export function stockName(name: string): string {
  return RENAMINGS.reduce((renamed, [from, to]) => renamed.replace(from, to), name);
}

/** Whether llama.cpp stores this tensor's rows in the order of `pairedRow`. */
export function isPaired(family: FamilyName, name: string): boolean {
  return familyNamed(family).gguf.pairsNeighbours && /\.[qk]_proj\./.test(name);
}

/** Returns where a row goes: transformers' RoPE pairs row i of a head with i + half, and llama.cpp's pairs neighbours. */
export function pairedRow(row: number, headDim: number): number {
  const inHead = row % headDim;
  return row - inHead + 2 * (inHead % (headDim / 2)) + Number(inHead >= headDim / 2);
}
