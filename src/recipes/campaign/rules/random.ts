/** SplitMix64, the campaign's only PRNG. Any output can be computed directly from its index. */

const wrap = (value: bigint) => BigInt.asUintN(64, value);

/** `index` counts from 0. */
export function splitMix64(seed: bigint, index: number): bigint {
  const state = wrap(seed + BigInt(index + 1) * 0x9e3779b97f4a7c15n);
  const once = wrap((state ^ (state >> 30n)) * 0xbf58476d1ce4e5b9n);
  const twice = wrap((once ^ (once >> 27n)) * 0x94d049bb133111ebn);
  return twice ^ (twice >> 31n);
}

/** Returns a function that draws the next number below `bound`. */
export function generator(seed: bigint): (bound: number) => number {
  let drawn = 0;
  return (bound) => Number(splitMix64(seed, drawn++) % BigInt(bound));
}

/** Returns a number in [0, 1) with 24 bits, so that it is exact as an f32. */
export function unitDraw(seed: bigint, index: number): number {
  return Number(splitMix64(seed, index) >> 40n) / 2 ** 24;
}

/** A Fisher-Yates shuffle of 0 to `length - 1`, from the last place down. */
export function permutation(length: number, seed: bigint): Uint32Array {
  const order = Uint32Array.from({ length }, (_, index) => index);
  const draw = generator(seed);
  for (let last = length - 1; last > 0; last--) {
    const other = draw(last + 1);
    [order[last], order[other]] = [order[other] ?? 0, order[last] ?? 0];
  }
  return order;
}
