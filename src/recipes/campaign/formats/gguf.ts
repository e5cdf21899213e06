/** The GGUF container, version 3, as far as artifacts and their exports use it. */
import { bytesOf, countedText, u32, u64 } from '../../../formats/bytes.js';

const GGUF_VERSION = 3;
export const GGUF_ALIGNMENT = 32;

/** A number is stored as a u32 and a bigint as a u64. */
export type GgufValue =
  | string
  | number
  | bigint
  | boolean
  | { readonly f32: number }
  | readonly string[]
  | Int32Array
  | Float32Array;

export const VALUE_TYPES = { u32: 4, i32: 5, f32: 6, bool: 7, string: 8, array: 9, u64: 10 } as const;

export interface GgufTensor {
  readonly name: string;
  /** Fastest first, so a matrix has `[cols, rows]`. */
  readonly dimensions: readonly number[];
  readonly type: number;
  readonly bytes: number;
}

export interface GgufLayout<Tensor> {
  /** Everything before the first tensor, padding included. */
  readonly header: Buffer;
  /** Offsets count from the start of the file. */
  readonly tensors: readonly (Tensor & { readonly offset: number })[];
  readonly fileBytes: number;
}

export function aligned(offset: number): number {
  return Math.ceil(offset / GGUF_ALIGNMENT) * GGUF_ALIGNMENT;
}

function typedValue(value: GgufValue): Buffer[] {
  if (typeof value === 'string') return [u32(VALUE_TYPES.string), countedText(value)];
  if (typeof value === 'number') return [u32(VALUE_TYPES.u32), u32(value)];
  if (typeof value === 'bigint') return [u32(VALUE_TYPES.u64), u64(value)];
  if (typeof value === 'boolean') return [u32(VALUE_TYPES.bool), Buffer.of(Number(value))];
  if ('f32' in value) return [u32(VALUE_TYPES.f32), bytesOf(Float32Array.of(value.f32))];
  const [type, items] = ArrayBuffer.isView(value)
    ? [value instanceof Int32Array ? VALUE_TYPES.i32 : VALUE_TYPES.f32, bytesOf(value)]
    : [VALUE_TYPES.string, Buffer.concat(value.map(countedText))];
  return [u32(VALUE_TYPES.array), u32(type), u64(value.length), items];
}

/** Keys go in sorted order, and no padding follows the last tensor. */
export function layOutGguf<Tensor extends GgufTensor>(
  metadata: Readonly<Record<string, GgufValue>>,
  tensors: readonly Tensor[],
): GgufLayout<Tensor> {
  let dataBytes = 0;
  const placed = tensors.map((tensor) => {
    const offset = aligned(dataBytes);
    dataBytes = offset + tensor.bytes;
    return { ...tensor, offset };
  });
  const entries = Object.entries(metadata).sort(([left], [right]) => (left < right ? -1 : 1));
  const unpadded = Buffer.concat([
    Buffer.from('GGUF'),
    u32(GGUF_VERSION),
    u64(tensors.length),
    u64(entries.length),
    ...entries.flatMap(([key, value]) => [countedText(key), ...typedValue(value)]),
    ...placed.flatMap(({ name, dimensions, type, offset }) => [
      countedText(name),
      u32(dimensions.length),
      ...dimensions.map(u64),
      u32(type),
      u64(offset),
    ]),
  ]);
  const header = Buffer.concat([unpadded], aligned(unpadded.length));
  return {
    header,
    tensors: placed.map((tensor) => ({ ...tensor, offset: header.length + tensor.offset })),
    fileBytes: header.length + dataBytes,
  };
}
