/**
 * Widens a model with zeros, so that blocks of 256 fit its rows. The padded model computes the same function.
 * Only a GGUF file is padded: the engines train the model at its own widths.
 */
import type { Dimensions, Widths } from '../records.js';
import { matricesOf, streamNormsOf, vectorsOf, type Matrix, type Vector } from '../tensors.js';
import type { BlockType } from './types.js';

const WIDE_BLOCK = 256;

/** One dimension of a tensor: `runs` stretches of `length` values, each followed by zeros up to `padded`. */
export interface Axis {
  readonly runs: number;
  readonly length: number;
  readonly padded: number;
}

export interface PaddedMatrix {
  readonly matrix: Matrix;
  readonly rows: Axis;
  readonly cols: Axis;
}

export interface PaddedVector {
  readonly vector: Vector;
  readonly axis: Axis;
  /** Multiplies the values. The zeros lower the stream's mean square, and its norms make up for that. */
  readonly factor: number;
}

export function widthsOf({ hidden, intermediate, heads }: Widths): Widths {
  return { hidden, intermediate, heads };
}

export function paddedLength({ runs, padded }: Axis): number {
  return runs * padded;
}

function roundUp(value: number, step: number): number {
  return Math.ceil(value / step) * step;
}

/**
 * Returns the widths with both the stream and the MLP padded. Without `ownHeadDim`, llama.cpp needs the query
 * heads to fill the stream, so each key head gets more of them.
 */
export function fullPadding(model: Dimensions, ownHeadDim: boolean): Widths {
  const intermediate = roundUp(model.intermediate, WIDE_BLOCK);
  // A wider stream needs a smaller epsilon, which q/k norms would share.
  if (model.qk_norm) return { ...widthsOf(model), intermediate };
  let hidden = roundUp(model.hidden, WIDE_BLOCK);
  if (ownHeadDim) return { hidden, intermediate, heads: model.heads };
  while (hidden % (model.kv_heads * model.head_dim) !== 0) hidden += WIDE_BLOCK;
  return { hidden, intermediate, heads: hidden / model.head_dim };
}

/** Query heads are padded within each key head's group, and every other dimension at its end. */
function axisOf(
  model: Dimensions,
  widths: Widths,
  isQueries: boolean,
  [length, padded]: [number, number],
): Axis {
  const runs = isQueries && widths.heads !== model.heads ? model.kv_heads : 1;
  return { runs, length: length / runs, padded: padded / runs };
}

export function paddedMatrices(model: Dimensions, widths: Widths): PaddedMatrix[] {
  const wide = matricesOf({ ...model, ...widths });
  return matricesOf(model).map((matrix, index) => {
    const { rows, cols } = wide[index] ?? matrix;
    return {
      matrix,
      rows: axisOf(model, widths, matrix.name.includes('q_proj'), [matrix.rows, rows]),
      cols: axisOf(model, widths, matrix.name.includes('o_proj'), [matrix.cols, cols]),
    };
  });
}

export function paddedVectors(model: Dimensions, widths: Widths): PaddedVector[] {
  const wide = vectorsOf({ ...model, ...widths });
  const streamNorms = streamNormsOf(model).length;
  return vectorsOf(model).map((vector, index) => ({
    vector,
    axis: axisOf(model, widths, vector.name.includes('q_proj'), [
      vector.length,
      (wide[index] ?? vector).length,
    ]),
    factor: index < streamNorms ? Math.sqrt(model.hidden / widths.hidden) : 1,
  }));
}

/** Whether a type can store rows of this axis. A block may end in zeros, but no weight may follow them in it. */
export function fitsAxis(type: BlockType, { runs, length, padded }: Axis): boolean {
  return padded % type.weights === 0 && length % (runs === 1 ? type.grid.groupSize : type.weights) === 0;
}

export function padValues(values: Float32Array, axis: Axis): Float32Array {
  const { runs, length, padded } = axis;
  if (length === padded) return values;
  const wide = new Float32Array(runs * padded);
  for (let run = 0; run < runs; run++)
    wide.set(values.subarray(run * length, (run + 1) * length), run * padded);
  return wide;
}

export function cropValues(values: Float32Array, { runs, length, padded }: Axis): Float32Array {
  if (length === padded) return values;
  const narrow = new Float32Array(runs * length);
  for (let run = 0; run < runs; run++)
    narrow.set(values.subarray(run * padded, run * padded + length), run * length);
  return narrow;
}

export function* padRows<Row>(rows: Iterable<Row>, { length, padded }: Axis, zeros: Row): Generator<Row> {
  let count = 0;
  for (const row of rows) {
    yield row;
    if (++count % length === 0) for (let added = length; added < padded; added++) yield zeros;
  }
}

export function* cropRows<Row>(rows: Iterable<Row>, { length, padded }: Axis): Generator<Row> {
  let index = 0;
  for (const row of rows) if (index++ % padded < length) yield row;
}
