/** Where each of llama.cpp's block types keeps its bits, after the structs in its ggml-common.h. */
import type { BlockTypeName } from '../../rules/blocks/types.js';

/**
 * `bits` bits of each of a block's values, from byte `at` on. The first `stride` values take the low bits of
 * that many bytes, the next `stride` values their next bits, and so on until those bytes are full.
 */
export interface Field {
  readonly at: number;
  readonly bits: number;
  readonly stride: number;
  /** The lowest bit of the value that the field holds. By default 0. */
  readonly from?: number;
  /** The lowest bit of the byte that the field uses. By default 0. */
  readonly to?: number;
  /** The first value and the number of values, if the field holds only some. */
  readonly only?: readonly [number, number];
}

export interface BlockLayout {
  /** The bytes at which the two f16s start. */
  readonly scale: number;
  readonly offset?: number;
  /** The type adds its offset, where a grid subtracts it. */
  readonly addsOffset?: boolean;
  /** TQ1_0's codes are digits in base 3, which no field describes. */
  readonly codes: readonly Field[] | 'trits';
  readonly multipliers?: readonly Field[];
  readonly offsetMultipliers?: readonly Field[];
  /** Added to a multiplier before it is stored. */
  readonly multiplierBias?: number;
  /** The block stores each level as a signed byte, in place of its code. */
  readonly storesLevels?: boolean;
}

const nibbles = (at: number, stride = 16): Field => ({ at, bits: 4, stride });
const fifthBits = (at: number, stride: number): Field => ({ at, bits: 1, stride, from: 4 });

/** Q4_K and Q5_K keep eight 6-bit values in a run of four bytes and in the nibbles of another run. */
function sixBits(at: number, nibble: number): Field[] {
  return [
    { at, bits: 6, stride: 4, only: [0, 4] },
    { at: 12, bits: 4, stride: 4, to: nibble, only: [4, 4] },
    { at, bits: 2, stride: 4, from: 4, to: 6, only: [4, 4] },
  ];
}

const Q4_0: BlockLayout = { scale: 0, codes: [nibbles(2)] };
const K_SCALES = { scale: 0, offset: 2, multipliers: sixBits(4, 0), offsetMultipliers: sixBits(8, 4) };

export const BLOCK_LAYOUTS: Readonly<Record<BlockTypeName, BlockLayout>> = {
  Q1_0: { scale: 0, codes: [{ at: 2, bits: 1, stride: 1 }] },
  TQ1_0: { scale: 52, codes: 'trits' },
  TQ2_0: { scale: 64, codes: [{ at: 0, bits: 2, stride: 32 }] },
  Q2_0: { scale: 0, codes: [{ at: 2, bits: 2, stride: 1 }] },
  Q2_K: {
    scale: 80,
    offset: 82,
    codes: [{ at: 16, bits: 2, stride: 32 }],
    multipliers: [nibbles(0)],
    offsetMultipliers: [{ ...nibbles(0), to: 4 }],
  },
  Q3_K: {
    scale: 108,
    codes: [
      { at: 32, bits: 2, stride: 32 },
      { at: 0, bits: 1, stride: 32, from: 2 },
    ],
    multipliers: [nibbles(96, 8), { at: 104, bits: 2, stride: 4, from: 4 }],
    multiplierBias: 32,
  },
  IQ4_XS: {
    scale: 0,
    codes: [nibbles(8)],
    multipliers: [nibbles(4, 1), { at: 2, bits: 2, stride: 1, from: 4 }],
    multiplierBias: 32,
  },
  IQ4_NL: Q4_0,
  Q4_0,
  Q4_K: { ...K_SCALES, codes: [nibbles(16, 32)] },
  Q4_1: { scale: 0, offset: 2, addsOffset: true, codes: [nibbles(4)] },
  Q5_0: { scale: 0, codes: [nibbles(6), fifthBits(2, 1)] },
  Q5_K: { ...K_SCALES, codes: [nibbles(48, 32), fifthBits(16, 32)] },
  Q5_1: { scale: 0, offset: 2, addsOffset: true, codes: [nibbles(8), fifthBits(4, 1)] },
  Q6_K: {
    scale: 208,
    codes: [nibbles(0, 64), { at: 128, bits: 2, stride: 32, from: 4 }],
    multipliers: [{ at: 192, bits: 8, stride: 1 }],
  },
  Q8_0: { scale: 0, codes: [{ at: 2, bits: 8, stride: 1 }], storesLevels: true },
};
