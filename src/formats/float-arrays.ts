/** Reads arrays of floats from files, widening them exactly to f32. */
import { TritiumError } from '../errors.js';
import { readInto } from './bytes.js';

export const FLOAT_BYTES = { f32: 4, f16: 2, bf16: 2 } as const;
export type FloatEncoding = keyof typeof FLOAT_BYTES;

/** The encoding of each safetensors dtype that can be read. */
export const FLOAT_ENCODINGS: ReadonlyMap<string, FloatEncoding> = new Map([
  ['F32', 'f32'],
  ['F16', 'f16'],
  ['BF16', 'bf16'],
]);

/** Consecutive floats in a file. */
export interface FloatRun {
  readonly path: string;
  readonly offset: number;
  readonly encoding: FloatEncoding;
  readonly count: number;
}

const CHUNK_ELEMENTS = 1 << 18;
const F32_EXPONENT = 0x7f800000;

let halfTable: Float32Array | undefined;

function widen(stored: Uint16Array, encoding: 'f16' | 'bf16'): Float32Array {
  const values = new Float32Array(stored.length);
  if (encoding === 'bf16') {
    const bits = new Int32Array(values.buffer);
    for (let index = 0; index < stored.length; index++) bits[index] = (stored[index] ?? 0) << 16;
  } else {
    const table = (halfTable ??= Float32Array.from({ length: 1 << 16 }, (_, bits) => fromHalf(bits)));
    for (let index = 0; index < stored.length; index++) values[index] = table[stored[index] ?? 0] ?? NaN;
  }
  return values;
}

function fill<Stored extends ArrayBufferView>(run: FloatRun, stored: Stored): Stored {
  if (readInto(run.path, run.offset, stored) === stored.byteLength) return stored;
  throw new TritiumError('altered', `${run.path} became shorter while it was being read; restore it`);
}

export function readFloats(run: FloatRun): Float32Array {
  return run.encoding === 'f32'
    ? fill(run, new Float32Array(run.count))
    : widen(fill(run, new Uint16Array(run.count)), run.encoding);
}

export function partOf(run: FloatRun, start: number, count: number): FloatRun {
  return { ...run, offset: run.offset + start * FLOAT_BYTES[run.encoding], count };
}

/** Reads the values in chunks, so that memory use stays bounded. */
export function* floatChunks(run: FloatRun): Generator<Float32Array> {
  for (let start = 0; start < run.count; start += CHUNK_ELEMENTS) {
    yield readFloats(partOf(run, start, Math.min(CHUNK_ELEMENTS, run.count - start)));
  }
}

export function allFinite(values: Float32Array): boolean {
  const bits = new Int32Array(values.buffer, values.byteOffset, values.length);
  for (let index = 0; index < bits.length; index++) {
    if (((bits[index] ?? 0) & F32_EXPONENT) === F32_EXPONENT) return false;
  }
  return true;
}

// The rest is IEEE half precision, for which Node 20 has no array.
const INFINITE = 0x7c00;
const single = new Float32Array(1);
const singleBits = new Uint32Array(single.buffer);

export function isFiniteHalf(bits: number): boolean {
  return (bits & INFINITE) !== INFINITE;
}

export function fromHalf(bits: number): number {
  const exponent = (bits >> 10) & 0x1f;
  const fraction = bits & 0x3ff;
  const sign = bits & 0x8000 ? -1 : 1;
  if (exponent === 0x1f) return fraction === 0 ? sign * Infinity : NaN;
  return sign * (exponent === 0 ? fraction * 2 ** -24 : (0x400 + fraction) * 2 ** (exponent - 25));
}

/** Returns the bits of the half nearest to an f32, with ties to even. Overflow and NaN become infinite. */
export function toHalf(value: number): number {
  single[0] = value;
  const bits = singleBits[0] ?? 0;
  const sign = (bits >>> 16) & 0x8000;
  const exponent = ((bits >>> 23) & 0xff) - 127 + 15;
  if (exponent >= 0x1f) return sign | INFINITE;
  if (exponent < -10) return sign;
  const significand = (bits & 0x7fffff) | 0x800000;
  const dropped = exponent > 0 ? 13 : 14 - exponent;
  const rounded = (significand + (1 << (dropped - 1)) - 1 + ((significand >>> dropped) & 1)) >>> dropped;
  // The significand's leading bit, and any carry out of it, add to the exponent.
  return sign | ((Math.max(exponent - 1, 0) << 10) + rounded);
}
