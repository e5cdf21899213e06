/** Rows whose weights are a scale times a whole level, as ternary planes give, in the types that hold them exactly. */
import type { BlockType } from '../../rules/blocks/types.js';
import { emptyBlocks } from './encoding.js';
import { blockCodec } from './packing.js';

/** Weight i is `levels[i]` times the f16 whose bits are `scales[floor(i / group)]`. */
export interface LevelRow {
  readonly levels: Int8Array;
  readonly scales: Uint16Array;
  readonly group: number;
}

/** The type holds every integer up to this magnitude, provided that its levels are evenly spaced. */
export function maxLevelOf({ grid: { levels } }: BlockType): number {
  return Math.min(-(levels[0] ?? 0), levels.at(-1) ?? 0);
}

/** Returns a function that packs rows of `cols` levels. No block may span two of a row's groups. */
export function levelPacker(type: BlockType, cols: number): (row: LevelRow) => Buffer {
  const codec = blockCodec(type);
  const lowest = type.grid.levels[0] ?? 0;
  const blocks = emptyBlocks(type.grid, cols);
  return ({ levels, scales, group }) => {
    for (let block = 0; block < blocks.scales.length; block++)
      blocks.scales[block] = scales[Math.floor((block * type.weights) / group)] ?? 0;
    for (let col = 0; col < cols; col++) blocks.codes[col] = (levels[col] ?? 0) - lowest;
    return codec.pack(blocks, cols);
  };
}
