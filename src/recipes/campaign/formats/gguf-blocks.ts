/** The llama.cpp tensor types in which a weight is its block's f16 scale times a small integer. */

export interface BlockType {
  readonly name: string;
  readonly id: number;
  /** The type's number in `general.file_type`. */
  readonly fileType: number;
  readonly weights: number;
  readonly bytes: number;
  /** The type holds every integer up to this magnitude. */
  readonly maxLevel: number;
  /** Fills the block at `at` from the levels that start at `first`, and the bits of a scale. */
  pack(block: { out: Buffer; at: number; levels: Int8Array; first: number; scale: number }): void;
}

/** Byte j of such a run has the trits j, j + bytes, j + 2 bytes and so on. */
const TQ1_RUNS = [
  { bytes: 32, trits: 5 },
  { bytes: 16, trits: 5 },
  { bytes: 4, trits: 4 },
];

const TQ1_0: BlockType = {
  name: 'TQ1_0',
  id: 34,
  fileType: 36,
  weights: 256,
  bytes: 54,
  maxLevel: 1,
  pack({ out, at, levels, first, scale }) {
    for (const { bytes, trits } of TQ1_RUNS) {
      for (let byte = 0; byte < bytes; byte++) {
        let code = 0;
        for (let digit = 0; digit < 5; digit++)
          code = 3 * code + (digit < trits ? (levels[first + digit * bytes + byte] ?? 0) + 1 : 0);
        // As a fraction of 256, so that a reader gets each digit by multiplying.
        out[at++] = Math.ceil((code * 256) / 243);
      }
      first += bytes * trits;
    }
    out.writeUInt16LE(scale, at);
  },
};

function packNibbles(out: Buffer, at: number, codeOf: (index: number) => number): void {
  for (let byte = 0; byte < 16; byte++)
    out[at + byte] = (codeOf(byte) & 15) | ((codeOf(byte + 16) & 15) << 4);
}

const Q4_0: BlockType = {
  name: 'Q4_0',
  id: 2,
  fileType: 2,
  weights: 32,
  bytes: 18,
  maxLevel: 7,
  pack({ out, at, levels, first, scale }) {
    out.writeUInt16LE(scale, at);
    packNibbles(out, at + 2, (index) => (levels[first + index] ?? 0) + 8);
  },
};

const Q5_0: BlockType = {
  name: 'Q5_0',
  id: 6,
  fileType: 8,
  weights: 32,
  bytes: 22,
  maxLevel: 15,
  pack({ out, at, levels, first, scale }) {
    const codeOf = (index: number) => (levels[first + index] ?? 0) + 16;
    let fifthBits = 0;
    for (let index = 0; index < 32; index++) fifthBits |= (codeOf(index) >> 4) << index;
    out.writeUInt16LE(scale, at);
    out.writeInt32LE(fifthBits, at + 2);
    packNibbles(out, at + 6, codeOf);
  },
};

export const Q8_0: BlockType = {
  name: 'Q8_0',
  id: 8,
  fileType: 7,
  weights: 32,
  bytes: 34,
  maxLevel: 127,
  pack({ out, at, levels, first, scale }) {
    out.writeUInt16LE(scale, at);
    out.set(levels.subarray(first, first + 32), at + 2);
  },
};

/** Smallest first. */
export const BLOCK_TYPES: readonly BlockType[] = [TQ1_0, Q4_0, Q5_0, Q8_0];

/** Weight i is `levels[i]` times the f16 whose bits are `scales[floor(i / group)]`. */
export interface LevelRow {
  readonly levels: Int8Array;
  readonly scales: Uint16Array;
  readonly group: number;
}

/** No block may span two of the row's groups. */
export function packRow(type: BlockType, { levels, scales, group }: LevelRow): Buffer {
  const out = Buffer.alloc((levels.length / type.weights) * type.bytes);
  for (let first = 0, at = 0; first < levels.length; first += type.weights, at += type.bytes)
    type.pack({ out, at, levels, first, scale: scales[Math.floor(first / group)] ?? 0 });
  return out;
}
