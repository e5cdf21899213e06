// The model behind upstream's end-to-end values, and a writer for small safetensors files.
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

export const GOLDEN_CONFIG =
  '{"model_type":"llama","hidden_act":"silu","hidden_size":4,"intermediate_size":6,"num_hidden_layers":1,"num_attention_heads":2,"num_key_value_heads":1,"max_position_embeddings":8,"vocab_size":8,"rms_norm_eps":1e-05,"rope_theta":10000.0,"tie_word_embeddings":true}';

const LAYER = 'model.layers.0';
const MATRICES = [
  ['model.embed_tokens.weight', 8, 4],
  [`${LAYER}.self_attn.q_proj.weight`, 4, 4],
  [`${LAYER}.self_attn.k_proj.weight`, 2, 4],
  [`${LAYER}.self_attn.v_proj.weight`, 2, 4],
  [`${LAYER}.self_attn.o_proj.weight`, 4, 4],
  [`${LAYER}.mlp.gate_proj.weight`, 6, 4],
  [`${LAYER}.mlp.up_proj.weight`, 6, 4],
  [`${LAYER}.mlp.down_proj.weight`, 4, 6],
];
const NORMS = [
  `${LAYER}.input_layernorm.weight`,
  `${LAYER}.post_attention_layernorm.weight`,
  'model.norm.weight',
];

export function goldenTensors() {
  const matrices = MATRICES.map(([name, rows, cols], p) => {
    const values = Array.from({ length: rows * cols }, (_, i) => (((7 * i + 5 * p) % 23) - 11) / 16);
    return [name, { shape: [rows, cols], values }];
  });
  return Object.fromEntries([
    ...matrices,
    ...NORMS.map((name) => [name, { shape: [4], values: [1, 1, 1, 1] }]),
  ]);
}

/** Values are stored as f32, or as the upper halves of that for BF16. Any other `dtype` is only a label. */
export function safetensorsBytes(tensors) {
  const header = {};
  const data = [];
  let end = 0;
  for (const [name, { shape, values, dtype = 'F32' }] of Object.entries(tensors)) {
    const whole = Buffer.from(Float32Array.from(values).buffer);
    const bytes = dtype === 'BF16' ? whole.filter((_, index) => index % 4 >= 2) : whole;
    header[name] = { dtype, shape, data_offsets: [end, (end += bytes.length)] };
    data.push(bytes);
  }
  const json = Buffer.from(JSON.stringify(header));
  return Buffer.concat([Buffer.from(BigUint64Array.of(BigInt(json.length)).buffer), json, ...data]);
}

/** `config` holds keys to change; an undefined one is removed. */
export function writeModel(folder, { config, tensors = goldenTensors() } = {}) {
  mkdirSync(folder, { recursive: true });
  const text = config ? JSON.stringify({ ...JSON.parse(GOLDEN_CONFIG), ...config }) : GOLDEN_CONFIG;
  writeFileSync(join(folder, 'config.json'), text);
  writeFileSync(join(folder, 'model.safetensors'), safetensorsBytes(tensors));
  return folder;
}
