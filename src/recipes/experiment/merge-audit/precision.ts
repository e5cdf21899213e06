/** The float types that a merge passed through, and how far rounding to them can move a weight. */
import { bytesOf } from '../../../formats/bytes.js';
import {
  floatChunks,
  fromHalf,
  toHalf,
  type FloatEncoding,
  type FloatRun,
} from '../../../formats/float-arrays.js';

const FORMATS = {
  f32: { significantBits: 24, minExponent: -126 },
  f16: { significantBits: 11, minExponent: -14 },
  bf16: { significantBits: 8, minExponent: -126 },
};

/** Returns the values rounded to the nearest of that type, with ties to even, as torch casts them. */
function rounded(values: Float32Array, encoding: FloatEncoding): Float32Array {
  if (encoding === 'f32') return values;
  const result = new Float32Array(values.length);
  if (encoding === 'f16') {
    for (let index = 0; index < values.length; index++)
      result[index] = fromHalf(toHalf(values[index] ?? NaN));
    return result;
  }
  const [from, to] = [bitsOf(values), bitsOf(result)];
  for (let index = 0; index < from.length; index++) {
    const bits = from[index] ?? 0;
    to[index] = (bits + 0x7fff + ((bits >> 16) & 1)) & ~0xffff;
  }
  return result;
}

export function bitsOf(values: Float32Array): Int32Array {
  return new Int32Array(values.buffer, values.byteOffset, values.length);
}

export function castThrough(values: Float32Array, casts: readonly FloatEncoding[]): Float32Array {
  return casts.reduce(rounded, values);
}

/** Whether `after` is `before` cast to each of these types in turn. Both have the same length. */
export function isCastOf(after: FloatRun, before: FloatRun, casts: readonly FloatEncoding[]): boolean {
  const found = floatChunks(after);
  for (const chunk of floatChunks(before)) {
    if (!bytesOf(castThrough(chunk, casts)).equals(bytesOf(found.next().value as Float32Array))) return false;
  }
  return true;
}

/**
 * Returns the narrowest type that holds all the merged targets, which is taken as the type of the merge. It can be
 * narrower than the stored type, as when a model is merged in BF16 and saved in F32.
 */
export function mergeType(targets: readonly FloatRun[]): FloatEncoding {
  const holdsAll = (type: FloatEncoding) =>
    targets.every((run) => run.encoding === type || isCastOf(run, run, [type]));
  return (['bf16', 'f16'] as const).find(holdsAll) ?? 'f32';
}

/**
 * Lists the series of casts that may lead from a tensor of the base to its stored form. The last is the longest: a
 * BF16 result may have been loaded and merged in F16 first.
 */
export function possibleCasts(merge: FloatEncoding, stored: FloatEncoding): FloatEncoding[][] {
  const viaHalf: FloatEncoding[][] = merge === 'bf16' ? [['f16', merge, stored]] : [];
  return [[stored], [merge, stored], ...viaHalf];
}

/** Returns the most that rounding to each of these types can add up to, by the exponent field of an f32. */
export function roundingBounds(casts: readonly FloatEncoding[]): Float64Array {
  return Float64Array.from({ length: 256 }, (_, field) => {
    const halfGap = (type: FloatEncoding) =>
      2 ** (Math.max(field - 127, FORMATS[type].minExponent) - FORMATS[type].significantBits);
    return [...new Set(casts)].reduce((total, type) => total + halfGap(type), 0);
  });
}
