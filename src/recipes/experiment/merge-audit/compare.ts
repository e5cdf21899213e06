/** Compares a tensor before and after a merge, in chunks of bounded size. */
import { readRange } from '../../../formats/bytes.js';
import { allFinite, floatChunks, partOf, readFloats, type FloatRun } from '../../../formats/float-arrays.js';
import type { Update } from './adapter.js';
import { magnitudeAt, multiplyRow, transposeProduct, type LowRank } from './low-rank.js';
import { FailedCheck, type SavedTensor } from './saved-tensors.js';

const CHUNK_BYTES = 1 << 19;
const CHUNK_ELEMENTS = 1 << 17;
/** Before it is added, an update may be rounded to BF16 four times: A, B, their product, and that times the scale. */
const UPDATE_ROUNDING = (1 + 2 ** -8) ** 4 - 1;
/** Half the gap between neighbouring BF16 values, by the exponent field. */
const HALF_GAPS = Float64Array.from({ length: 256 }, (_, exponent) => 2 ** (Math.max(1, exponent) - 127 - 8));

export interface Pair {
  readonly before: SavedTensor;
  readonly after: SavedTensor;
}

export interface TargetMetrics {
  elements: number;
  changedElements: number;
  /** The largest |merged - base|. */
  largestDelta: number;
  /** The largest |merged - (base + scale x B x A)|. */
  largestError: number;
}

function finite({ name, path }: SavedTensor, values: Float32Array): Float32Array {
  if (allFinite(values)) return values;
  throw new FailedCheck('not_finite', name, `holds a NaN or an infinity in ${path}; do not use that file`);
}

function checkFinite(tensor: SavedTensor): void {
  for (const chunk of tensor.floats ? floatChunks(tensor.floats) : []) finite(tensor, chunk);
}

export function compareNonTarget({ before, after }: Pair): void {
  checkFinite(before);
  for (let start = 0; start < before.bytes; start += CHUNK_BYTES) {
    const readChunk = ({ path, offset, bytes }: SavedTensor) =>
      readRange(path, offset + start, Math.min(CHUNK_BYTES, bytes - start));
    if (readChunk(before).equals(readChunk(after))) continue;
    checkFinite(after);
    const problem = `is not a target of the adapter, but differs between ${before.path} and ${after.path}`;
    throw new FailedCheck('non_target_changed', after.name, `${problem}; merge again from this base`);
  }
}

function bf16Run({ name, dtype, floats }: SavedTensor): FloatRun {
  if (floats?.encoding === 'bf16') return floats;
  const problem = `is a target, and is stored as ${dtype}; keep the base and save the merge in BF16`;
  throw new FailedCheck('target_not_bf16', name, problem);
}

function readFactors({ a, b, rank, transposed }: Update): LowRank {
  const [left, right] = [finite(b, readFloats(b.floats)), finite(a, readFloats(a.floats))];
  const product = { left, right, rank, cols: right.length / rank };
  return transposed ? transposeProduct(product) : product;
}

interface Row {
  readonly index: number;
  readonly base: Float32Array;
  readonly merged: Float32Array;
}

function* readRows({ before, after }: Pair): Generator<Row> {
  const [rows = 0, cols = 0] = after.shape;
  const rowsPerChunk = Math.ceil(CHUNK_ELEMENTS / cols);
  for (let first = 0; first < rows; first += rowsPerChunk) {
    const count = Math.min(rowsPerChunk, rows - first);
    const readChunk = (tensor: SavedTensor) =>
      finite(tensor, readFloats(partOf(bf16Run(tensor), first * cols, count * cols)));
    const [base, merged] = [readChunk(before), readChunk(after)];
    for (let row = 0; row < count; row++) {
      const [start, end] = [row * cols, (row + 1) * cols];
      yield { index: first + row, base: base.subarray(start, end), merged: merged.subarray(start, end) };
    }
  }
}

function wrongUpdate(name: string, row: Row, col: number, scale: number, expected: number): FailedCheck {
  const { index, base, merged } = row;
  const shown = (value = NaN) => Number(value.toPrecision(5));
  const found = merged[col] === base[col] ? "is still the base's" : 'is';
  return new FailedCheck(
    'wrong_update',
    name,
    `at [${index}, ${col}] ${found} ${shown(merged[col])}, but base + ${shown(scale)} x B x A is ${shown(expected)}; merge this adapter into this base once, with its own config`,
  );
}

export function compareTarget(pair: Pair, update: Update): TargetMetrics {
  const { scale } = update;
  const product = readFactors(update);
  const sums = new Float64Array(product.cols);
  const metrics = { elements: 0, changedElements: 0, largestDelta: 0, largestError: 0 };

  function compareRow(row: Row): void {
    const { index, base, merged } = row;
    const bits = new Int32Array(merged.buffer, merged.byteOffset, merged.length);
    let { changedElements, largestDelta, largestError } = metrics;
    for (let col = 0; col < base.length; col++) {
      const delta = (merged[col] ?? NaN) - (base[col] ?? NaN);
      const expected = scale * (sums[col] ?? NaN);
      const error = Math.abs(delta - expected);
      const excess = error - (HALF_GAPS[((bits[col] ?? 0) >> 23) & 0xff] ?? 0);
      if (excess > 0 && excess > UPDATE_ROUNDING * Math.abs(scale) * magnitudeAt(product, index, col)) {
        throw wrongUpdate(pair.after.name, row, col, scale, (base[col] ?? NaN) + expected);
      }
      changedElements += Number(delta !== 0);
      if (Math.abs(delta) > largestDelta) largestDelta = Math.abs(delta);
      if (error > largestError) largestError = error;
    }
    Object.assign(metrics, { changedElements, largestDelta, largestError });
    metrics.elements += base.length;
  }

  for (const row of readRows(pair)) {
    multiplyRow(product, row.index, sums);
    compareRow(row);
  }
  return metrics;
}
