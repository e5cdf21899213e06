/** Models on block grids, written and read as their format is defined. */
import { readFileSync } from 'node:fs';
import { fromHalf, toHalf } from '../../../dist/formats/float-arrays.js';
import { bytesOf, matricesOf, noise, scratchFile, streamNormsOf, writeModel } from './models.js';

const range = (lowest, highest) => Array.from({ length: highest - lowest + 1 }, (_, index) => lowest + index);
const UNEVEN = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

function gridOf(levels, blockSize, groupSize, multipliers = [1, 1], maxOffsetMultiplier = 0) {
  return { levels, blockSize, groupSize, multipliers, maxOffsetMultiplier };
}

export const GRIDS = {
  Q4_K: gridOf(range(0, 15), 256, 32, [0, 63], 63),
  IQ4_NL: gridOf(UNEVEN, 32, 32),
  Q2_0: gridOf(range(-1, 2), 64, 64),
  Q8_0: gridOf(range(-128, 127), 32, 32),
  IQ4_XS: gridOf(UNEVEN, 256, 32, [-32, 31]),
  Q6_K: gridOf(range(-32, 31), 256, 16, [-128, 127]),
  Q3_K: gridOf(range(-4, 3), 256, 16, [-32, 31]),
  Q2_K: gridOf(range(0, 3), 256, 16, [0, 15], 15),
};

/** Deals out in turn the grids whose groups divide a matrix's columns. */
export function mixedGrid({ cols }, index) {
  const usable = Object.values(GRIDS).filter(({ groupSize }) => cols % groupSize === 0);
  return usable[index % usable.length];
}

/** Each array's type and length, in the order of the file. */
function layoutOf({ rows, cols }, grid) {
  const [blocks, groups] = [rows * Math.ceil(cols / grid.blockSize), (rows * cols) / grid.groupSize];
  const hasOffsets = grid.maxOffsetMultiplier > 0;
  return {
    scales: [Uint16Array, blocks],
    offsets: [Uint16Array, hasOffsets ? blocks : 0],
    multipliers: [Int8Array, groups],
    offsetMultipliers: [Uint8Array, hasOffsets ? groups : 0],
    codes: [Uint8Array, rows * cols],
    remainders: [Int8Array, rows * cols],
  };
}

/** A matrix's arrays. scripts/make_block_fixtures.py derives the same values. */
export function generatedBlocks(matrix, grid) {
  const layout = layoutOf(matrix, grid);
  const integers = (array, label, lowest, highest) =>
    Float64Array.from(
      noise(label + matrix.name, layout[array][1]),
      (bits) => lowest + (bits % (highest - lowest + 1)),
    );
  const halves = (array, largestFactor) =>
    integers(array, `${array} `, 512, 1023).map((value) =>
      toHalf(value / 2 ** (11 + Math.ceil(Math.log2(largestFactor)))),
    );
  const largest = (values) => Math.max(...values.map(Math.abs));
  const top = grid.maxOffsetMultiplier;
  const signs = integers('scales', 'signs ', 0, top > 0 ? 0 : 1);
  const values = {
    scales: halves('scales', largest(grid.levels) * largest(grid.multipliers)).map(
      (bits, index) => bits | (signs[index] << 15),
    ),
    offsets: halves('offsets', 2 * top),
    multipliers: integers('multipliers', 'multipliers ', ...grid.multipliers),
    offsetMultipliers: integers('offsetMultipliers', 'offset multipliers ', 0, top),
    codes: integers('codes', '', 0, grid.levels.length - 1),
    remainders: integers('remainders', 'remainders ', -127, 127),
  };
  return Object.fromEntries(
    Object.entries(layout).map(([array, [Type]]) => [array, new Type(values[array])]),
  );
}

/** A `ModelSource` whose matrices are `blocks` with remainders, each in a file of its own at an odd offset. */
export function writeBlocks(geometry, chooseGrid = mixedGrid, blocksOf = generatedBlocks) {
  const source = writeModel(geometry);
  matricesOf(source.architecture).forEach((matrix, index) => {
    const grid = chooseGrid(matrix, index);
    const path = scratchFile(
      Buffer.concat([Buffer.from('?'), ...Object.values(blocksOf(matrix, grid)).map(bytesOf)]),
    );
    source.tensors[matrix.name] = { path, offset: 1, encoding: 'blocks', grid, hasRemainders: true };
  });
  return source;
}

/** A tensor's arrays. Its remainders are empty if the file ends before them. */
export function readBlocks(matrix, { path, offset, grid }) {
  const bytes = readFileSync(path);
  let end = offset;
  const entries = Object.entries(layoutOf(matrix, grid)).map(([array, [Type, count]]) => {
    const part = bytes.subarray(end, (end += count * Type.BYTES_PER_ELEMENT));
    return [array, new Type(new Uint8Array(part).buffer)];
  });
  return Object.fromEntries(entries);
}

/** The weights that the arrays stand for. `levelOf(code, index)` replaces the grid's table. */
export function weightsOf({ cols }, grid, arrays, levelOf = (code) => grid.levels[code]) {
  const { scales, offsets, multipliers, offsetMultipliers, codes } = arrays;
  return Float32Array.from(codes, (code, index) => {
    const block =
      Math.floor(index / cols) * Math.ceil(cols / grid.blockSize) +
      Math.floor((index % cols) / grid.blockSize);
    const group = Math.floor(index / grid.groupSize);
    const offset = offsets.length > 0 ? fromHalf(offsets[block]) * offsetMultipliers[group] : 0;
    return fromHalf(scales[block]) * multipliers[group] * levelOf(code, index) - offset;
  });
}

/** `{name, start, count}` for each section of a block student's state that follows any masters. */
export function blockGainsOf({ architecture, tensors }, trainsCodes) {
  const layouts = matricesOf(architecture).map((matrix) => layoutOf(matrix, tensors[matrix.name].grid));
  const total = (array) => layouts.reduce((sum, layout) => sum + layout[array][1], 0);
  const [start, count] = [trainsCodes ? total('codes') : 0, total('scales') + total('offsets')];
  return [
    { name: 'rowGains', start, count },
    {
      name: 'normGains',
      start: start + count,
      count: streamNormsOf(architecture).length * architecture.hidden,
    },
  ];
}

/** Exports each matrix and trained norm to a file of its own. `tensors` can be used in a `ModelSource`. */
export async function blocksExportOf(student, { architecture, tensors }) {
  const target = (form) => ({ path: scratchFile('???'), offset: 3, ...form });
  const entries = [
    ...matricesOf(architecture).map(({ name }) => [
      name,
      target({ encoding: 'blocks', grid: tensors[name].grid }),
    ]),
    ...streamNormsOf(architecture).map((name) => [name, target({ encoding: 'f32' })]),
  ];
  const statistics = await student.exportWeights(entries.map(([, position]) => position));
  return { statistics, tensors: Object.fromEntries(entries) };
}

/** Rounds every matrix with a calibrator that has observed its windows, and returns the `ModelSource`. */
export async function quantisedBy(calibrator, source, chooseGrid = mixedGrid) {
  const tensors = { ...source.tensors };
  for (const [index, matrix] of matricesOf(source.architecture).entries()) {
    const [grid, target] = [chooseGrid(matrix, index), { path: scratchFile(), offset: 3 }];
    await calibrator.quantise(index, grid, target, true);
    tensors[matrix.name] = { ...target, encoding: 'blocks', grid, hasRemainders: true };
  }
  const names = Array.from({ length: source.architecture.layers }, (_, layer) =>
    ['input', 'post_attention'].map((kind) => `model.layers.${layer}.${kind}_layernorm.weight`),
  ).flat();
  const norms = [...names, 'model.norm.weight'].map((name) => ({ name, path: scratchFile(), offset: 3 }));
  await calibrator.writeNorms(norms);
  for (const { name, ...position } of norms) tensors[name] = { ...position, encoding: 'f32' };
  return { architecture: source.architecture, tensors };
}
