/** Reads arrays of floats from files, widening them exactly to f32. */
import { TritiumError } from '../errors.js';
import { readInto } from './bytes.js';
import { fromHalf } from './half.js';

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
