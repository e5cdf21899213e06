/** A metric against a parameter, with one point for each compared row. */
import type { Param } from '../../projections/comparing/params.js';
import { pathOf, type CompareAnswer } from '../../ui/api.js';
import { metricText, paramText } from '../comparing/cells.js';
import { html, type Markup } from '../report/html.js';
import { hueClass, maskedValue, percent } from '../report/parts.js';

const TICKS = 8;
const MAX_LABEL_LENGTH = 16;
/** Positive values that span this ratio get a logarithmic axis, as learning rates do. */
const LOGARITHMIC_RATIO = 30;
/** The share of an axis that is left empty at each end. */
const MARGIN = 0.06;

interface Axis {
  readonly ticks: readonly Param[];
  readonly isLogarithmic: boolean;
  /** From 0 to 1. */
  readonly position: (value: Param) => number;
}

function roundTicks(low: number, high: number): number[] {
  const rough = high / TICKS - low / TICKS;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((digit) => digit * power >= rough) ?? 10);
  const first = Math.ceil(low / step);
  const ticks = Array.from({ length: TICKS + 1 }, (_, index) =>
    Number(((first + index) * step).toPrecision(12)),
  );
  return [...new Set(ticks)].filter((tick) => tick >= low && tick <= high);
}

/** Numbers are halved before they are subtracted, so that a diverged loss cannot overflow. */
export function axisOf(values: readonly Param[]): Axis {
  const distinct = [...new Set(values)];
  const numbers = distinct.filter((value) => typeof value === 'number').filter(Number.isFinite);
  const [low, high] = [Math.min(...numbers), Math.max(...numbers)];
  if (numbers.length < distinct.length || high / 2 <= low / 2) {
    const ticks = distinct.sort((left, right) =>
      String(left).localeCompare(String(right), 'en', { numeric: true }),
    );
    return { ticks, isLogarithmic: false, position: (value) => (ticks.indexOf(value) + 0.5) / ticks.length };
  }
  const isLogarithmic = low > 0 && high / low >= LOGARITHMIC_RATIO;
  const scaled = (value: number): number => (isLogarithmic ? Math.log10(value) : value / 2);
  const share = (value: number): number => (scaled(value) - scaled(low)) / (scaled(high) - scaled(low));
  const powers = (): number[] => {
    const exponents = roundTicks(Math.log10(low), Math.log10(high)).map(Math.round);
    return [...new Set(exponents)]
      .map((exponent) => Number(`1e${exponent}`))
      .filter((tick) => tick >= low && tick <= high);
  };
  const round = isLogarithmic ? powers() : roundTicks(low, high);
  return {
    ticks: round.length > 1 ? round : [low, high],
    isLogarithmic,
    position: (value) => MARGIN + (1 - 2 * MARGIN) * share(Number(value)),
  };
}

export function scatterView({ scatter: { param, metric, points }, rows }: CompareAnswer): Markup {
  if (param === null || points.length === 0)
    return html`<p class="card note">None of them has both values.</p>`;
  const [xAxis, yAxis] = [axisOf(points.map(({ x }) => x)), axisOf(points.map(({ y }) => y))];
  const left = (value: Param): string => percent(xAxis.position(value));
  const top = (value: Param): string => percent(1 - yAxis.position(value));
  const xText = (value: Param): string => maskedValue(param, paramText(value));
  const title = (name: string | null, { isLogarithmic }: Axis): string =>
    `${name ?? ''}${isLogarithmic ? ' (log scale)' : ''}`;
  const xTicks = xAxis.ticks.map(
    (tick) =>
      html`<g class="tick"
        ><line x1="${left(tick)}" x2="${left(tick)}" y2="100%" />
        <text x="${left(tick)}" y="100%" dy="18">${xText(tick).slice(-MAX_LABEL_LENGTH)}</text></g
      >`,
  );
  const yTicks = yAxis.ticks.map(
    (tick) =>
      html`<g class="tick height"
        ><line y1="${top(tick)}" y2="${top(tick)}" x2="100%" />
        <text y="${top(tick)}" dx="-8" dy="4">${metricText(tick)}</text></g
      >`,
  );
  const dots = points.map(
    ({ row, x, y }) =>
      html`<a href="${pathOf('run', {}, rows[row]?.id)}" class="${hueClass(row)}">
        <title>${rows[row]?.label}: ${param} ${xText(x)}, ${metric} ${metricText(y)}</title>
        <circle cx="${left(x)}" cy="${top(y)}" r="6" />
      </a>`,
  );
  return html`<figure class="card scatter">
    <h3>${title(metric, yAxis)}</h3>
    <svg role="group" aria-label="${metric} against ${param}">
      <g>${xTicks}</g>
      <g>${yTicks}</g>
      ${dots}
    </svg>
    <p class="note">${title(param, xAxis)}</p>
  </figure>`;
}
