/** Number formats for the ticks and tooltips of each kind of chart. */
/** @import { ChartData } from '../src/views/report/chart-data.js' */

/** @typedef {{ tick: (value: number) => string, exact: (value: number) => string, steps?: number[] }} Unit */

const ROUND_SECONDS = [0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800].concat(
  [1, 2, 3, 6, 12, 24, 48, 120, 240, 720, 2400, 24_000].map((hours) => 3600 * hours),
);
const ROUND_COUNTS = Array.from({ length: 16 }, (_, power) =>
  [1, 2, 5].map((digit) => digit * 10 ** power),
).flat();

const plain = new Intl.NumberFormat('en', { maximumSignificantDigits: 7 });
const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 7 });

/** @param {number} value */
function numberText(value, style = plain) {
  const size = Math.abs(value);
  const isExtreme = size >= 1e15 || (size > 0 && size < 1e-3);
  return isExtreme ? Number(value.toPrecision(6)).toExponential() : style.format(value || 0);
}

/** @param {number} seconds */
function durationText(seconds) {
  const rounded = Math.round(Math.abs(seconds) * 100) / 100;
  const parts = {
    h: Math.floor(rounded / 3600),
    m: Math.floor(rounded / 60) % 60,
    s: Number((rounded % 60).toFixed(2)),
  };
  const shown = Object.entries(parts).flatMap(([unit, count]) => (count > 0 ? [`${count}${unit}`] : []));
  return shown.join('') || '0s';
}

/** @param {string} noun */
function countUnit(noun) {
  return {
    tick: (/** @type {number} */ value) => compact.format(value),
    exact: (/** @type {number} */ value) => `${noun} ${value.toLocaleString('en')}`,
    steps: ROUND_COUNTS,
  };
}

/** @type {Unit} */
const METRIC_UNIT = {
  tick: (value) => numberText(value, Math.abs(value) < 1e4 ? plain : compact),
  exact: (value) => numberText(value),
};

/** @type {Unit} */
const TIME_UNIT = {
  tick: (ms) => durationText(ms / 1000),
  exact: (ms) => `after ${durationText(ms / 1000)}`,
  steps: ROUND_SECONDS.map((seconds) => 1000 * seconds),
};

/** @type {Record<ChartData['kind'], { x: Unit, y: Unit }>} */
export const UNITS = {
  step: { x: countUnit('step'), y: METRIC_UNIT },
  report: { x: countUnit('report'), y: METRIC_UNIT },
  time: { x: TIME_UNIT, y: METRIC_UNIT },
  usage: { x: TIME_UNIT, y: METRIC_UNIT },
  budget: { x: TIME_UNIT, y: { tick: durationText, exact: durationText, steps: ROUND_SECONDS } },
};
