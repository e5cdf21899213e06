/** Net2Wider: widens every MLP by copying hidden units and sharing each unit's output among its copies. */
import { TritiumError } from '../../../errors.js';
import type { Widening } from '../engine/engine.js';
import { generator, permutation } from '../rules/random.js';

const UNCHANGED = 'net2wider.intermediate-swiglu.splitmix64.v1';
const UNEQUAL_SHARES = 'net2wider.intermediate-swiglu.splitmix64.dyadic-unequal.v2';
const SHARE_BITS = 24;
const WHOLE_SHARE = 2 ** SHARE_BITS;
const MAX_COPIES = 2048;

/** Its keys are in the order in which they are stored. */
export interface GrowthReceipt {
  readonly algorithm: string;
  readonly old_width: number;
  readonly new_width: number;
  readonly seed: bigint;
  readonly source_indices: readonly number[];
  readonly replication_counts: readonly number[];
  readonly split_denominator_log2?: number;
  readonly split_numerators?: readonly number[];
}

/** Distinct numerators that sum to one whole. Equal shares would keep the copies equal through training. */
function numeratorsOfUnit(unit: number, copies: number, seed: bigint): number[] {
  const base = Math.floor(WHOLE_SHARE / copies);
  const gap = copies === 1 ? 0 : Math.floor(base / (2 * (copies - 1)));
  const ranks = permutation(
    copies,
    seed ^ 0x4e32575f53504c54n ^ BigInt.asUintN(64, BigInt(unit) * 0xd6e8feb86659fd93n),
  );
  return Array.from(
    ranks,
    (rank) => base + gap * (2 * rank - (copies - 1)) + (rank < WHOLE_SHARE % copies ? 1 : 0),
  );
}

export function planGrowth(oldWidth: number, newWidth: number, seed: bigint): GrowthReceipt {
  const refusal = (problem: string) =>
    new TritiumError('input', `growth.intermediate_size ${newWidth} ${problem}`);
  const tooWide = () =>
    refusal(`would copy one of the model's ${oldWidth} units over ${MAX_COPIES} times; lower it`);
  if (newWidth < oldWidth) throw refusal(`is below the model's ${oldWidth}; raise it, or remove growth`);
  if (newWidth > oldWidth * MAX_COPIES) throw tooWide();

  const draw = generator(seed);
  const sources = Array.from({ length: newWidth }, (_, unit) => (unit < oldWidth ? unit : draw(oldWidth)));
  const counts = new Array<number>(oldWidth).fill(0);
  for (const source of sources) counts[source] = (counts[source] ?? 0) + 1;
  if (counts.some((copies) => copies > MAX_COPIES)) throw tooWide();

  const receipt = {
    algorithm: newWidth === oldWidth ? UNCHANGED : UNEQUAL_SHARES,
    old_width: oldWidth,
    new_width: newWidth,
    seed,
    source_indices: sources,
    replication_counts: counts,
  };
  if (newWidth === oldWidth) return receipt;
  const unused = counts.map((copies, unit) => numeratorsOfUnit(unit, copies, seed));
  return {
    ...receipt,
    split_denominator_log2: SHARE_BITS,
    split_numerators: sources.map((source) => unused[source]?.shift() ?? 0),
  };
}

/** Returns the same growth in the equal-shares form (v1) that other programs' artifacts may hold. It is only read. */
export function withEqualShares(receipt: GrowthReceipt): GrowthReceipt {
  return { ...receipt, algorithm: UNCHANGED, split_denominator_log2: undefined, split_numerators: undefined };
}

/** Returns the engine's form of a receipt, or undefined if nothing grows. */
export function wideningOf(receipt: GrowthReceipt): Widening | undefined {
  const shares = receipt.split_numerators?.map((numerator) => numerator / WHOLE_SHARE);
  return shares && { sourceIndices: receipt.source_indices, shares };
}
