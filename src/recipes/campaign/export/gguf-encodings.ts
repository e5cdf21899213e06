/** Chooses the type in which a GGUF file stores a matrix: the smallest that is faithful to it. */
import { isDeepStrictEqual } from 'node:util';
import { TritiumError } from '../../../errors.js';
import { bytesOf } from '../../../formats/bytes.js';
import { fromHalf, isFiniteHalf, toHalf } from '../../../formats/float-arrays.js';
import type { BlockGrid, FilePosition } from '../engine/engine.js';
import { pieceOf, readBlockRows, type Blocks } from '../formats/blocks/encoding.js';
import { levelPacker, maxLevelOf, type LevelRow } from '../formats/blocks/levels.js';
import { blockCodec } from '../formats/blocks/packing.js';
import { F16 } from '../formats/stock/names.js';
import { tensorOf, type Model } from '../model/model.js';
import { padValues, type PaddedMatrix } from '../rules/blocks/padding.js';
import { blockType, TRAINED_TYPES, trainedType, type TensorType } from '../rules/blocks/types.js';
import { mapRows, matrixWeights } from './weights.js';

export interface Encoding {
  readonly type: TensorType;
  readonly exact: boolean;
  /** Yields the bytes of the model's own rows, with their columns padded. */
  rows(): Iterable<Buffer>;
}

const Q8_0 = blockType('Q8_0');
const MAX_BYTE_LEVEL = maxLevelOf(Q8_0);

function toFiniteHalf(value: number, name: string): number {
  const bits = toHalf(value);
  if (isFiniteHalf(bits)) return bits;
  throw new TritiumError('input', `${name} has a weight too large for F16; export with --format hf`);
}

function roundedToHalves(values: Float32Array, name: string): Buffer {
  const halves = new Uint16Array(values.length);
  for (let col = 0; col < values.length; col++) halves[col] = toFiniteHalf(values[col] ?? 0, name);
  return bytesOf(halves);
}

function roundedToBytes(values: Float32Array, name: string): LevelRow {
  const group = Q8_0.weights;
  const levels = new Int8Array(values.length);
  const scales = new Uint16Array(values.length / group);
  for (let first = 0; first < values.length; first += group) {
    let largest = 0;
    for (let col = first; col < first + group; col++) largest = Math.max(largest, Math.abs(values[col] ?? 0));
    if (largest === 0) continue;
    // The scale is rounded up, so that no level overflows.
    const nearest = toFiniteHalf(largest / MAX_BYTE_LEVEL, name);
    const bits = fromHalf(nearest) * MAX_BYTE_LEVEL < largest ? nearest + 1 : nearest;
    const scale = fromHalf(bits);
    scales[first / group] = bits;
    for (let col = first; col < first + group; col++) levels[col] = Math.round((values[col] ?? 0) / scale);
  }
  return { levels, scales, group };
}

function inOwnBlocks(
  source: FilePosition & { readonly grid: BlockGrid },
  { matrix, cols }: PaddedMatrix,
): Encoding {
  const type = TRAINED_TYPES.map(trainedType).find(({ grid }) => isDeepStrictEqual(grid, source.grid));
  if (!type) throw new RangeError(`no trained type has the grid of ${matrix.name}`);
  const codec = blockCodec(type);
  const pack = (row: Blocks) =>
    Buffer.concat(
      Array.from({ length: cols.runs }, (_, run) => codec.pack(pieceOf(row, run, cols.runs), cols.padded)),
    );
  return { type, exact: true, rows: () => mapRows(readBlockRows(source, type.grid, matrix), pack) };
}

/** Ternary planes are never padded. `forGpu` takes Q2_0 for one plane, since CUDA and Metal lack TQ1_0. */
export function chooseEncoding(model: Model, padded: PaddedMatrix, forGpu: boolean): Encoding {
  const { name, cols } = padded.matrix;
  const source = tensorOf(model, name);
  if (source.encoding === 'blocks') return inOwnBlocks(source, padded);
  const weights = matrixWeights(model, padded.matrix);
  const { grid } = weights;
  const exactType =
    grid &&
    ([forGpu ? 'Q2_0' : 'TQ1_0', 'Q4_0', 'Q5_0', 'Q8_0'] as const)
      .map(blockType)
      .find(
        (type) =>
          grid.maxLevel <= maxLevelOf(type) &&
          cols % type.weights === 0 &&
          (grid.group >= cols || grid.group % type.weights === 0),
      );
  if (exactType)
    return { type: exactType, exact: true, rows: () => mapRows(grid.rows(), levelPacker(exactType, cols)) };
  if (weights.quantised && cols % Q8_0.weights === 0) {
    const rounded = () => mapRows(weights.values(), (values) => roundedToBytes(values, name));
    return { type: Q8_0, exact: false, rows: () => mapRows(rounded(), levelPacker(Q8_0, cols)) };
  }
  const round = (values: Float32Array) => roundedToHalves(padValues(values, padded.cols), name);
  return { type: F16, exact: grid?.maxLevel === 1, rows: () => mapRows(weights.values(), round) };
}
