/** Packs rows into llama.cpp's block types, and unpacks them. */
import type { BlockType } from '../../rules/blocks/types.js';
import { emptyBlocks, type Blocks } from './encoding.js';
import { BLOCK_LAYOUTS, type Field } from './layouts.js';

const SIGN_BIT = 0x8000;

/** Moves one part of the blocks, such as the codes, between an array of bytes and whole packed blocks. */
interface PartCodec {
  /** `packed` must start as zeros. */
  pack(values: Uint8Array | Int8Array, packed: Uint8Array): void;
  /** `values` must start as zeros. */
  unpack(packed: Uint8Array, values: Uint8Array | Int8Array): void;
}

/** A field, with the byte and the bit of each of its values worked out. */
function placeField({ at, bits, stride, from = 0, to = 0, only }: Field, perBlock: number) {
  const [first, count] = only ?? [0, perBlock];
  const perByte = Math.floor(8 / bits);
  const runOf = (index: number) => Math.floor(index / stride);
  return {
    first,
    from,
    mask: 2 ** bits - 1,
    bytes: Uint8Array.from(
      { length: count },
      (_, index) => at + Math.floor(runOf(index) / perByte) * stride + (index % stride),
    ),
    shifts: Uint8Array.from({ length: count }, (_, index) => to + (runOf(index) % perByte) * bits),
  };
}

function fieldCodec(fields: readonly Field[], perBlock: number, blockBytes: number, bias: number): PartCodec {
  const placed = fields.map((field) => placeField(field, perBlock));
  return {
    pack(values, packed) {
      for (const { first, from, mask, bytes, shifts } of placed) {
        for (let at = 0, start = first; start < values.length; at += blockBytes, start += perBlock) {
          for (let index = 0; index < bytes.length; index++) {
            const byte = at + (bytes[index] ?? 0);
            const bits = (((values[start + index] ?? 0) + bias) >> from) & mask;
            packed[byte] = (packed[byte] ?? 0) | (bits << (shifts[index] ?? 0));
          }
        }
      }
    },
    unpack(packed, values) {
      // The arrays wrap, so the fields can be added to the negated bias in any order.
      if (bias !== 0) values.fill(-bias);
      for (const { first, from, mask, bytes, shifts } of placed) {
        for (let at = 0, start = first; start < values.length; at += blockBytes, start += perBlock) {
          for (let index = 0; index < bytes.length; index++) {
            const bits = ((packed[at + (bytes[index] ?? 0)] ?? 0) >> (shifts[index] ?? 0)) & mask;
            values[start + index] = (values[start + index] ?? 0) + (bits << from);
          }
        }
      }
    },
  };
}

const TRITS_PER_BYTE = 5;

/** For each byte of TQ1_0's codes: its first trit, the distance to each next one, and how many it has. */
const TRIT_BYTES = [
  { start: 0, stride: 32, trits: 5 },
  { start: 160, stride: 16, trits: 5 },
  { start: 240, stride: 4, trits: 4 },
].flatMap(({ start, stride, trits }) =>
  Array.from({ length: stride }, (_, byte) => ({ first: start + byte, stride, trits })),
);

/** A byte holds its trits as a fraction of 256, so that a reader gets each one by multiplying by 3. */
function tritCodec({ weights, bytes }: BlockType): PartCodec {
  return {
    pack(values, packed) {
      for (let at = 0, start = 0; start < values.length; at += bytes, start += weights) {
        TRIT_BYTES.forEach(({ first, stride, trits }, byte) => {
          let number = 0;
          for (let digit = 0; digit < TRITS_PER_BYTE; digit++)
            number = 3 * number + (digit < trits ? (values[start + first + digit * stride] ?? 0) : 0);
          packed[at + byte] = Math.ceil((number * 256) / 3 ** TRITS_PER_BYTE);
        });
      }
    },
    unpack(packed, values) {
      for (let at = 0, start = 0; start < values.length; at += bytes, start += weights) {
        TRIT_BYTES.forEach(({ first, stride, trits }, byte) => {
          for (let digit = 0, rest = packed[at + byte] ?? 0; digit < trits; digit++, rest = (3 * rest) & 0xff)
            values[start + first + digit * stride] = (3 * rest) >> 8;
        });
      }
    },
  };
}

/** For a type whose multipliers are all 1. */
const ONES: PartCodec = { pack: () => undefined, unpack: (_, values) => void values.fill(1) };

export interface BlockCodec {
  /** Packs one row into `cols` columns. Columns that the row lacks get the value zero. */
  pack(row: Blocks, cols: number): Buffer;
  /** Unpacks whole blocks, which may span many rows. */
  unpack(packed: Buffer): Blocks;
}

export function blockCodec(type: BlockType): BlockCodec {
  const { grid, weights, bytes } = type;
  const layout = BLOCK_LAYOUTS[type.name];
  const groups = weights / grid.groupSize;
  const codeBias = layout.storesLevels ? (grid.levels[0] ?? 0) : 0;
  const codes =
    layout.codes === 'trits' ? tritCodec(type) : fieldCodec(layout.codes, weights, bytes, codeBias);
  const groupCodec = (fields?: readonly Field[], bias = 0) =>
    fields ? fieldCodec(fields, groups, bytes, bias) : ONES;
  const multipliers = groupCodec(layout.multipliers, layout.multiplierBias);
  const offsetMultipliers = groupCodec(layout.offsetMultipliers);
  const { scale: scaleAt, offset: offsetAt = 0 } = layout;
  const offsetSign = layout.addsOffset ? SIGN_BIT : 0;

  /** Completes a short last block with groups whose multipliers are zero. */
  function inWholeBlocks(row: Blocks): Blocks {
    if (row.codes.length % weights === 0) return row;
    const whole = emptyBlocks(grid, row.scales.length * weights);
    for (const part of ['multipliers', 'offsetMultipliers', 'codes'] as const) whole[part].set(row[part]);
    return { ...whole, scales: row.scales, offsets: row.offsets };
  }

  return {
    pack(short, cols) {
      const row = inWholeBlocks(short);
      // Any further blocks stay all zeros, and so have a scale of zero.
      const packed = Buffer.alloc((cols / weights) * bytes);
      row.scales.forEach((bits, block) => packed.writeUInt16LE(bits, block * bytes + scaleAt));
      row.offsets.forEach((bits, block) => packed.writeUInt16LE(bits ^ offsetSign, block * bytes + offsetAt));
      multipliers.pack(row.multipliers, packed);
      offsetMultipliers.pack(row.offsetMultipliers, packed);
      codes.pack(row.codes, packed);
      return packed;
    },
    unpack(packed) {
      const blocks = emptyBlocks(grid, (packed.length / bytes) * weights);
      const { scales, offsets } = blocks;
      for (let block = 0; block < scales.length; block++)
        scales[block] = packed.readUInt16LE(block * bytes + scaleAt);
      for (let block = 0; block < offsets.length; block++)
        offsets[block] = packed.readUInt16LE(block * bytes + offsetAt) ^ offsetSign;
      multipliers.unpack(packed, blocks.multipliers);
      offsetMultipliers.unpack(packed, blocks.offsetMultipliers);
      codes.unpack(packed, blocks.codes);
      return blocks;
    },
  };
}
