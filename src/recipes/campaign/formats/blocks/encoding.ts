/** The engines' `blocks` encoding of a matrix, in which each part is one array over all rows. */
import { TritiumError } from '../../../../errors.js';
import { readInto } from '../../../../formats/bytes.js';
import type { FilePosition } from '../../engine/engine.js';
import { blocksInRow } from '../../rules/blocks/sizes.js';
import { hasOffsets, type BlockGrid } from '../../rules/blocks/types.js';
import { fromHalf } from '../../../../formats/float-arrays.js';
import { sum, type Matrix } from '../../rules/tensors.js';

/** The weights of one or more rows. Scales and offsets are the bits of f16s, and a grid may have no offsets. */
export interface Blocks {
  readonly scales: Uint16Array;
  readonly offsets: Uint16Array;
  readonly multipliers: Int8Array;
  readonly offsetMultipliers: Uint8Array;
  readonly codes: Uint8Array;
}

/** In the order of the encoding. */
const PARTS = ['scales', 'offsets', 'multipliers', 'offsetMultipliers', 'codes'] as const;
type Part = (typeof PARTS)[number];

/** No type takes more, without remainders: a code, and Q2_K's multipliers and scales. */
export const MAX_BYTES_PER_WEIGHT = 1.15;
const WEIGHTS_PER_BATCH = 1 << 20;

function partLengths(grid: BlockGrid, cols: number): Record<Part, number> {
  const [blocks, groups] = [blocksInRow(grid, cols), cols / grid.groupSize];
  const [offsets, offsetMultipliers] = hasOffsets(grid) ? [blocks, groups] : [0, 0];
  return { scales: blocks, offsets, multipliers: groups, offsetMultipliers, codes: cols };
}

export function emptyBlocks(grid: BlockGrid, cols: number, rows = 1): Blocks {
  const lengths = partLengths(grid, cols);
  return {
    scales: new Uint16Array(rows * lengths.scales),
    offsets: new Uint16Array(rows * lengths.offsets),
    multipliers: new Int8Array(rows * lengths.multipliers),
    offsetMultipliers: new Uint8Array(rows * lengths.offsetMultipliers),
    codes: new Uint8Array(rows * cols),
  };
}

/** Returns a view of one of `count` equal pieces, such as a row of a batch. */
export function pieceOf(blocks: Blocks, index: number, count: number): Blocks {
  const cut = <Values extends Blocks[Part]>(values: Values) =>
    values.subarray((index * values.length) / count, ((index + 1) * values.length) / count) as Values;
  return {
    scales: cut(blocks.scales),
    offsets: cut(blocks.offsets),
    multipliers: cut(blocks.multipliers),
    offsetMultipliers: cut(blocks.offsetMultipliers),
    codes: cut(blocks.codes),
  };
}

export function encodedBytes(grid: BlockGrid, { rows, cols }: Matrix, hasRemainders = false): number {
  const row = emptyBlocks(grid, cols);
  return rows * (sum(PARTS.map((part) => row[part].byteLength)) + (hasRemainders ? cols : 0));
}

/** A batch of rows starts at a multiple of `step` rows. */
export function* batchesOf({ rows, cols }: Matrix, step = 1): Generator<{ first: number; count: number }> {
  const size = step * Math.ceil(WEIGHTS_PER_BATCH / (step * cols));
  for (let first = 0; first < rows; first += size) yield { first, count: Math.min(size, rows - first) };
}

/** Returns each part of a batch of rows, with its offset from the start of the matrix's encoding. */
export function placeParts(
  blocks: Blocks,
  { rows }: Matrix,
  { first, count }: { readonly first: number; readonly count: number },
): { values: Blocks[Part]; offset: number }[] {
  let start = 0;
  return PARTS.map((part) => {
    const rowBytes = blocks[part].byteLength / count;
    const offset = start + first * rowBytes;
    start += rows * rowBytes;
    return { values: blocks[part], offset };
  });
}

export function* readBlockRows(from: FilePosition, grid: BlockGrid, matrix: Matrix): Generator<Blocks> {
  for (const batch of batchesOf(matrix)) {
    const blocks = emptyBlocks(grid, matrix.cols, batch.count);
    for (const { values, offset } of placeParts(blocks, matrix, batch)) {
      if (readInto(from.path, from.offset + offset, values) < values.byteLength)
        throw new TritiumError('altered', `${from.path} became shorter while it was being read; restore it`);
    }
    for (let row = 0; row < batch.count; row++) yield pieceOf(blocks, row, batch.count);
  }
}

/** Returns one row's weights. Both products are exact in f32, so only the subtraction rounds, as in llama.cpp. */
export function rowValues({ levels, blockSize, groupSize }: BlockGrid, row: Blocks): Float32Array {
  const values = new Float32Array(row.codes.length);
  for (let group = 0, first = 0; first < values.length; group++, first += groupSize) {
    const block = Math.floor(first / blockSize);
    const step = fromHalf(row.scales[block] ?? 0) * (row.multipliers[group] ?? 0);
    const offset = fromHalf(row.offsets[block] ?? 0) * (row.offsetMultipliers[group] ?? 0);
    for (let col = first; col < first + groupSize; col++)
      values[col] = step * (levels[row.codes[col] ?? 0] ?? NaN) - offset;
  }
  return values;
}
