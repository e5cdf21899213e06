/** One interactive chart: its drawing, zoom, toggles and tooltip. */
import uPlot from 'uplot';
import { linear, LOGARITHMIC } from './heights.js';
import { UNITS } from './labels.js';
import { paintMarks } from './marks.js';
import { colourName, plotOptions, SERIES_PER_LINE, strokeStyle } from './plot-options.js';
import { bucketed } from './points.js';
/** @import { ChartData, Line } from '../src/views/report/chart-data.js' */
/** @import { Column, Points, Range } from './points.js' */

const PIXELS_PER_BUCKET = { plain: 1.5, smooth: 16 };
const FADED = 0.15;
/** A tooltip with more lines than this gives each one row. */
const MAX_DETAILED = 4;

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 */
function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

/**
 * @param {HTMLButtonElement} button
 * @param {(pressed: boolean) => void} toggled
 */
function onToggle(button, toggled) {
  button.addEventListener('click', () => {
    button.ariaPressed = String(button.ariaPressed !== 'true');
    toggled(button.ariaPressed === 'true');
  });
  return button;
}

export class Chart {
  /** @type {Set<string>} */
  hidden = new Set();
  /** @type {number[]} */
  notFinite = [];
  smooth = false;
  logarithmic = false;
  heights = linear(1);
  tip = element('div', { className: 'tip', hidden: true });
  reset = element('button', { textContent: 'Reset zoom', hidden: true });

  /**
   * @param {HTMLElement} frame
   * @param {ChartData} data
   * @param {(Line & Points)[]} lines
   */
  constructor(frame, data, lines) {
    this.frame = frame;
    this.data = data;
    this.lines = lines;
    const from = Math.min(...lines.map(({ x }) => x[0] ?? Infinity));
    const to = Math.max(...lines.map(({ x }) => x.at(-1) ?? -Infinity));
    /** @type {Range} */
    this.range = this.fullRange = to > from ? { from, to } : { from: Math.max(0, from - 1), to: to + 1 };
    this.plot = this.newPlot();
    this.addControls();
    new ResizeObserver(() => this.draw()).observe(frame);
    matchMedia('(prefers-color-scheme: dark)').addEventListener('change', () => this.draw());
    this.draw();
  }

  newPlot() {
    /** @type {uPlot.Hooks.Arrays} */
    const hooks = {
      draw: [(plot) => paintMarks(plot, this.data.marks, this.notFinite)],
      setCursor: [(plot) => this.updateTooltip(plot)],
      setSelect: [(plot) => this.zoomToSelection(plot)],
    };
    const size = { width: this.frame.clientWidth, height: this.frame.clientHeight };
    const options = { ...plotOptions(this.data.kind, this.lines, () => this.heights), ...size, hooks };
    const plot = new uPlot(options, undefined, this.frame);
    plot.over.append(this.tip);
    return plot;
  }

  addControls() {
    const figure = this.frame.closest('figure');
    const toggle = (/** @type {string} */ textContent) =>
      element('button', { textContent, ariaPressed: 'false' });
    const smooth = onToggle(toggle('Smooth'), (pressed) => {
      this.smooth = pressed;
      this.draw();
    });
    const log = onToggle(toggle('Log'), (pressed) => {
      this.logarithmic = pressed;
      this.draw();
    });
    log.hidden = this.lines.some(({ y }) => y.some((value) => value <= 0));
    figure
      ?.querySelector('.tools')
      ?.append(this.reset, ...(['budget', 'usage'].includes(this.data.kind) ? [] : [smooth, log]));
    this.reset.addEventListener('click', () => this.zoomTo(this.fullRange));
    this.frame.addEventListener('dblclick', () => this.zoomTo(this.fullRange));
    for (const key of figure?.querySelector('.legend')?.querySelectorAll('button') ?? []) {
      onToggle(key, (pressed) => {
        this.hidden[pressed ? 'delete' : 'add'](key.value);
        this.highlight(undefined);
      });
      for (const type of ['pointerenter', 'focus'])
        key.addEventListener(type, () => this.highlight(key.value));
      for (const type of ['pointerleave', 'blur'])
        key.addEventListener(type, () => this.highlight(undefined));
    }
  }

  /**
   * Fades the lines that do not have this label.
   * @param {string | undefined} label
   */
  highlight(label) {
    const showsAll = label === undefined || this.hidden.has(label);
    for (const [index, series] of this.plot.series.slice(1).entries())
      series.alpha = showsAll || this.lines[Math.floor(index / SERIES_PER_LINE)]?.label === label ? 1 : FADED;
    this.draw();
  }

  draw() {
    const { plot, frame, range } = this;
    if (frame.clientWidth === 0) return;
    const count = frame.clientWidth / PIXELS_PER_BUCKET[this.smooth ? 'smooth' : 'plain'];
    const none = { x: new Float64Array(), y: new Float64Array() };
    const drawn = this.lines.map((line) => bucketed(this.hidden.has(line.label) ? none : line, range, count));
    this.notFinite = drawn.flatMap(({ notFinite }) => notFinite);
    const extremes = drawn.flatMap(({ min, max }) => [...min, ...max]).map((value) => Math.abs(value ?? 0));
    this.heights = this.logarithmic ? LOGARITHMIC : linear(extremes.reduce((a, b) => Math.max(a, b), 0));
    const toHeights = (/** @type {Column} */ column) =>
      column.map((value) => (value === null ? null : this.heights.of(value)));
    plot.batch(() => {
      plot.setSize({ width: frame.clientWidth, height: frame.clientHeight });
      plot.setData(
        uPlot.join(
          drawn.map(({ x, mean, min, max }) => [x, toHeights(mean), toHeights(min), toHeights(max)]),
        ),
        false,
      );
      plot.setScale('x', { min: range.from, max: range.to });
    });
  }

  /** @param {Range} range */
  zoomTo(range) {
    this.range = range;
    this.reset.hidden = range === this.fullRange;
    this.draw();
  }

  /** @param {uPlot} plot */
  zoomToSelection(plot) {
    const { left, width } = plot.select;
    if (width === 0) return;
    plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
    this.zoomTo({
      from: Math.floor(plot.posToVal(left, 'x')),
      to: Math.ceil(plot.posToVal(left + width, 'x')),
    });
  }

  /** @param {uPlot} plot */
  updateTooltip({ cursor: { left = -1, idxs }, data, over }) {
    const units = UNITS[this.data.kind];
    const valueText = (/** @type {number | null | undefined} */ height) =>
      units.y.exact(this.heights.value(height ?? 0));
    const isBrief = this.lines.length - this.hidden.size > MAX_DETAILED;
    let previousX = NaN;
    const rows = this.lines.toReversed().flatMap((line) => {
      const series = SERIES_PER_LINE * this.lines.indexOf(line) + 1;
      const [x, mean, min, max] = [0, series, series + 1, series + 2].map(
        (column) => data[column]?.[idxs?.[series] ?? -1],
      );
      if (typeof x !== 'number' || typeof mean !== 'number') return [];
      const spread = min === max || isBrief ? '' : `: mean, between ${valueText(min)} and ${valueText(max)}`;
      const row = element('div', {});
      row.append(
        element('span', {
          className: `key ${colourName(line)} ${strokeStyle(line)?.name ?? ''}`,
          textContent: line.label,
        }),
        element('b', { textContent: valueText(mean) }),
        element('small', { textContent: units.x.exact(x) + spread, hidden: isBrief && x === previousX }),
      );
      previousX = x;
      return [row];
    });
    this.tip.replaceChildren(...rows);
    this.tip.hidden = left < 0 || rows.length === 0;
    const wanted = left > over.clientWidth / 2 ? left - this.tip.offsetWidth - 12 : left + 12;
    this.tip.style.left = `${Math.max(0, Math.min(wanted, over.clientWidth - this.tip.offsetWidth))}px`;
  }
}
