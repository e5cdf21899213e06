// Block artifacts and llama-quantize's files, as the gguf package, llama.cpp and tritium read them.
import { readFileSync, statSync, writeFileSync } from 'node:fs';
import ava from 'ava';
import { allocationProblem } from '../../../../../dist/recipes/campaign/config/block-limits.js';
import { createNativeEngine } from '../../../../../dist/recipes/campaign/engine/native.js';
import { exportContents } from '../../../../../dist/recipes/campaign/export/export.js';
import { publishExport } from '../../../../../dist/recipes/campaign/export/publish.js';
import { matrixWeights } from '../../../../../dist/recipes/campaign/export/weights.js';
import { readArtifact } from '../../../../../dist/recipes/campaign/formats/artifact/read.js';
import { blockStudent, layOutBlocks } from '../../../../../dist/recipes/campaign/formats/blocks/start.js';
import { stockName } from '../../../../../dist/recipes/campaign/formats/stock/names.js';
import { readSource } from '../../../../../dist/recipes/campaign/model/folder.js';
import { modelSource } from '../../../../../dist/recipes/campaign/model/model.js';
import { loadTokenizer, openModel } from '../../../../../dist/recipes/campaign/model/open.js';
import { readTokenizer } from '../../../../../dist/recipes/campaign/model/tokenizer.js';
import { candidateTypes } from '../../../../../dist/recipes/campaign/rules/blocks/allocation.js';
import { fullPadding, widthsOf } from '../../../../../dist/recipes/campaign/rules/blocks/padding.js';
import { TRAINED_TYPES } from '../../../../../dist/recipes/campaign/rules/blocks/types.js';
import { matricesOf, sum } from '../../../../../dist/recipes/campaign/rules/tensors.js';
import { writeBlockArtifact } from '../../../../../dist/recipes/campaign/stages/export-blocks.js';
import { settingsOf } from '../../../../engine/support/driving.js';
import { near, refuses } from '../../../../formats/helpers.js';
import { Sandbox } from '../../../../support/sandbox.js';
import { stock } from '../stock/programs.js';
import {
  dequantise,
  haveSameValues,
  joined,
  llamaPerplexity,
  makeModels,
  perplexityOf,
  SEQ_LEN,
  windowsOf,
} from './support.js';

const test = ava.serial;
/** Neither gguf 0.19.0 nor llama.cpp's build 9222 knows Q2_0. formats/blocks.test.js checks it against a later one. */
const TYPES = TRAINED_TYPES.filter((name) => name !== 'Q2_0');
const LLAMA3_ROPE = {
  ...{ rope_type: 'llama3', rope_theta: 500, factor: 8, low_freq_factor: 1, high_freq_factor: 4 },
  original_max_position_embeddings: 32,
};
// An epsilon this large shows whether padding scales it.
const NARROW = { hidden_size: 192, intermediate_size: 288, rms_norm_eps: 0.01 };

const CASES = {
  llama: { tokenizer: 'smollm', padding: 'never', config: { hidden_size: 256, intermediate_size: 256 } },
  llama3: {
    tokenizer: 'llama3',
    padding: 'always',
    config: { ...NARROW, num_attention_heads: 6, rope_parameters: LLAMA3_ROPE, tie_word_embeddings: true },
  },
  mistral: {
    tokenizer: 'llama2',
    padding: 'never',
    config: { ...NARROW, model_type: 'mistral', sliding_window: 100 },
  },
  // llama.cpp's qwen2 needs the heads to fill the padded stream.
  qwen2: {
    tokenizer: 'qwen',
    padding: 'always',
    config: { ...NARROW, model_type: 'qwen2', num_attention_heads: 6 },
  },
  // Its q/k norms share the stream's epsilon, so only its MLP is padded.
  qwen3: { tokenizer: 'qwen', padding: 'always', config: { ...NARROW, model_type: 'qwen3', head_dim: 64 } },
  smollm3: {
    tokenizer: 'tekken',
    padding: 'always',
    config: { ...NARROW, model_type: 'smollm3', num_hidden_layers: 4, pad_token_id: 0 },
  },
};

const engine = createNativeEngine({ threads: 1 });
const cleanUps = [];
const box = new Sandbox({ teardown: (cleanUp) => cleanUps.push(cleanUp) });
const text = box.path('text.txt');
const made = {};

/** Rounds the matrices to one type after another, and takes a step, so that the scales and norms have moved. */
async function trainedStudent(source, types, windows) {
  const path = box.write('start', '');
  const calibrator = await engine.loadCalibrator(source.student, { seqLen: SEQ_LEN, compute: 'exact' });
  await calibrator.observe(windows.map((tokens) => ({ tokens, draws: tokens.map(() => 0.5) })));
  const { matrices, norms, end } = layOutBlocks(source.dimensions, types, false);
  writeFileSync(path, Buffer.alloc(end));
  for (const [index, { grid, offset }] of matrices.entries())
    await calibrator.quantise(index, grid, { path, offset }, false);
  await calibrator.writeNorms(norms.map(({ offset }) => ({ path, offset })));
  await calibrator.close();
  const student = await engine.loadStudent(blockStudent(source, path, types, false), {
    ...settingsOf({ seqLen: SEQ_LEN }),
    quantiser: { kind: 'blocks', gainRate: 1, trainsCodes: false },
    teacher: { kind: 'live', model: source.student },
  });
  for await (const result of student.train([
    { step: 1, lr: 0.02, windows: [{ tokens: windows[0], teacher: null }] },
  ]))
    void result;
  return student;
}

/** Returns the student's matrices, from the engine's own encoding. */
async function weightsOf(student, source, types) {
  const { dimensions } = source;
  const { matrices, norms, end } = layOutBlocks(dimensions, types, false);
  const path = box.path('weights');
  writeFileSync(path, Buffer.alloc(end));
  await student.exportWeights([...matrices, ...norms].map(({ offset }) => ({ path, offset })));
  const model = blockStudent(source, path, types, false);
  return matrices.map((matrix) => joined(matrixWeights(model, matrix).values()));
}

async function distil(name, { padding }) {
  const source = readSource({ model_dir: box.path(name), growth: null });
  const tokenizer = readTokenizer(box.path(name));
  const settings = { bits: 32, types: TYPES, padding };
  const problem = await allocationProblem(source, tokenizer, { settings, seqLen: SEQ_LEN });
  const types = candidateTypes(problem).map((fitting, index) => fitting[index % fitting.length]);
  const widths =
    padding === 'never' ? widthsOf(source.dimensions) : fullPadding(source.dimensions, problem.ownHeadDim);
  const windows = await windowsOf(text, tokenizer);
  const student = await trainedStudent(source, types, windows);
  const digest = '01'.repeat(32);
  const provenance = {
    fingerprint: digest,
    sourceDigest: digest,
    studentDigest: digest,
    growthDigest: digest,
    completedStep: 1,
  };
  const path = box.path(`${name}.gguf`);
  await writeBlockArtifact(
    path,
    { source, tokenizer, student, allocation: { types, widths }, provenance },
    box.work,
  );
  const [weights, perplexity] = [
    await weightsOf(student, source, types),
    await perplexityOf(student, windows),
  ];
  await student.close();
  return { path, source, tokenizer, types, windows, weights, perplexity, headerBytes: problem.headerBytes };
}

async function scored(opened, windows) {
  const scorer = await engine.loadFixed(modelSource(opened.model));
  return perplexityOf(scorer, windows).finally(() => scorer.close());
}

async function exported(opened, output, options) {
  const request = { opened, tokenizerFolder: opened.kind === 'folder' ? opened.path : undefined, ...options };
  const { files } = await exportContents({ ...request, output: box.path(output) });
  await publishExport(files, { draft: box.path('draft'), output: box.path(output) }, () => {});
  return openModel(box.path(output));
}

async function quantised(from, type) {
  const path = `${from.path}.${type}`;
  await stock('llama-quantize', from.path, path, type, '1');
  return path;
}

ava.before(async () => {
  await makeModels(box, CASES);
  for (const [name, settings] of Object.entries(CASES)) made[name] = await distil(name, settings);
  const all = Object.values(made);
  (await dequantise(all.map(({ path }) => path))).forEach((tensors, index) => (all[index].tensors = tensors));
});

ava.after.always(() => Promise.all(cleanUps.map((cleanUp) => cleanUp())));

test('the cases have every type, with and without padding', (t) => {
  for (const name of ['llama', 'smollm3'])
    t.deepEqual([...new Set(made[name].types)].sort(), TYPES.toSorted());
});

for (const [name, { padding }] of Object.entries(CASES)) {
  test(`${name}, padded ${padding}: the artifact has the student's weights, and llama.cpp scores it alike`, async (t) => {
    const { path, source, tokenizer, types, windows, weights, perplexity, tensors, headerBytes } = made[name];
    const opened = await openModel(path);
    // Padding only adds zeros, and the scores below show that it puts them in the right places.
    const kept = (values) => (padding === 'never' ? values : values.filter((value) => value !== 0));

    for (const [index, matrix] of matricesOf(source.dimensions).entries()) {
      const { type, values } = tensors[stockName(matrix.name)];
      t.is(type, types[index]);
      t.true(haveSameValues(kept(values), kept(weights[index])), `${matrix.name} in ${type}`);
    }
    t.is(
      opened.model.dimensions.hidden,
      padding === 'never' || name === 'qwen3' ? source.dimensions.hidden : 256,
    );
    near(t, await scored(opened, windows), perplexity, 1e-5);
    // llama.cpp also rounds activations, to eight bits.
    near(t, await llamaPerplexity(path, text), perplexity, 1e-2);
    const sizes = Object.values(tensors).map(({ bytes }) => bytes);
    t.is(opened.model.tensorBytes, sum(sizes));
    t.is(statSync(path).size, headerBytes + sum(sizes.map((bytes) => 32 * Math.ceil(bytes / 32))));

    const { ids } = await tokenizer.encode(box.read('text.txt'), { framed: true });
    t.deepEqual((await loadTokenizer(opened).encode(box.read('text.txt'), { framed: true })).ids, ids);
    const folder = await exported(opened, `${name}.hf`, { format: 'hf' });
    t.deepEqual(folder.model.dimensions, source.dimensions);
    t.like(folder.model.config, {
      family: source.model.config.family,
      attention: source.model.config.attention,
    });
    near(t, await scored(folder, windows), perplexity, 1e-5);
  });
}

test("a padded F16 export keeps the model's function, and llama-quantize's files read as the gguf package reads them", async (t) => {
  const { windows } = made.llama3;
  const folder = await openModel(box.path('llama3'));
  const padded = await exported(folder, 'padded.gguf', { format: 'gguf', pad: true });
  const paths = [];
  for (const type of [
    'BF16',
    'Q8_0',
    'Q5_K_M',
    'Q5_1',
    'Q4_K_S',
    'Q4_1',
    'Q4_0',
    'IQ4_XS',
    'Q3_K_M',
    'Q2_K',
    'TQ2_0',
    'TQ1_0',
  ])
    paths.push(await quantised(padded, type));

  const files = await dequantise(paths);

  near(t, await scored(padded, windows), await scored(folder, windows), 1e-4);
  const seen = new Set();
  for (const [index, tensors] of files.entries()) {
    const model = readArtifact(paths[index]);
    for (const matrix of matricesOf(model.dimensions)) {
      const { type, values } = tensors[stockName(matrix.name)];
      t.true(
        haveSameValues(joined(matrixWeights(model, matrix).values()), values),
        `${matrix.name} in ${type}`,
      );
      seen.add(type);
    }
  }
  t.deepEqual([...seen].sort(), [...TYPES, 'BF16', 'Q5_1', 'Q4_1', 'TQ2_0', 'TQ1_0'].sort());
  const stockFile = await openModel(`${padded.path}.Q4_K_S`);
  near(t, await scored(stockFile, windows), await llamaPerplexity(stockFile.path, text), 1e-2);
  const codebook = await quantised(padded, 'IQ3_S');
  await refuses(t, () => readArtifact(codebook), /stores \S+ as IQ3_S, which is not supported/);
});

for (const name of ['llama', 'llama3', 'mistral', 'qwen2', 'smollm3']) {
  test(`${name}: a file with only llama.cpp's keys gives the tokens and text of its source`, async (t) => {
    const { tokenizer } = made[name];
    const folder = await openModel(box.path(name));
    // Without its source's config, a file's scaling is known only if it has Llama 3's own bands.
    const opened = await exported(folder, `${name}.f16.gguf`, {
      format: 'gguf',
      pad: name === 'llama3' || undefined,
    });
    const sample = `${box.read('text.txt').normalize()}</s>two`;

    const rebuilt = loadTokenizer(opened);

    const { ids } = await tokenizer.encode(sample, { framed: true });
    t.deepEqual((await rebuilt.encode(sample, { framed: true })).ids, ids);
    t.is(await rebuilt.decode(ids), await tokenizer.decode(ids));
    t.deepEqual(rebuilt.special, tokenizer.special);
    t.deepEqual(rebuilt.chatTemplates, tokenizer.chatTemplates);
  });
}

test('a file that is cut off, or that has what tritium cannot compute, is refused', async (t) => {
  const bytes = readFileSync(made.llama.path);
  const renamed = (from, to) => Buffer.from(bytes.toString('latin1').replace(from, to), 'latin1');
  const cases = [
    [bytes.subarray(0, -100), /is truncated: it ends before the end of output_norm.weight/],
    [renamed('llama', 'gemma'), /architecture "gemma", which is not supported; use one of llama, qwen2/],
    [renamed('blk.1.ffn_up', 'blk.1.ffn_xx'), /has the tensor blk.1.ffn_xx.weight, which is not supported/],
    [renamed('llama.block_count', 'llama.block_xxxxx'), /has no single number for llama.block_count/],
  ];
  for (const [contents, message] of cases) {
    writeFileSync(box.path('bad.gguf'), contents);
    await refuses(t, () => readArtifact(box.path('bad.gguf')), message);
  }
  const opened = await openModel(made.llama.path);
  await refuses(
    t,
    () => exported(opened, 'again.gguf', { format: 'gguf' }),
    /is already a GGUF file for llama.cpp/,
  );
});
