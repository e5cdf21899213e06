import { renameSync, rmSync, writeFileSync } from 'node:fs';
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
    digestWith(t, { attention_bias: true }, biases(0.125)),
    digestWith(t, { attention_bias: true }, biases(0.25)),
    ...[null, 2, 3].map((window) => digestWith(t, { model_type: 'mistral', sliding_window: window })),
    ...[0, 1].map((hasRope) => digestWith(t, { model_type: 'smollm3', no_rope_layers: [hasRope] })),
  ];
  t.is(new Set(digests).size, digests.length);
});

test('a stored head that differs from the embedding is used, although the config ties them', (t) => {
  const head = { 'lm_head.weight': { ...vector(32), shape: [8, 4] } };
  t.is(digestWith(t, {}, head), digestWith(t, { tie_word_embeddings: false }, head));
});

test('a run that has started keeps the files and tensors that it started with', (t) => {
  const tensors = { ...goldenTensors(), ...biases(1) };
  const folder = writeModel(scratchFolder(t));
  const frozen = {
    'shard.safetensors': safetensorsBytes(tensors),
    'model.safetensors.index.json': JSON.stringify({
      weight_map: Object.fromEntries(Object.keys(tensors).map((name) => [name, 'shard.safetensors'])),
    }),
  };
  for (const [name, bytes] of Object.entries(frozen)) writeFileSync(join(folder, name), bytes);

  t.is(modelDigest(readModelFolder(folder)), SOURCE_DIGEST);
  t.is(
    modelDigest(readModelFolder(folder, (name) => name in frozen)),
    digestWith(t, { attention_bias: true }, biases(1)),
  );
});

test('an index that disagrees with its shards is refused, unless it only lists a tied head', async (t) => {
  const folder = writeModel(scratchFolder(t));
  renameSync(join(folder, 'model.safetensors'), join(folder, '1.safetensors'));
  writeFileSync(join(folder, '2.safetensors'), safetensorsBytes({}));
  function digestWithIndex(changes) {
    const listed = Object.fromEntries(Object.keys(goldenTensors()).map((name) => [name, '1.safetensors']));
    writeFileSync(
      join(folder, 'model.safetensors.index.json'),
      JSON.stringify({ weight_map: { ...listed, ...changes } }),
    );
    return modelDigest(readModelFolder(folder));
  }

  t.is(digestWithIndex({ 'lm_head.weight': '1.safetensors' }), SOURCE_DIGEST);
  await refuses(
    t,
    () => digestWithIndex({ 'model.norm.weight': '2.safetensors' }),
    /lists model\.norm\.weight in 2\.safe/,
  );
  await refuses(
    t,
    () => digestWithIndex({ 'model.norm.weight': undefined }),
    /does not list model\.norm\.weight/,
  );
});

for (const [config, message] of [
  [
    { model_type: 'gpt2' },
    /config\.json: model_type is "gpt2", which is not supported; .*: llama, mistral, ministral, qwen2, qwen3, smollm3/,
  ],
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
  [
    { model_type: 'qwen2', layer_types: ['sliding_attention'] },
    /no window is in use; set .*use_sliding_window/,
  ],
  [{ model_type: 'mistral', sliding_window: 0 }, /sliding_window must be at least 1/],
  [
    { model_type: 'mistral', layer_types: ['full_attention', 'sliding_attention'] },
    /must list each of the 1 layers/,
  ],
  [
    { model_type: 'mistral', layer_types: ['chunked_attention'] },
    /layer_types\.0 must be "full_attention" or/,
  ],
  [{ model_type: 'smollm3', no_rope_layers: [] }, /no_rope_layers must have a 0 or 1 for each/],
  [{ transformers_weights: '../other.safetensors' }, /transformers_weights must name .* in the same folder/],
  [{ transformers_weights: 'other.safetensors' }, /other\.safetensors is missing/],
  [{ is_causal: false }, /is_causal asks for/],
  [{ layer_types: ['sliding_attention'] }, /layer_types asks for/],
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
    'biases that its config does not ask for',
    biases(1),
    /q_proj\.bias is stored, but .* set attention_bias to true/,
  ],
  [
    'a tied head of another shape',
    { 'lm_head.weight': { ...vector(28), shape: [7, 4] } },
    /lm_head\.weight has shape/,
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
