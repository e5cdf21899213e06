/**
 * Maps values to the y coordinates that uPlot draws, and back. uPlot's own axes fail beyond 17 digits,
 * which a diverging loss soon exceeds.
 */

/**
 * `of` maps a value to its height, and `value` is the inverse. `round` moves a tick to a round value.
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
 * @param {number} absMax
 * @returns {Heights}
 */
export function linear(absMax) {
  const isExtreme = absMax > 1e12 || (absMax > 1e-300 && absMax < 1e-6);
  const unit = isExtreme ? 10 ** Math.floor(Math.log10(absMax)) : 1;
  return { of: (value) => value / unit, value: (height) => height * unit, round: (height) => height };
}
