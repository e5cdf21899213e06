/** Reads a GGUF header. No count in it is believed further than the file's bytes bear it out. */
import { statSync } from 'node:fs';
import { readRange } from '../../../formats/bytes.js';
import { aligned, VALUE_TYPES } from './gguf.js';

/** The largest tokenizers take some 35 MB. */
const MOST_HEADER_BYTES = 128 << 20;
/** Keys, tensors, dimensions and the items of lists, all together. */
const MOST_ITEMS = 4_000_000;
const READ_BYTES = 1 << 20;
/** Of each value type, by its number. Strings and lists have no one size. */
const VALUE_BYTES = [1, 1, 2, 2, 4, 4, 4, 1, undefined, undefined, 8, 8, 8];

/** Its message says what is wrong with the header, as in "it is cut off". */
export class GgufError extends Error {}

export interface GgufHeader {
  /** Strings, lists of strings, u32 and u64. A value of any other type is passed over, and stands as null. */
  readonly metadata: ReadonlyMap<string, string | string[] | number | bigint | null>;
  /** Each tensor's, from the start of the file. */
  readonly offsets: ReadonlyMap<string, number>;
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
    if (this.offset + count > MOST_HEADER_BYTES)
      throw new GgufError(`it is over the limit of ${MOST_HEADER_BYTES >> 20} MiB`);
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
    if ((this.items += Number(count)) > MOST_ITEMS)
      throw new GgufError(`it is over the limit of ${MOST_ITEMS} entries`);
    const items = [];
    while (items.length < count) items.push(read());
    return items;
  }

  value(): string | string[] | number | bigint | null {
    const type = this.u32();
    if (type === VALUE_TYPES.string) return this.text();
    if (type === VALUE_TYPES.u32) return this.u32();
    if (type === VALUE_TYPES.u64) return this.u64();
    const [itemType, count] = type === VALUE_TYPES.array ? [this.u32(), this.u64()] : [type, 1n];
    if (itemType === VALUE_TYPES.string) return this.repeat(count, () => this.text());
    const itemBytes = VALUE_BYTES[itemType];
    if (itemBytes === undefined) throw new GgufError(`it has a value of the unknown type ${itemType}`);
    this.take(itemBytes * Number(count));
    return null;
  }

  tensor(): [name: string, offset: number] {
    const name = this.text();
    this.repeat(BigInt(this.u32()), () => this.u64());
    this.u32();
    return [name, Number(this.u64())];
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
  const dataStart = aligned(reader.offset);
  return { metadata, offsets: new Map(tensors.map(([name, offset]) => [name, dataStart + offset])) };
}
