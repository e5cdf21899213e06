/** Collections with an item for each file of a data set. They compress full blocks, to about a tenth of the objects' size. */
import { createRequire } from 'node:module';

const BLOCK_ITEMS = 512;

// These are loaded at the first full block, which most commands never reach.
const require = createRequire(import.meta.url);
const zlib = (): typeof import('node:zlib') => require('node:zlib') as typeof import('node:zlib');
const v8 = (): typeof import('node:v8') => require('node:v8') as typeof import('node:v8');

function pack(items: readonly unknown[]): Uint8Array {
  const { brotliCompressSync, constants } = zlib();
  const params = { [constants.BROTLI_PARAM_QUALITY]: 0 };
  // The result is part of a larger buffer, which a copy does not keep alive.
  return new Uint8Array(brotliCompressSync(v8().serialize(items), { params }));
}

function unpack(block: Uint8Array): unknown {
  return v8().deserialize(zlib().brotliDecompressSync(block));
}

/** A list of plain data that only grows. Reading it may give copies of the items. */
export class PackedList<Item> implements Iterable<Item> {
  private readonly blocks: Uint8Array[] = [];
  private tail: Item[] = [];

  get length(): number {
    return this.blocks.length * BLOCK_ITEMS + this.tail.length;
  }

  push(item: Item): void {
    if (this.tail.push(item) < BLOCK_ITEMS) return;
    this.blocks.push(pack(this.tail));
    this.tail = [];
  }

  *[Symbol.iterator](): Iterator<Item> {
    for (const block of this.blocks) yield* unpack(block) as Item[];
    yield* this.tail;
  }
}

/** Sorts as a walk does, in which a folder's entries come before the folder's next sibling. */
function walkOrder(path: string): string {
  // One NUL would not do, since it starts an escaped byte of a name.
  return path.replaceAll('/', '\0\0');
}

/**
 * A map from paths to plain data. Any order of use is correct, but it is small and fast only if most paths are set and
 * looked up in the order of a walk.
 */
export class PathMap<Value> implements Iterable<[string, Value]> {
  size = 0;
  /** Each holds the paths after the previous block's `last`, up to its own. */
  private readonly blocks: { readonly last: string; readonly bytes: Uint8Array }[] = [];
  /** The paths after the last block. */
  private tail = new Map<string, Value>();
  /** What was set after the block in which it belongs had been packed. */
  private readonly late = new Map<string, Value>();
  private opened: { readonly index: number; readonly values: Map<string, Value> } | undefined;

  has(path: string): boolean {
    return this.holderOf(path).has(path);
  }

  get(path: string): Value | undefined {
    return this.holderOf(path).get(path);
  }

  set(path: string, value: Value): void {
    const holder = this.holderOf(path);
    if (!holder.has(path)) this.size++;
    (holder === this.tail ? holder : this.late).set(path, value);
    if (this.tail.size < BLOCK_ITEMS) return;
    const last = [...this.tail.keys()].map(walkOrder).reduce((left, right) => (left > right ? left : right));
    this.blocks.push({ last, bytes: pack([...this.tail]) });
    this.tail = new Map();
  }

  *[Symbol.iterator](): Iterator<[string, Value]> {
    for (const { bytes } of this.blocks)
      for (const entry of unpack(bytes) as [string, Value][]) if (!this.late.has(entry[0])) yield entry;
    yield* this.late;
    yield* this.tail;
  }

  /** Returns the map that has the path, if any does. */
  private holderOf(path: string): Map<string, Value> {
    if (this.blocks.length === 0) return this.tail;
    if (this.late.has(path)) return this.late;
    if (this.opened?.values.has(path)) return this.opened.values;
    const order = walkOrder(path);
    let [index, end] = [0, this.blocks.length];
    while (index < end) {
      const middle = (index + end) >> 1;
      if ((this.blocks[middle]?.last ?? '') < order) index = middle + 1;
      else end = middle;
    }
    const block = this.blocks[index];
    if (!block) return this.tail;
    if (this.opened?.index !== index)
      this.opened = { index, values: new Map(unpack(block.bytes) as [string, Value][]) };
    return this.opened.values;
  }
}
