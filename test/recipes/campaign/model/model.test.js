import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import fc from 'fast-check';
import { modelDigest } from '../../../../dist/recipes/campaign/model/digest.js';
import { readModelFolder } from '../../../../dist/recipes/campaign/model/folder.js';
import { planGrowth } from '../../../../dist/recipes/campaign/model/growth.js';
import { refuses, scratchFolder } from '../../../formats/helpers.js';
import { SOURCE_DIGEST } from '../golden-artifact.js';
import { goldenTensors, safetensorsBytes, writeModel } from '../golden-model.js';

const ATTENTION = 'model.layers.0.self_attn';
const LLAMA3 = {
  rope_type: 'llama3',
  factor: 8,
  low_freq_factor: 1,
  high_freq_factor: 4,
  original_max_position_embeddings: 4,
};
const vector = (length, value = 0.5) => ({ shape: [length], values: new Array(length).fill(value) });
const biases = (value) => ({
  [`${ATTENTION}.q_proj.bias`]: vector(4, value),
  [`${ATTENTION}.k_proj.bias`]: vector(2),
  [`${ATTENTION}.v_proj.bias`]: vector(2),
});

function digestWith(t, config, changed = {}) {
  const tensors = Object.fromEntries(
    Object.entries({ ...goldenTensors(), ...changed }).filter(([, tensor]) => tensor),
  );
  return modelDigest(readModelFolder(writeModel(scratchFolder(t), { config, tensors })));
}

test('the digest does not depend on storage type or sharding', (t) => {
  const folder = writeModel(scratchFolder(t));
  rmSync(join(folder, 'model.safetensors'));
  Object.entries(goldenTensors()).forEach(([name, tensor], index) => {
    writeFileSync(
      join(folder, `${index}.safetensors`),
      safetensorsBytes({ [name]: { ...tensor, dtype: 'BF16' } }),
    );
  });

  t.is(modelDigest(readModelFolder(folder)), SOURCE_DIGEST);
});

test('the digest is the same however a config spells the same function', (t) => {
  for (const config of [
    { hidden_act: undefined, vocab_size: undefined, rope_theta: undefined },
    { model_type: undefined, architectures: ['LlamaForCausalLM'] },
    { rope_theta: undefined, rope_parameters: { rope_type: 'default', rope_theta: 10000 } },
    { rope_scaling: null, head_dim: null, mlp_bias: false, sliding_window: 4, use_sliding_window: false },
  ]) {
    t.is(digestWith(t, config), SOURCE_DIGEST);
  }
  t.is(digestWith(t, {}, { 'model.layers.0.self_attn.rotary_emb.inv_freq': vector(1) }), SOURCE_DIGEST);
  t.is(digestWith(t, {}, { 'lm_head.weight': goldenTensors()['model.embed_tokens.weight'] }), SOURCE_DIGEST);
  t.is(digestWith(t, { rope_scaling: LLAMA3 }), digestWith(t, { rope_parameters: LLAMA3 }));
});

test('the digest changes with each thing that changes the function', (t) => {
  const embedding = goldenTensors()['model.embed_tokens.weight'];
  const digests = [
    SOURCE_DIGEST,
    digestWith(t, { rope_theta: undefined, rope_parameters: { rope_theta: 500 } }),
    digestWith(t, { rope_scaling: LLAMA3 }),
    digestWith(t, { rope_scaling: { ...LLAMA3, factor: 4 } }),
    digestWith(t, { rms_norm_eps: 1e-6 }),
    digestWith(t, { tie_word_embeddings: false }, { 'lm_head.weight': embedding }),
    digestWith(t, {}, { 'model.norm.weight': vector(4, 1 + 2 ** -23) }),
    digestWith(
      t,
      {},
      { 'model.embed_tokens.weight': { ...embedding, values: embedding.values.with(31, 9) } },
    ),
    digestWith(t, {}, biases(0.125)),
    digestWith(t, {}, biases(0.25)),
  ];
  t.is(new Set(digests).size, digests.length);
});

for (const [config, message] of [
  [{ model_type: 'gpt2' }, /config\.json: model_type must be "llama" or "qwen2" or "qwen3"/],
  [{ model_type: undefined }, /model_type is missing/],
  [{ rms_norm_eps: undefined }, /rms_norm_eps is missing/],
  [{ hidden_size: '4' }, /hidden_size must be a whole number/],
  [{ hidden_act: 'gelu' }, /hidden_act must be "silu"/],
  [{ num_key_value_heads: 3 }, /num_key_value_heads must divide/],
  [{ head_dim: 3 }, /head_dim .*must be even/],
  [{ vocab_size: 9 }, /vocab_size must be 8/],
  [{ intermediate_size: 7 }, /gate_proj\.weight has shape \[6, 4\], but config\.json implies \[7, 4\]/],
  [{ tie_word_embeddings: undefined }, /no lm_head\.weight; set tie_word_embeddings/],
  [{ model_type: 'qwen2' }, /no model\.layers\.0\.self_attn\.q_proj\.bias/],
  [{ model_type: 'qwen3' }, /no model\.layers\.0\.self_attn\.q_norm\.weight/],
  [{ rope_scaling: { type: 'linear', factor: 2 } }, /rope_scaling\.type must be "default" or "llama3"/],
  [{ rope_parameters: { rope_type: 'yarn' } }, /rope_parameters\.rope_type must be/],
  [{ rope_scaling: { factor: 2 } }, /rope_scaling has factor but no rope_type/],
  [{ rope_scaling: { ...LLAMA3, factor: undefined } }, /rope_scaling\.factor is missing/],
  [{ rope_parameters: { rope_theta: 500 } }, /contradict one another/],
  [{ partial_rotary_factor: 0.5 }, /partial_rotary_factor must be 1/],
  [{ sliding_window: 4 }, /sliding_window asks for/],
  [{ model_type: 'qwen2', sliding_window: 4, use_sliding_window: true }, /use_sliding_window asks for/],
  [{ model_type: 'qwen2', use_sliding_window: true }, /use_sliding_window asks for/],
  [{ is_causal: false }, /is_causal asks for/],
  [{ layer_types: ['sliding_attention'] }, /layer_types\.0 asks for/],
  [{ mlp_bias: true }, /mlp_bias asks for/],
  [{ quantization_config: { bits: 4 } }, /quantization_config asks for/],
]) {
  const shown = JSON.stringify(config, (_, value) => value ?? 'absent');
  test(`a model with ${shown} is refused by name`, (t) => refuses(t, () => digestWith(t, config), message));
}

for (const [what, tensors, message] of [
  ['an output bias', { [`${ATTENTION}.o_proj.bias`]: vector(4) }, /o_proj\.bias is not supported/],
  ['only one of its biases', { [`${ATTENTION}.q_proj.bias`]: vector(4) }, /no .*k_proj\.bias/],
  [
    'a tied head of its own',
    { 'lm_head.weight': { ...vector(32), shape: [8, 4] } },
    /lm_head\.weight differs from the embedding/,
  ],
  ['no embedding', { 'model.embed_tokens.weight': undefined }, /no model\.embed_tokens\.weight/],
  ['integer weights', { 'model.norm.weight': { ...vector(4), dtype: 'I32' } }, /stored as I32/],
  ['too many bytes for a shape', { 'model.norm.weight': { ...vector(5), shape: [4] } }, /has 20 bytes/],
  [
    'a NaN',
    { 'model.norm.weight': vector(4, NaN) },
    /safetensors: model\.norm\.weight holds a value that is not/,
  ],
]) {
  test(`a model with ${what} is refused by name`, (t) =>
    refuses(t, () => digestWith(t, {}, tensors), message));
}

test("growth shares each unit's whole output, unequally, among its copies", (t) => {
  const growths = fc.tuple(
    fc.integer({ min: 1, max: 20 }),
    fc.integer({ min: 1, max: 200 }),
    fc.bigInt(0n, 2n ** 64n - 1n),
  );
  for (const [width, added, seed] of fc.sample(growths, { numRuns: 50, seed: 1 })) {
    const { source_indices: sources, split_numerators: numerators } = planGrowth(width, width + added, seed);
    for (let unit = 0; unit < width; unit++) {
      const shares = numerators.filter((_, index) => sources[index] === unit);
      t.is(
        shares.reduce((sum, share) => sum + share),
        2 ** 24,
      );
      t.is(new Set(shares.filter((share) => share > 0)).size, shares.length);
    }
  }
});

test('growth neither narrows nor copies a unit over 2048 times', async (t) => {
  await refuses(t, () => planGrowth(6, 5, 0n), /growth\.intermediate_size 5 is below the model's 6/);
  await refuses(t, () => planGrowth(1, 2049, 0n), /over 2048 times/);
  await refuses(t, () => planGrowth(4, 8192, 0n), /over 2048 times/);
});
