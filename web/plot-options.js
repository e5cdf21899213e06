/** Builds a chart's uPlot options. Each line uses three series: its mean, minimum and maximum. */
import { UNITS } from './labels.js';
import { themeColour } from './marks.js';
/** @import { ChartData, Line } from '../src/views/report/chart-data.js' */
/** @import uPlot from 'uplot' */
/** @import { Heights } from './heights.js' */
/** @import { Unit } from './labels.js' */

export const SERIES_PER_LINE = 3;
const FONT = '12px system-ui, sans-serif';
const MAX_DOTS = 40;
/** More filled areas than this would blend into one. */
const MAX_FILLED = 3;
const HUES = 10;
const STROKES = [undefined, { name: 'dashes', dash: [9, 5] }, { name: 'dots', dash: [2, 3] }];

/** @type {uPlot.Scale} */
const FROM_ZERO = { range: (_plot, _min, max) => [0, 1.05 * max || 1] };

/** @param {Line} line */
export function colourName({ colour }) {
  return `colour-${colour === null ? 'superseded' : colour % HUES}`;
}

/**
 * Once the hues run out, lines are dashed and then dotted.
 * @param {Line} line
 */
export function strokeStyle({ colour }) {
  return STROKES[Math.floor((colour ?? 0) / HUES)];
}

/**
 * @param {Unit} unit
 * @returns {uPlot.Axis}
 */
function axisOptions({ tick, steps }) {
  return {
    font: FONT,
    stroke: () => themeColour('muted'),
    grid: { stroke: () => themeColour('grid'), width: 1 },
    ticks: { show: false },
    values: (_plot, ticks) => ticks.map(tick),
    ...(steps && { incrs: steps }),
  };
}

/** @type {(plot: uPlot, labels: string[] | null) => number} */
const widthOfLabels = (_plot, labels) =>
  14 + 7.5 * Math.max(3, ...(labels ?? []).map(({ length }) => length));

/**
 * @param {Unit} unit
 * @param {() => Heights} heights
 * @returns {uPlot.Axis}
 */
function heightAxis(unit, heights) {
  return {
    ...axisOptions({ ...unit, tick: (height) => unit.tick(heights().value(height)) }),
    size: widthOfLabels,
    splits: (_plot, _axis, min, max, spacing) => {
      const first = Math.ceil(min / spacing - 1e-9);
      const length = Math.floor(max / spacing + 1e-9) - first + 1;
      return Array.from({ length }, (_, index) => heights().round((first + index) * spacing, spacing));
    },
  };
}

/**
 * @param {Line} line
 * @param {boolean} isFilled
 * @param {boolean} isBudget
 * @returns {uPlot.Series[]}
 */
function lineSeries(line, isFilled, isBudget) {
  const colour = () => themeColour(colourName(line));
  const stroke = () => colour() + (line.faint ? '38' : '');
  /** @type {uPlot.Series.Points.Show} */
  const isSparse = (plot, index) =>
    !isBudget && !line.faint && (plot.data[index] ?? []).filter(Number.isFinite).length <= MAX_DOTS;
  // A lone spike has no area, so the band needs an outline to show it.
  const edge = {
    stroke: () => `${colour()}${line.faint ? '00' : '50'}`,
    width: 1,
    pxAlign: false,
    points: { show: false },
  };
  // Superseded lines are wider, or an exact rerun of the same steps would hide them.
  const width = line.colour === null ? 4 : line.faint ? 1 : 1.6;
  const dash = strokeStyle(line)?.dash.map((length) => length * devicePixelRatio);
  const fill = isFilled ? () => `${colour()}18` : undefined;
  return [
    { stroke, width, dash, fill, pxAlign: false, points: { show: isSparse, size: 5, fill: stroke } },
    edge,
    { ...edge },
  ];
}

/**
 * @param {ChartData['kind']} kind
 * @param {readonly Line[]} lines
 * @param {() => Heights} heights
 * @returns {Omit<uPlot.Options, 'width' | 'height'>}
 */
export function plotOptions(kind, lines, heights) {
  return {
    padding: [10, 18, 0, 0],
    legend: { show: false },
    scales: {
      x: { time: false, auto: false },
      y: kind === 'budget' || kind === 'usage' ? FROM_ZERO : {},
    },
    axes: [{ ...axisOptions(UNITS[kind].x), size: 28, space: 80 }, heightAxis(UNITS[kind].y, heights)],
    series: [
      {},
      ...lines.flatMap((line) =>
        lineSeries(line, kind === 'budget' && lines.length <= MAX_FILLED, kind === 'budget'),
      ),
    ],
    bands: lines.map((line, index) => ({
      series: [SERIES_PER_LINE * index + 3, SERIES_PER_LINE * index + 2],
      fill: () => `${themeColour(colourName(line))}${line.faint ? '18' : '30'}`,
    })),
    cursor: {
      y: false,
      drag: { setScale: false, dist: 4 },
      bind: { dblclick: () => null },
      hover: { prox: 40, skip: [undefined, null] },
      points: {
        size: (_plot, index) =>
          index % SERIES_PER_LINE === 1 && !lines[(index - 1) / SERIES_PER_LINE]?.faint ? 7 : 0,
      },
    },
  };
}
