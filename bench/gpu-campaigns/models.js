/** Model folders of generated weights, which take as long to train as real ones. */
import { appendFileSync, copyFileSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { bytesOf, matricesOf, uniform } from '../../test/engine/support/models.js';

export const EXAMPLE = fileURLToPath(new URL('../../examples/tiny-campaign', import.meta.url));
const BF16_ONE = 0x3f80;

export const GEOMETRIES = {
  tiny: { layers: 2, hidden: 32, intermediate: 64, vocab: 1024, heads: 2, kvHeads: 1, headDim: 16 },
  '135M': { layers: 30, hidden: 576, intermediate: 1536, vocab: 49152, heads: 9, kvHeads: 3, headDim: 64 },
  '1.7B': { layers: 24, hidden: 2048, intermediate: 8192, vocab: 49152, heads: 32, kvHeads: 32, headDim: 64 },
};

function transformersConfig(geometry) {
  return {
    model_type: 'llama',
    num_hidden_layers: geometry.layers,
    hidden_size: geometry.hidden,
    intermediate_size: geometry.intermediate,
    vocab_size: geometry.vocab,
    num_attention_heads: geometry.heads,
    num_key_value_heads: geometry.kvHeads,
    max_position_embeddings: 2048,
    rms_norm_eps: 1e-5,
    rope_theta: 10000,
    tie_word_embeddings: true,
  };
}

function normNames({ layers }) {
  const perLayer = Array.from({ length: layers }, (_, layer) =>
    ['input_layernorm', 'post_attention_layernorm'].map((name) => `model.layers.${layer}.${name}.weight`),
  );
  return [...perLayer.flat(), 'model.norm.weight'];
}

/** Writes a bf16 model. Each matrix is a different slice of one buffer of noise. */
export function writeModelFolder(folder, geometry) {
  const noise = uniform('bench', geometry.vocab * geometry.hidden).map((value) => value / 32);
  const pool = new Uint16Array(new Uint32Array(noise.buffer).map((bits) => bits >>> 16));
  const ones = new Uint16Array(geometry.hidden).fill(BF16_ONE);
  const tensors = [
    ...normNames(geometry).map((name) => ({ name, shape: [geometry.hidden], values: ones })),
    ...matricesOf({ ...geometry, tiedHead: true }).map(({ name, rows, cols }, index) => {
      const start = (index * 100_003) % (pool.length - rows * cols + 1);
      return { name, shape: [rows, cols], values: pool.subarray(start, start + rows * cols) };
    }),
  ];
  let end = 0;
  const entries = tensors.map(({ name, shape, values }) => [
    name,
    { dtype: 'BF16', shape, data_offsets: [end, (end += values.byteLength)] },
  ]);
  const header = Buffer.from(JSON.stringify(Object.fromEntries(entries)));

  mkdirSync(folder);
  const weights = join(folder, 'model.safetensors');
  writeFileSync(weights, Buffer.concat([bytesOf(BigUint64Array.of(BigInt(header.length))), header]));
  for (const { values } of tensors) appendFileSync(weights, bytesOf(values));
  writeFileSync(join(folder, 'config.json'), JSON.stringify(transformersConfig(geometry)));
  copyFileSync(join(EXAMPLE, 'teacher/tokenizer.json'), join(folder, 'tokenizer.json'));
  return folder;
}
