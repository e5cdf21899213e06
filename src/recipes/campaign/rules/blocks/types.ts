/** llama.cpp's block types: the size of each, and the grid of values that it holds. */

/** weight = scale[block] * multiplier[group] * levels[code] - offset[block] * offsetMultiplier[group] */
export interface BlockGrid {
  /** Ascending, and within int8. */
  readonly levels: readonly number[];
  /** The weights that share an f16 scale, which may be negative, and an f16 offset. A row's last block may be short. */
  readonly blockSize: number;
  /** The weights that share the integer multipliers: 16, 32 or 64. It divides the block size and the columns. */
  readonly groupSize: number;
  /** The lowest and the highest multiplier, or [1, 1] where the type has none. */
  readonly multipliers: readonly [number, number];
  /** 0 where the type has no offsets. */
  readonly maxOffsetMultiplier: number;
}

export interface TensorType {
  readonly name: string;
  readonly id: number;
  /** The type's number in `general.file_type`. */
  readonly fileType: number;
  /** A block holds this many weights in this many bytes. */
  readonly weights: number;
  readonly bytes: number;
}

export interface BlockType extends TensorType {
  readonly name: BlockTypeName;
  readonly grid: BlockGrid;
}

function range(lowest: number, highest: number): number[] {
  return Array.from({ length: highest - lowest + 1 }, (_, index) => lowest + index);
}

const UNEVEN_LEVELS = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/** A grid with one scale for each block, and no multipliers. */
function plain(blockSize: number, levels: number[], maxOffsetMultiplier = 0): BlockGrid {
  return { levels, blockSize, groupSize: Math.min(blockSize, 64), multipliers: [1, 1], maxOffsetMultiplier };
}

/** A grid of blocks of 256, in which each group has a signed multiplier of this many bits. */
function signed(groupSize: number, levels: number[], bits: number): BlockGrid {
  const half = 2 ** (bits - 1);
  return { levels, blockSize: 256, groupSize, multipliers: [-half, half - 1], maxOffsetMultiplier: 0 };
}

/** A grid of blocks of 256, in which each group has an unsigned multiplier and offset of this many bits. */
function shifted(groupSize: number, levels: number[], bits: number): BlockGrid {
  const max = 2 ** bits - 1;
  return { levels, blockSize: 256, groupSize, multipliers: [0, max], maxOffsetMultiplier: max };
}

const TYPES = {
  Q1_0: { id: 41, fileType: 40, bytes: 18, grid: plain(128, [-1, 1]) },
  TQ1_0: { id: 34, fileType: 36, bytes: 54, grid: plain(256, range(-1, 1)) },
  TQ2_0: { id: 35, fileType: 37, bytes: 66, grid: plain(256, range(-1, 2)) },
  Q2_0: { id: 42, fileType: 41, bytes: 18, grid: plain(64, range(-1, 2)) },
  Q2_K: { id: 10, fileType: 10, bytes: 84, grid: shifted(16, range(0, 3), 4) },
  Q3_K: { id: 11, fileType: 12, bytes: 110, grid: signed(16, range(-4, 3), 6) },
  IQ4_XS: { id: 23, fileType: 30, bytes: 136, grid: signed(32, UNEVEN_LEVELS, 6) },
  IQ4_NL: { id: 20, fileType: 25, bytes: 18, grid: plain(32, UNEVEN_LEVELS) },
  Q4_0: { id: 2, fileType: 2, bytes: 18, grid: plain(32, range(-8, 7)) },
  Q4_K: { id: 12, fileType: 15, bytes: 144, grid: shifted(32, range(0, 15), 6) },
  Q4_1: { id: 3, fileType: 3, bytes: 20, grid: plain(32, range(0, 15), 1) },
  Q5_0: { id: 6, fileType: 8, bytes: 22, grid: plain(32, range(-16, 15)) },
  Q5_K: { id: 13, fileType: 17, bytes: 176, grid: shifted(32, range(0, 31), 6) },
  Q5_1: { id: 7, fileType: 9, bytes: 24, grid: plain(32, range(0, 31), 1) },
  Q6_K: { id: 14, fileType: 18, bytes: 210, grid: signed(16, range(-32, 31), 8) },
  Q8_0: { id: 8, fileType: 7, bytes: 34, grid: plain(32, range(-128, 127)) },
} as const;

export type BlockTypeName = keyof typeof TYPES;

/** Every type that can be read, smallest first. */
export const BLOCK_TYPES: readonly BlockType[] = Object.entries(TYPES).map(([name, type]) => ({
  ...type,
  name: name as BlockTypeName,
  weights: type.grid.blockSize,
}));

export function blockType(name: BlockTypeName): BlockType {
  return BLOCK_TYPES.find((type) => type.name === name) as BlockType;
}

/** The types that a student can have, smallest first. */
export const TRAINED_TYPES = [
  'Q2_0',
  'Q2_K',
  'Q3_K',
  'IQ4_XS',
  'IQ4_NL',
  'Q4_0',
  'Q4_K',
  'Q5_0',
  'Q5_K',
  'Q6_K',
  'Q8_0',
] as const satisfies BlockTypeName[];
export type TrainedTypeName = (typeof TRAINED_TYPES)[number];

export const Q2_0_CAVEAT = 'Q2_0 needs a llama.cpp of August 2026 or later, and is slow on x86 processors';

/** Students leave out the level -128, as llama.cpp's own quantiser does, since its kernels negate bytes. */
export function trainedType(name: TrainedTypeName): BlockType {
  const type = blockType(name);
  return { ...type, grid: { ...type.grid, levels: type.grid.levels.filter((level) => level > -128) } };
}

export function hasOffsets(grid: BlockGrid): boolean {
  return grid.maxOffsetMultiplier > 0;
}

export function storedBytes(type: TensorType, weights: number): number {
  return (weights / type.weights) * type.bytes;
}
