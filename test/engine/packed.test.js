/** A fixed model keeps quantised weights packed. Every kernel must give the bits of those weights as f32. */
import { readFileSync, truncateSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import test from 'ava';
import { toHalf } from '../../dist/formats/float-arrays.js';
import { createNativeEngine, instructionSets } from '../../dist/recipes/campaign/engine/native.js';
import { rowValues } from '../../dist/recipes/campaign/formats/blocks/encoding.js';
import { BLOCK_LAYOUTS } from '../../dist/recipes/campaign/formats/blocks/layouts.js';
import { blockCodec } from '../../dist/recipes/campaign/formats/blocks/packing.js';
import { pairedRow } from '../../dist/recipes/campaign/formats/stock/names.js';
import { unpackTensors } from '../../dist/recipes/campaign/formats/stock/unpack.js';
import { BLOCK_TYPES, blockType } from '../../dist/recipes/campaign/rules/blocks/types.js';
import { generatedBlocks, GRIDS, weightsOf, writeBlocks } from './support/blocks.js';
import { assertRefused, settingsOf } from './support/driving.js';
import { generatedStart, ladderExportOf, topOf, writeStart } from './support/ladder.js';
import { generatedValues, matricesOf, noise, scratchFile, TOY, writeModel } from './support/models.js';

const ENGINES = instructionSets().map((instructionSet, index) => [
  instructionSet,
  createNativeEngine({ instructionSet, threads: 1 + (index % 3) }),
]);
const [[, engine]] = ENGINES;
/** No width is a multiple of 4, and the widest spans several strips, blocks and parts of a matmul. */
const RAGGED = { ...TOY, hidden: 14, intermediate: 301, vocab: 53, headDim: 6, tiedHead: false };
const QUERIES = 'model.layers.0.self_attn.q_proj.weight';

/** The first call expands panels for its two tokens, and the second multiplies by them in place. */
async function logitsOf(on, source) {
  const model = await on.loadFixed(source);
  const logits = [await model.logitsAfter([1, 7]), await model.logitsAfter([1, 7, 4])];
  await model.close();
  return logits;
}

/** `weights` has the values of the tensors that `tensors` stores in some other form. */
async function assertLikeFloats(t, geometry, tensors, weights) {
  const plain = writeModel(geometry, (name, count) => weights[name] ?? generatedValues(name, count));
  const expected = await logitsOf(engine, plain);
  for (const [name, each] of ENGINES)
    t.deepEqual(
      await logitsOf(each, { ...plain, tensors: { ...plain.tensors, ...tensors } }),
      expected,
      name,
    );
}

function byMatrix(geometry, valueOf) {
  return Object.fromEntries(
    matricesOf(geometry).map((matrix, index) => [matrix.name, valueOf(matrix, index)]),
  );
}

test('a ladder whose rows have one to four planes', async (t) => {
  const source = writeStart(RAGGED);
  const student = await engine.loadStudent(
    source,
    settingsOf({ seqLen: 2, quantiser: { kind: 'ladder', gainRate: 1 } }),
  );
  const { tensors } = await ladderExportOf(student, source.architecture);
  const weights = byMatrix(RAGGED, (matrix) => {
    const { planes, scales, masters } = generatedStart(matrix);
    return masters.map((master, index) => {
      const row = Math.floor(index / matrix.cols);
      const top = topOf(planes[row]);
      return scales[row] * Math.max(-top, Math.min(top, Math.round(master)));
    });
  });
  await assertLikeFloats(t, RAGGED, tensors, weights);
});

/** Each block has its own scale, of either sign, and the planes' scales are so far apart that their sum rounds. */
function generatedSaltRows({ name, rows, cols }, planes) {
  const blocks = Math.ceil(cols / 256);
  const rowBytes = 10 + 66 * planes * blocks;
  const [bytes, weights] = [Buffer.alloc(rows * rowBytes), new Float32Array(rows * cols)];
  const draws = noise(name, rows * planes * (cols + blocks)).values();
  for (let row = 0; row < rows; row++) {
    bytes.set([...Buffer.from('TSLT'), 1, planes, cols % 256, cols >> 8], row * rowBytes);
    for (let index = 0; index < planes * blocks; index++) {
      const [at, first] = [row * rowBytes + 10 + 66 * index, 256 * (index % blocks)];
      const scale = ((draws.next().value % 2047) - 1023) / 2 ** [12, 24, 14][Math.floor(index / blocks)];
      bytes.writeUInt16LE(toHalf(scale), at + 64);
      for (let col = 0; col < Math.min(256, cols - first); col++) {
        const code = draws.next().value % 3;
        bytes[at + 32 * (col >> 7) + (col % 32)] |= code << (2 * ((col >> 5) % 4));
        weights[row * cols + first + col] += scale * (code - 1);
      }
    }
  }
  return { tensor: { path: scratchFile(bytes), offset: 0, encoding: 'salt-rows', planes }, weights };
}

test('absmean matrices of one to three planes', async (t) => {
  for (const planes of [1, 2, 3]) {
    const stored = byMatrix(RAGGED, (matrix) => generatedSaltRows(matrix, planes));
    const part = (key) => byMatrix(RAGGED, ({ name }) => stored[name][key]);
    await assertLikeFloats(t, RAGGED, part('tensor'), part('weights'));
  }
});

test('grids that llama.cpp lacks, and rows that end inside a block', async (t) => {
  const geometry = { ...TOY, hidden: 16, intermediate: 304, headDim: 8, tiedHead: false };
  const byOnes = (count, lowest, gap = 1) => Array.from({ length: count }, (_, code) => lowest + gap * code);
  const grids = [
    { levels: byOnes(128, -64) },
    { levels: byOnes(20, -30, 3) },
    { levels: byOnes(33, 90) },
    { levels: byOnes(5, -3, 2), multipliers: [0, 15], maxOffsetMultiplier: 127 },
    // The first product rounds in this one, and the next one's offset multipliers exceed int8.
    { levels: byOnes(256, -128), maxOffsetMultiplier: 3 },
    { maxOffsetMultiplier: 255 },
    { blockSize: 48 },
  ].map((changes) => ({ ...GRIDS.Q6_K, ...changes }));
  const gridOf = (_, index) => grids[index % grids.length];
  const weights = byMatrix(geometry, (matrix, index) =>
    weightsOf(matrix, gridOf(matrix, index), generatedBlocks(matrix, gridOf(matrix, index))),
  );
  await assertLikeFloats(t, geometry, writeBlocks(geometry, gridOf).tensors, weights);
});

/** The second head's rows lie in two panels. */
const STOCK = { ...TOY, hidden: 512, intermediate: 2, headDim: 26 };

/** Writes the query matrix as random blocks of one of llama.cpp's types, with its rows paired. */
function writeStock(type) {
  const matrix = matricesOf(STOCK).find(({ name }) => name === QUERIES);
  const rowBytes = (matrix.cols / type.weights) * type.bytes;
  const bytes = Buffer.from(Uint8Array.from(noise(type.name, matrix.rows * rowBytes)));
  const { scale, offset = scale } = BLOCK_LAYOUTS[type.name];
  // Clearing the top bits of each exponent keeps the weights small, and some of the scales subnormal.
  for (let at = 0; at < bytes.length; at += type.bytes)
    for (const half of [scale, offset]) bytes[at + half + 1] &= 0x87;
  const weights = new Float32Array(matrix.rows * matrix.cols);
  for (let row = 0; row < matrix.rows; row++) {
    const stored = bytes.subarray(pairedRow(row, STOCK.headDim) * rowBytes).subarray(0, rowBytes);
    weights.set(rowValues(type.grid, blockCodec(type).unpack(stored)), row * matrix.cols);
  }
  const path = scratchFile(Buffer.concat([Buffer.from('?'), bytes]));
  const tensor = { ...matrix, type, offset: 1, pairedBy: STOCK.headDim };
  return { path, weights, ...unpackTensors(path, [tensor], { folder: tmpdir(), isNative: true }) };
}

for (const type of BLOCK_TYPES) {
  test(`${type.name}, as a GGUF file stores it`, async (t) => {
    const { weights, sources, scratch } = writeStock(type);
    t.is(scratch !== undefined, type.name === 'TQ1_0');
    await assertLikeFloats(t, STOCK, sources, { [QUERIES]: weights });
  });
}

test('blocks that are read in place are refused for a bad scale, a short file or an impossible layout', async (t) => {
  const plain = writeModel(STOCK);
  const { path, sources } = writeStock(blockType('Q4_K'));
  const load = (changes = {}) => {
    const tensor = { ...sources[QUERIES], stock: { ...sources[QUERIES].stock, ...changes } };
    return engine.loadFixed({ ...plain, tensors: { ...plain.tensors, [QUERIES]: tensor } });
  };
  const field = { at: 16, bits: 4, stride: 32 };
  await assertRefused(t, load({ codes: [{ ...field, at: 17 }] }), 'input', 'within a block');
  await assertRefused(t, load({ codes: [{ ...field, only: [1, 256] }] }), 'input', 'within a block');
  await assertRefused(
    t,
    load({ codes: [{ at: 16, bits: 8, stride: 1, only: [0, 64] }] }),
    'input',
    'a code outside',
  );
  await assertRefused(t, load({ scale: 143 }), 'input', 'scale');
  await assertRefused(t, load({ pairedBy: 8 }), 'input', 'whole blocks and heads');

  const bytes = readFileSync(path);
  truncateSync(path, bytes.length - 1);
  await assertRefused(t, load(), 'input', QUERIES, 'cut short');
  bytes.writeUInt16LE(0x7c00, 1);
  writeFileSync(path, bytes);
  await assertRefused(t, load(), 'input', path, QUERIES, 'row 0 has a non-finite scale');
});
