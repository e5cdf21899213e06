// A model whose next token depends only on the last one, so that every program writes the same whatever it rounds.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';

const WIDTH = 32;

export function lookupShape(rows) {
  return {
    ...{ vocab_size: rows, hidden_size: WIDTH, intermediate_size: WIDTH, num_hidden_layers: 1 },
    ...{ num_attention_heads: 1, num_key_value_heads: 1, head_dim: WIDTH, max_position_embeddings: 512 },
    ...{ rms_norm_eps: 1e-5, tie_word_embeddings: false },
  };
}

/** `follows` lists pairs of a token and its successor. After any other token comes `otherwise`. */
export function writeLookupWeights(folder, modelType, { rows, follows, otherwise }) {
  // Rounding to planes needs every row to have some weight.
  const faint = (...shape) => ({ shape, values: new Float32Array(shape[0] * (shape[1] ?? 1)).fill(1e-2) });
  const ones = () => ({ shape: [WIDTH], values: new Float32Array(WIDTH).fill(1) });
  const [embedding, head] = [faint(rows, WIDTH), faint(rows, WIDTH)];
  for (let token = 0; token < rows; token++)
    embedding.values[token * WIDTH + follows.findIndex(([from]) => from === token) + 1] = 1;
  [otherwise, ...follows.map(([, to]) => to)].forEach((to, column) => (head.values[to * WIDTH + column] = 1));

  const inLayer = (names, make) => names.map((name) => [`model.layers.0.${name}`, make()]);
  const attention = (sides, suffix) => [...sides].map((side) => `self_attn.${side}_${suffix}`);
  const mlp = ['gate', 'up', 'down'].map((side) => `mlp.${side}_proj.weight`);
  const tensors = [
    ['model.embed_tokens.weight', embedding],
    ['lm_head.weight', head],
    ['model.norm.weight', ones()],
    ...inLayer(['input_layernorm.weight', 'post_attention_layernorm.weight'], ones),
    ...inLayer([...attention('qkvo', 'proj.weight'), ...mlp], () => faint(WIDTH, WIDTH)),
    ...inLayer(attention(modelType === 'qwen2' ? 'qkv' : '', 'proj.bias'), () => faint(WIDTH)),
    ...inLayer(attention(modelType === 'qwen3' ? 'qk' : '', 'norm.weight'), ones),
  ];
  let end = 0;
  const table = tensors.map(([name, { shape, values }]) => [
    name,
    { dtype: 'F32', shape, data_offsets: [end, (end += values.byteLength)] },
  ]);
  const header = Buffer.from(JSON.stringify(Object.fromEntries(table)).padEnd(4096));
  const length = Buffer.from(BigUint64Array.of(BigInt(header.length)).buffer);
  const data = tensors.map(([, { values }]) => Buffer.from(values.buffer));
  writeFileSync(join(folder, 'model.safetensors'), Buffer.concat([length, header, ...data]));
}
