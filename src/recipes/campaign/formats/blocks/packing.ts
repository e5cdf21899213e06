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

/** The same for one field of a part, which has `length` values. */
interface FieldMover {
  pack(values: DataView, packed: DataView, length: number): void;
  unpack(packed: DataView, values: DataView, length: number): void;
}

interface BlockShape {
  /** How many of the part's values a block has, and the block's size. */
  readonly values: number;
  readonly bytes: number;
}

/** Works out the place in the part, the byte and the bit of every `step`-th value of a field. */
function placeField({ at, bits, stride, to = 0, only }: Field, block: BlockShape, step: number) {
  const [first, count] = only ?? [0, block.values];
  const perByte = Math.floor(8 / bits);
  const indices = Int32Array.from({ length: count / step }, (_, index) => index * step);
  const runOf = (index: number) => Math.floor(index / stride);
  return {
    places: indices.map((index) => first + index),
    bytes: indices.map((index) => at + Math.floor(runOf(index) / perByte) * stride + (index % stride)),
    shifts: indices.map((index) => to + (runOf(index) % perByte) * bits),
  };
}

/** Moves one value at a time. `bias` is added before packing; taking it off again is left to the caller. */
function byteMover(field: Field, block: BlockShape, bias: number): FieldMover {
  const { places, bytes, shifts } = placeField(field, block, 1);
  const [from, mask] = [field.from ?? 0, 2 ** field.bits - 1];
  return {
    pack(values, packed, length) {
      for (let at = 0, start = 0; start < length; at += block.bytes, start += block.values) {
        for (let index = 0; index < places.length; index++) {
          const byte = at + (bytes[index] ?? 0);
          const bits = ((values.getUint8(start + (places[index] ?? 0)) + bias) >> from) & mask;
          packed.setUint8(byte, packed.getUint8(byte) | (bits << (shifts[index] ?? 0)));
        }
      }
    },
    unpack(packed, values, length) {
      for (let at = 0, start = 0; start < length; at += block.bytes, start += block.values) {
        for (let index = 0; index < places.length; index++) {
          const place = start + (places[index] ?? 0);
          const bits = (packed.getUint8(at + (bytes[index] ?? 0)) >> (shifts[index] ?? 0)) & mask;
          values.setUint8(place, values.getUint8(place) + (bits << from));
        }
      }
    },
  };
}

const WORD_BYTES = 4;

/** Moves four values at a time, which is most of the work. It needs a stride that four divides, and no bias. */
function wordMover(field: Field, block: BlockShape): FieldMover {
  const { places, bytes, shifts } = placeField(field, block, WORD_BYTES);
  const [from, mask] = [field.from ?? 0, ((2 ** field.bits - 1) * 0x01010101) | 0];
  return {
    pack(values, packed, length) {
      for (let at = 0, start = 0; start < length; at += block.bytes, start += block.values) {
        for (let index = 0; index < places.length; index++) {
          const byte = at + (bytes[index] ?? 0);
          const bits = (values.getInt32(start + (places[index] ?? 0), true) >>> from) & mask;
          packed.setInt32(byte, packed.getInt32(byte, true) | (bits << (shifts[index] ?? 0)), true);
        }
      }
    },
    unpack(packed, values, length) {
      for (let at = 0, start = 0; start < length; at += block.bytes, start += block.values) {
        for (let index = 0; index < places.length; index++) {
          const place = start + (places[index] ?? 0);
          const bits = (packed.getInt32(at + (bytes[index] ?? 0), true) >>> (shifts[index] ?? 0)) & mask;
          values.setInt32(place, values.getInt32(place, true) | (bits << from), true);
        }
      }
    },
  };
}

function viewOf({ buffer, byteOffset, length }: Uint8Array | Int8Array): DataView {
  return new DataView(buffer, byteOffset, length);
}

function fieldCodec(fields: readonly Field[], block: BlockShape, bias: number): PartCodec {
  const movers = fields.map((field) =>
    bias === 0 && field.stride % WORD_BYTES === 0 ? wordMover(field, block) : byteMover(field, block, bias),
  );
  return {
    pack(values, packed) {
      for (const mover of movers) mover.pack(viewOf(values), viewOf(packed), values.length);
    },
    unpack(packed, values) {
      // Bytes wrap, so the fields can be added to the negated bias.
      if (bias !== 0) values.fill(-bias);
      for (const mover of movers) mover.unpack(viewOf(packed), viewOf(values), values.length);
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
    layout.codes === 'trits'
      ? tritCodec(type)
      : fieldCodec(layout.codes, { values: weights, bytes }, codeBias);
  const groupCodec = (fields?: readonly Field[], bias = 0) =>
    fields ? fieldCodec(fields, { values: groups, bytes }, bias) : ONES;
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
