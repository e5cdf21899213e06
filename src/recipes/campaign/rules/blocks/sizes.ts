/** The sizes of a model in block types, and the limit that a campaign sets on them. */
import type { BlockSettings } from '../params.js';
import type { Dimensions, Widths } from '../records.js';
import { F32_BYTES, matricesOf, matrixLengths, parameterCount, sum, vectorsOf } from '../tensors.js';
import {
  blockType,
  hasOffsets,
  storedBytes,
  TRAINED_TYPES,
  trainedType,
  type BlockGrid,
  type TrainedTypeName,
} from './types.js';

/** Every tensor of a GGUF file starts at a multiple of this. */
export const GGUF_ALIGNMENT = 32;
const USUAL_BITS = 4.5;

export function aligned(offset: number): number {
  return Math.ceil(offset / GGUF_ALIGNMENT) * GGUF_ALIGNMENT;
}

/** What calibration decides: each matrix's type, in canonical order, and the widths in the file. */
export interface Allocation {
  readonly types: readonly TrainedTypeName[];
  readonly widths: Widths;
}

/** Returns each matrix's bytes in the file, padding included. */
export function matrixSizes(model: Dimensions, { types, widths }: Allocation): number[] {
  return matricesOf({ ...model, ...widths }).map(({ rows, cols }, index) =>
    storedBytes(blockType(types[index] ?? 'Q8_0'), rows * cols),
  );
}

export interface TypeTotal {
  readonly type: TrainedTypeName;
  readonly matrices: number;
  /** Padding counts among the bytes, but not among the weights. */
  readonly weights: number;
  readonly bytes: number;
}

/** Adds up the matrices of each type that is used, smallest type first. */
export function typeTotals(model: Dimensions, allocation: Allocation): TypeTotal[] {
  const [lengths, sizes] = [matrixLengths(model), matrixSizes(model, allocation)];
  return TRAINED_TYPES.filter((type) => allocation.types.includes(type)).map((type) => {
    const ofType = (values: number[]) => values.filter((_, index) => allocation.types[index] === type);
    return { type, matrices: ofType(sizes).length, weights: sum(ofType(lengths)), bytes: sum(ofType(sizes)) };
  });
}

/** The room for the f32 tensors. It includes the factors of Llama 3's RoPE, whether or not the model has them. */
export function floatAllowance(model: Dimensions): number {
  const lengths = [...vectorsOf(model).map(({ length }) => length), model.head_dim / 2];
  return sum(lengths.map((length) => aligned(F32_BYTES * length)));
}

/** Returns the fewest bits a weight, to two decimals, that allow this many bytes of tensors. */
export function bitsFor(model: Dimensions, tensorBytes: number): number {
  return Math.floor((800 * tensorBytes) / parameterCount(model) + 1) / 100;
}

/** Returns 4.5, or a little more if the norms would otherwise force some matrix below four bits. */
export function defaultBlockBits(model: Dimensions): number {
  const sizes = matricesOf(model).map(({ rows, cols }) => {
    const wide = blockType('IQ4_XS');
    return aligned(storedBytes(cols % wide.weights === 0 ? wide : blockType('IQ4_NL'), rows * cols));
  });
  return Math.max(USUAL_BITS, bitsFor(model, sum(sizes) + floatAllowance(model)));
}

/** Returns the bytes that a campaign allows: for the whole file with `size`, and otherwise for its tensors. */
export function byteLimit(model: Dimensions, { bits, size }: Pick<BlockSettings, 'bits' | 'size'>): number {
  return size ?? Math.floor(((bits ?? defaultBlockBits(model)) * parameterCount(model)) / 8);
}

export function blocksInRow(grid: BlockGrid, cols: number): number {
  return Math.ceil(cols / grid.blockSize);
}

/** Returns the lengths of the gains that train: for each matrix those of its scales, then of any offsets. */
export function gainLengths(model: Dimensions, types: readonly TrainedTypeName[]): number[] {
  return matricesOf(model).flatMap(({ rows, cols }, index) => {
    const { grid } = trainedType(types[index] ?? 'Q8_0');
    const blocks = rows * blocksInRow(grid, cols);
    return hasOffsets(grid) ? [blocks, blocks] : [blocks];
  });
}
