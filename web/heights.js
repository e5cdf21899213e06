/**
 * Turns values into the heights that uPlot draws, and back. Its own axes give up beyond 17 digits,
 * which a loss that diverges soon passes.
 */

/**
 * `round` moves a tick to the nearest height whose value reads well.
 * @typedef {object} Heights
 * @property {(value: number) => number} of
 * @property {(height: number) => number} value
 * @property {(height: number, spacing: number) => number} round
 */

/** @type {Heights} */
export const LOGARITHMIC = {
  of: Math.log10,
  value: (height) => 10 ** height,
  round: (height, spacing) => {
    const digits = Math.max(1, Math.ceil(0.5 - Math.log10(spacing)));
    return Math.log10(Number((10 ** height).toPrecision(digits)));
  },
};

/**
 * @param {number} largest
 * @returns {Heights}
 */
export function linear(largest) {
  const isExtreme = largest > 1e12 || (largest > 1e-300 && largest < 1e-6);
  const unit = isExtreme ? 10 ** Math.floor(Math.log10(largest)) : 1;
  return { of: (value) => value / unit, value: (height) => height * unit, round: (height) => height };
}
