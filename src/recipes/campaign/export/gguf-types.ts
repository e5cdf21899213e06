/** Picks the smallest stock type that is faithful to a matrix, and encodes its rows in it. */
import { TritiumError } from '../../../errors.js';
import { bytesOf } from '../../../formats/bytes.js';
import { fromHalf, isFiniteHalf, toHalf } from '../../../formats/half.js';
import { BLOCK_TYPES, packRow, Q8_0, type LevelRow } from '../formats/gguf-blocks.js';
import type { Matrix } from '../rules/tensors.js';
import { mapRows, type MatrixWeights } from './weights.js';

export interface StockType {
  readonly name: string;
  readonly id: number;
  readonly fileType: number;
  readonly weights: number;
  readonly bytes: number;
}

export const F32: StockType = { name: 'F32', id: 0, fileType: 0, weights: 1, bytes: 4 };
const F16: StockType = { name: 'F16', id: 1, fileType: 1, weights: 1, bytes: 2 };

export interface Encoding {
  readonly type: StockType;
  readonly exact: boolean;
  rows(): Iterable<Buffer>;
}

function halfOf(value: number, name: string): number {
  const bits = toHalf(value);
  if (isFiniteHalf(bits)) return bits;
  throw new TritiumError('input', `${name} has a weight too large for F16; export with --format hf`);
}

function roundedToHalves(values: Float32Array, name: string): Buffer {
  const halves = new Uint16Array(values.length);
  for (let col = 0; col < values.length; col++) halves[col] = halfOf(values[col] ?? 0, name);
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
    const nearest = halfOf(largest / Q8_0.mostLevel, name);
    const bits = fromHalf(nearest) * Q8_0.mostLevel < largest ? nearest + 1 : nearest;
    const scale = fromHalf(bits);
    scales[first / group] = bits;
    for (let col = first; col < first + group; col++) levels[col] = Math.round((values[col] ?? 0) / scale);
  }
  return { levels, scales, group };
}

export function encodingFor(weights: MatrixWeights, { name, cols }: Matrix): Encoding {
  const { grid } = weights;
  const exactType =
    grid &&
    BLOCK_TYPES.find(
      (type) =>
        grid.mostLevel <= type.mostLevel &&
        cols % type.weights === 0 &&
        (grid.group >= cols || grid.group % type.weights === 0),
    );
  if (exactType)
    return {
      type: exactType,
      exact: true,
      rows: () => mapRows(grid.rows(), (row) => packRow(exactType, row)),
    };
  if (weights.quantised && cols % Q8_0.weights === 0) {
    const encode = (values: Float32Array) => packRow(Q8_0, roundedToBytes(values, name));
    return { type: Q8_0, exact: false, rows: () => mapRows(weights.values(), encode) };
  }
  return {
    type: F16,
    exact: grid?.mostLevel === 1,
    rows: () => mapRows(weights.values(), (values) => roundedToHalves(values, name)),
  };
}
