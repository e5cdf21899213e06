/** Generated models and windows. scripts/make_engine_fixtures.py derives the same values. */
import { appendFileSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { BulkHasher } from '../../../dist/platform/hashing/digest.js';

const folder = mkdtempSync(join(tmpdir(), 'tritium-engine-'));
process.on('exit', () => rmSync(folder, { recursive: true }));
let files = 0;

/** A new file that is removed when the process ends. */
export function scratchFile(contents = '') {
  const path = join(folder, `${files++}.bin`);
  writeFileSync(path, contents);
  return path;
}

export function bytesOf(array) {
  return Buffer.from(array.buffer, array.byteOffset, array.byteLength);
}

function adler32(name) {
  let [low, high] = [1, 0];
  for (const byte of Buffer.from(name)) {
    low = (low + byte) % 65521;
    high = (high + low) % 65521;
  }
  return (high << 16) | low;
}

export function noise(name, count) {
  const start = adler32(name);
  return new Uint32Array(count).map((_, index) => {
    let x = Math.imul(index, 0x9e3779b1) + start;
    x = Math.imul(x ^ (x >>> 16), 0x85ebca6b);
    x = Math.imul(x ^ (x >>> 13), 0xc2b2ae35);
    return x ^ (x >>> 16);
  });
}

/** Multiples of 2^-23 in [-1, 1). */
export function uniform(name, count) {
  const bits = noise(name, count);
  return new Float32Array(count).map((_, index) => (bits[index] >>> 8) / 2 ** 23 - 1);
}

export function generatedValues(name, count) {
  const isNorm = name.endsWith('norm.weight');
  return uniform(name, count).map((value) => (isNorm ? 1 + value / 2 : value / 4));
}

export function architectureOf({ ropeTheta = 10000, ...geometry }) {
  const pairs = geometry.headDim / 2;
  const ropeFrequencies = Array.from({ length: pairs }, (_, pair) => ropeTheta ** (-pair / pairs));
  return { rmsEpsilon: 1e-5, tiedHead: true, qkvBias: false, qkNorm: false, ropeFrequencies, ...geometry };
}

function perLayer({ layers }, entries) {
  return Array.from({ length: layers }, (_, layer) =>
    entries.map(([suffix, ...shape]) => [`model.layers.${layer}.${suffix}`, ...shape]),
  ).flat();
}

/** `{name, rows, cols, start}` in canonical order, where `start` is the offset in a state array. */
export function matricesOf(architecture) {
  const { hidden, intermediate, vocab, heads, kvHeads, headDim, tiedHead } = architecture;
  const shapes = [
    ['model.embed_tokens.weight', vocab, hidden],
    ...perLayer(architecture, [
      ['self_attn.q_proj.weight', heads * headDim, hidden],
      ['self_attn.k_proj.weight', kvHeads * headDim, hidden],
      ['self_attn.v_proj.weight', kvHeads * headDim, hidden],
      ['self_attn.o_proj.weight', hidden, heads * headDim],
      ['mlp.gate_proj.weight', intermediate, hidden],
      ['mlp.up_proj.weight', intermediate, hidden],
      ['mlp.down_proj.weight', hidden, intermediate],
    ]),
    ...(tiedHead ? [] : [['lm_head.weight', vocab, hidden]]),
  ];
  let end = 0;
  return shapes.map(([name, rows, cols]) => ({
    name,
    rows,
    cols,
    start: (end += rows * cols) - rows * cols,
  }));
}

/** The norms that a ladder student trains, in the order of its state. */
export function streamNormsOf(architecture) {
  const entries = [['input_layernorm.weight'], ['post_attention_layernorm.weight']];
  return [...perLayer(architecture, entries).flat(), 'model.norm.weight'];
}

function vectorsOf(architecture) {
  const { hidden, heads, kvHeads, headDim, qkvBias, qkNorm } = architecture;
  const biases = Object.entries({ q: heads, k: kvHeads, v: kvHeads });
  const entries = [
    ['input_layernorm.weight', hidden],
    ['post_attention_layernorm.weight', hidden],
    ...(qkvBias ? biases.map(([name, count]) => [`self_attn.${name}_proj.bias`, count * headDim]) : []),
    ...(qkNorm ? ['q', 'k'].map((name) => [`self_attn.${name}_norm.weight`, headDim]) : []),
  ];
  return [...perLayer(architecture, entries), ['model.norm.weight', hidden]];
}

/**
 * Writes a model into one file, each tensor at an odd offset, and returns its `ModelSource`.
 * `valuesOf(name, count)` gives a Float32Array, or a Uint16Array for a 16-bit encoding.
 */
export function writeModel(geometry, valuesOf = generatedValues, encoding = 'f32') {
  const architecture = architectureOf(geometry);
  const matrices = matricesOf(architecture).map(({ name, rows, cols }) => [name, rows * cols]);
  const path = scratchFile('?');
  const tensors = {};
  let offset = 1;
  for (const [name, count] of [...vectorsOf(architecture), ...matrices]) {
    const bytes = bytesOf(valuesOf(name, count));
    appendFileSync(path, bytes);
    tensors[name] = { path, offset, encoding };
    offset += bytes.length;
  }
  return { architecture, tensors };
}

function writeWindow(domain, length, values) {
  const digest = new BulkHasher()
    .update(domain)
    .update(BigUint64Array.of(BigInt(length)))
    .update(values)
    .hex();
  const path = scratchFile('???');
  appendFileSync(path, bytesOf(values));
  return { path, offset: 3, digest };
}

/** The `teacher` of a step's window, for these probabilities. */
export function writeTeacher(probabilities) {
  return writeWindow('tritium-teacher-probability-window-v1', probabilities.length, probabilities);
}

export function writeSparseTeacher(tokens, weights) {
  const bytes = Buffer.alloc(8 * tokens.length);
  tokens.forEach((token, index) => {
    bytes.writeUInt32LE(token, 8 * index);
    bytes.writeFloatLE(weights[index], 8 * index + 4);
  });
  return writeWindow('tritium-teacher-sample-window-v1', bytes.length, bytes);
}

/** A window whose first token recurs, so that two positions share an embedding row. */
export function generatedTokens(vocab, length, step = 1) {
  const tokens = Array.from(noise(`tokens ${step}`, length), (bits) => bits % vocab);
  return tokens.with(-1, tokens[0]);
}

/** Teacher rows sum to only about one. */
function generatedWindow(vocab, length, number, entries) {
  const width = entries ?? vocab;
  const weights = uniform(`teacher ${number}`, length * width).map((mass) => (3 * mass * mass) / width);
  const teacher = entries
    ? writeSparseTeacher(
        noise(`sampled ${number}`, weights.length).map((bits) => bits % vocab),
        weights,
      )
    : writeTeacher(weights);
  return { tokens: generatedTokens(vocab, length, number), teacher };
}

export const DEFAULT_LR = 0.002;

/** The inputs of steps 1 to `count`. With `entries` the teacher is sparse. */
export function generatedSteps(vocab, length, count, { lr = DEFAULT_LR, windowsPerStep = 1, entries } = {}) {
  return Array.from({ length: count }, (_, index) => ({
    step: index + 1,
    lr,
    windows: Array.from({ length: windowsPerStep }, (_, window) =>
      generatedWindow(vocab, length, index * windowsPerStep + window + 1, entries),
    ),
  }));
}

export const TOY = { layers: 1, hidden: 4, intermediate: 6, vocab: 8, heads: 2, kvHeads: 1, headDim: 2 };
export const EMBEDDING = 'model.embed_tokens.weight';

/** A toy model in which one tensor starts with the given values. */
export function writeToyWith(tensor, values, geometry = {}) {
  return writeModel({ ...TOY, ...geometry }, (name, count) => {
    const generated = generatedValues(name, count);
    if (name === tensor) generated.set(values);
    return generated;
  });
}
