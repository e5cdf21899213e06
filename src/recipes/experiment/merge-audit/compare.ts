/** Compares a tensor before and after a merge, in chunks of bounded size. */
import { TritiumError } from '../../../errors.js';
import {
  allFinite,
  floatChunks,
  partOf,
  readFloats,
  type FloatEncoding,
  type FloatRun,
} from '../../../formats/float-arrays.js';
import { haveSameBytes } from '../../../models/ties.js';
import type { Update } from './adapter.js';
import { magnitudeAt, multiplyRow, transposeProduct, type LowRank } from './low-rank.js';
import type { Pair } from './pairs.js';
import { bitsOf, castThrough, isCastOf, possibleCasts, roundingBounds } from './precision.js';
import { FailedCheck, type SavedTensor } from './saved-tensors.js';

const CHUNK_ELEMENTS = 1 << 17;
/** Before it is added, an update may be rounded to BF16 four times: A, B, their product, and that times the scale. */
const UPDATE_ROUNDING = (1 + 2 ** -8) ** 4 - 1;
/** In F32 a GPU may still multiply in TF32, which cuts A and B to 11 bits. */
const F32_UPDATE_ROUNDING = (1 + 2 ** -10) ** 2 - 1 + 2 ** -16;
/** The most that F16 moves a value too small for its normal range. */
const F16_UNDERFLOW = 2 ** -25;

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

/** Returns whether the tensor is identical to the base's. If not, it is the base's cast to the merge's float types. */
export function compareNonTarget({ before, after }: Pair, merge: FloatEncoding): boolean {
  checkFinite(before);
  if (before.dtype === after.dtype && haveSameBytes(before, after)) return true;
  checkFinite(after);
  const [from, to] = [before.floats, after.floats];
  if (from && to && possibleCasts(merge, to.encoding).some((casts) => isCastOf(to, from, casts)))
    return false;
  const problem = `is not a target of the adapter, but differs between ${before.path} and ${after.path}`;
  throw new FailedCheck('non_target_changed', after.name, `${problem}; merge again from this base`);
}

export function targetFloats({ name, path, dtype, floats }: SavedTensor): FloatRun {
  if (floats) return floats;
  throw new TritiumError(
    'input',
    `${path}: the target ${name} is stored as ${dtype}, which the audit does not support; merge into the unquantised model`,
  );
}

function readFactors({ a, b, rank, transposed }: Update): LowRank {
  const [left, right] = [finite(b, readFloats(b.floats)), finite(a, readFloats(a.floats))];
  const product = { left, right, rank, cols: right.length / rank };
  return transposed ? transposeProduct(product) : product;
}

interface Row {
  readonly index: number;
  readonly base: Float32Array;
  /** What the merged row would be without an update: the base's, cast to the merge's float types. */
  readonly unmerged: Float32Array;
  readonly merged: Float32Array;
}

function* readRows({ before, after }: Pair, casts: readonly FloatEncoding[]): Generator<Row> {
  const [rows = 0, cols = 0] = after.shape;
  const rowsPerChunk = Math.ceil(CHUNK_ELEMENTS / cols);
  for (let first = 0; first < rows; first += rowsPerChunk) {
    const count = Math.min(rowsPerChunk, rows - first);
    const readChunk = (tensor: SavedTensor) =>
      finite(tensor, readFloats(partOf(targetFloats(tensor), first * cols, count * cols)));
    const [base, merged] = [readChunk(before), readChunk(after)];
    const unmerged = castThrough(base, casts);
    for (let row = 0; row < count; row++) {
      const rowOf = (chunk: Float32Array) => chunk.subarray(row * cols, (row + 1) * cols);
      yield { index: first + row, base: rowOf(base), unmerged: rowOf(unmerged), merged: rowOf(merged) };
    }
  }
}

function wrongUpdate(name: string, row: Row, col: number, scale: number, expected: number): FailedCheck {
  const { index, unmerged, merged } = row;
  // An F32 merge can be wrong in digits that BF16 does not have.
  const digits = merged[col]?.toPrecision(5) === expected.toPrecision(5) ? 9 : 5;
  const shown = (value = NaN) => Number(value.toPrecision(digits));
  const found = merged[col] === unmerged[col] ? "is still the base's" : 'is';
  return new FailedCheck(
    'wrong_update',
    name,
    `at [${index}, ${col}] ${found} ${shown(merged[col])}, but base + ${shown(scale)} x B x A is ${shown(expected)}; merge this adapter into this base once, with its own config`,
  );
}

export function compareTarget(pair: Pair, update: Update, merge: FloatEncoding): TargetMetrics {
  const { scale, rank } = update;
  const [from, to] = [targetFloats(pair.before).encoding, targetFloats(pair.after).encoding];
  const casts = possibleCasts(merge, to).at(-1) ?? [];
  const bounds = roundingBounds([...casts, ...(from === merge ? [] : ['f32' as const])]);
  const isAllF32 = [merge, to, update.a.floats.encoding, update.b.floats.encoding].every(
    (type) => type === 'f32',
  );
  const relative = Math.abs(scale) * (isAllF32 ? F32_UPDATE_ROUNDING : UPDATE_ROUNDING);
  // In F16, A, B, their product and the scaled product can each underflow. Factors are taken to be at most 1.
  const underflow = [from, merge, to].includes('f16')
    ? F16_UNDERFLOW * (1 + Math.abs(scale) * (1 + 2 * rank))
    : 0;
  const product = readFactors(update);
  const sums = new Float64Array(product.cols);
  const metrics = { elements: 0, changedElements: 0, largestDelta: 0, largestError: 0 };

  function compareRow(row: Row): void {
    const { index, base, unmerged, merged } = row;
    const [bits, baseBits] = [bitsOf(merged), bitsOf(base)];
    let { changedElements, largestDelta, largestError } = metrics;
    for (let col = 0; col < base.length; col++) {
      const delta = (merged[col] ?? NaN) - (unmerged[col] ?? NaN);
      const expected = scale * (sums[col] ?? NaN);
      const error = Math.abs((merged[col] ?? NaN) - (base[col] ?? NaN) - expected);
      let excess = error - underflow - (bounds[((bits[col] ?? 0) >> 23) & 0xff] ?? 0);
      // The base may have been rounded before the update was added, as well as after.
      if (unmerged[col] !== base[col]) excess -= bounds[((baseBits[col] ?? 0) >> 23) & 0xff] ?? 0;
      if (excess > 0 && excess > relative * magnitudeAt(product, index, col)) {
        throw wrongUpdate(pair.after.name, row, col, scale, (base[col] ?? NaN) + expected);
      }
      changedElements += Number(delta !== 0);
      if (Math.abs(delta) > largestDelta) largestDelta = Math.abs(delta);
      if (error > largestError) largestError = error;
    }
    Object.assign(metrics, { changedElements, largestDelta, largestError });
    metrics.elements += base.length;
  }

  for (const row of readRows(
    pair,
    [merge, to].filter((type) => type !== from),
  )) {
    multiplyRow(product, row.index, sums);
    compareRow(row);
  }
  return metrics;
}
