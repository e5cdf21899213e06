/** IEEE half precision, for which Node 20 has no array. */

const INFINITE = 0x7c00;
const single = new Float32Array(1);
const singleBits = new Uint32Array(single.buffer);

export function isFiniteHalf(bits: number): boolean {
  return (bits & INFINITE) !== INFINITE;
}

export function fromHalf(bits: number): number {
  const exponent = (bits >> 10) & 0x1f;
  const fraction = bits & 0x3ff;
  const sign = bits & 0x8000 ? -1 : 1;
  if (exponent === 0x1f) return fraction === 0 ? sign * Infinity : NaN;
  return sign * (exponent === 0 ? fraction * 2 ** -24 : (0x400 + fraction) * 2 ** (exponent - 25));
}

/** Returns the bits of the half nearest to an f32, with ties to even. Overflow and NaN become infinite. */
export function toHalf(value: number): number {
  single[0] = value;
  const bits = singleBits[0] ?? 0;
  const sign = (bits >>> 16) & 0x8000;
  const exponent = ((bits >>> 23) & 0xff) - 127 + 15;
  if (exponent >= 0x1f) return sign | INFINITE;
  if (exponent < -10) return sign;
  const significand = (bits & 0x7fffff) | 0x800000;
  const dropped = exponent > 0 ? 13 : 14 - exponent;
  const rounded = (significand + (1 << (dropped - 1)) - 1 + ((significand >>> dropped) & 1)) >>> dropped;
  // The significand's leading bit, and any carry out of it, add to the exponent.
  return sign | ((Math.max(exponent - 1, 0) << 10) + rounded);
}
