/** Lays out and reads GGUF headers, version 3. */
import { statSync } from 'node:fs';
import { bytesOf, countedText, readRange, u32, u64 } from '../../../formats/bytes.js';
import { aligned, GGUF_ALIGNMENT } from '../rules/blocks/sizes.js';

const GGUF_VERSION = 3;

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

const VALUE_TYPES = { u32: 4, i32: 5, f32: 6, bool: 7, string: 8, array: 9, u64: 10 } as const;

export interface GgufTensor {
  readonly name: string;
  /** The fastest-varying dimension comes first, so a matrix has `[cols, rows]`. */
  readonly dimensions: readonly number[];
  readonly type: number;
  readonly bytes: number;
}

export interface GgufLayout {
  /** Everything before the first tensor, padding included. */
  readonly header: Buffer;
  /** Offsets count from the start of the file. */
  readonly tensors: readonly (GgufTensor & { readonly offset: number })[];
  readonly fileBytes: number;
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
export function layOutGguf(
  metadata: Readonly<Record<string, GgufValue>>,
  tensors: readonly GgufTensor[],
): GgufLayout {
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

/** The largest tokenizers take some 35 MB. */
const MAX_HEADER_BYTES = 128 << 20;
/** Limits the keys, tensors, dimensions and list items together. Counts are also checked against the file's size. */
const MAX_ITEMS = 4_000_000;
const READ_BYTES = 1 << 20;
/** How each type of number is stored, by the type's number. */
const NUMBER_ARRAYS = new Map(
  Object.entries({
    0: Uint8Array,
    1: Int8Array,
    2: Uint16Array,
    3: Int16Array,
    4: Uint32Array,
    5: Int32Array,
    6: Float32Array,
    7: Uint8Array,
    10: BigUint64Array,
    11: BigInt64Array,
    12: Float64Array,
  }),
);

/** A damaged header. The message is a clause, such as "it is cut off". */
export class GgufError extends Error {}

/** Integers of 64 bits are bigints, and a list of numbers or booleans is a typed array. */
type ReadValue = string | string[] | boolean | number | bigint | ArrayBufferView;
type ListedTensor = Omit<GgufTensor, 'name' | 'bytes'> & { readonly offset: number };

export interface GgufHeader {
  readonly metadata: ReadonlyMap<string, ReadValue>;
  /** By name. Offsets count from the start of the file. */
  readonly tensors: ReadonlyMap<string, ListedTensor>;
}

class HeaderReader {
  offset = 0;
  private items = 0;
  private buffered: Buffer = Buffer.alloc(0);
  private readonly size: number;

  constructor(private readonly path: string) {
    this.size = statSync(path).size;
  }

  take(count: number): Buffer {
    if (this.offset + count > this.size) throw new GgufError('it is cut off');
    if (this.offset + count > MAX_HEADER_BYTES)
      throw new GgufError(`it is over the limit of ${MAX_HEADER_BYTES >> 20} MiB`);
    if (count > this.buffered.length)
      this.buffered = readRange(this.path, this.offset, Math.max(count, Math.min(READ_BYTES, this.size)));
    if (count > this.buffered.length) throw new GgufError('it shrank while it was read');
    const taken = this.buffered.subarray(0, count);
    this.buffered = this.buffered.subarray(count);
    this.offset += count;
    return taken;
  }

  u32(): number {
    return this.take(4).readUInt32LE();
  }

  u64(): bigint {
    return this.take(8).readBigUInt64LE();
  }

  text(): string {
    return this.take(Number(this.u64())).toString();
  }

  repeat<Item>(count: bigint, read: () => Item): Item[] {
    if ((this.items += Number(count)) > MAX_ITEMS)
      throw new GgufError(`it is over the limit of ${MAX_ITEMS} entries`);
    const items = [];
    while (items.length < count) items.push(read());
    return items;
  }

  value(): ReadValue {
    const type = this.u32();
    if (type === VALUE_TYPES.string) return this.text();
    const [itemType, count] = type === VALUE_TYPES.array ? [this.u32(), this.u64()] : [type, 1n];
    if (itemType === VALUE_TYPES.string) return this.repeat(count, () => this.text());
    const Numbers = NUMBER_ARRAYS.get(String(itemType));
    if (!Numbers) throw new GgufError(`it has a value of the unknown type ${itemType}`);
    // The copy is aligned for its type.
    const values = new Numbers(new Uint8Array(this.take(Numbers.BYTES_PER_ELEMENT * Number(count))).buffer);
    if (type === VALUE_TYPES.array) return values;
    return type === VALUE_TYPES.bool ? values[0] !== 0 : (values[0] ?? 0);
  }

  tensor(): ListedTensor & { readonly name: string } {
    const name = this.text();
    const dimensions = this.repeat(BigInt(this.u32()), () => Number(this.u64()));
    return { name, dimensions, type: this.u32(), offset: Number(this.u64()) };
  }
}

export function readGgufHeader(path: string): GgufHeader {
  const reader = new HeaderReader(path);
  if (reader.take(4).toString('latin1') !== 'GGUF') throw new GgufError('it does not start with GGUF');
  const version = reader.u32();
  // Version 3 only added big-endian files.
  if (version !== 2 && version !== 3) throw new GgufError(`it has version ${version}`);
  const [tensorCount, keyCount] = [reader.u64(), reader.u64()];
  const metadata = new Map(reader.repeat(keyCount, () => [reader.text(), reader.value()] as const));
  const tensors = reader.repeat(tensorCount, () => reader.tensor());
  const alignment = metadata.get('general.alignment') ?? GGUF_ALIGNMENT;
  if (typeof alignment !== 'number' || !Number.isInteger(Math.log2(alignment)) || alignment < 1)
    throw new GgufError('its alignment is no power of two');
  const dataStart = Math.ceil(reader.offset / alignment) * alignment;
  return {
    metadata,
    tensors: new Map(
      tensors.map(({ name, ...tensor }) => [name, { ...tensor, offset: dataStart + tensor.offset }]),
    ),
  };
}
