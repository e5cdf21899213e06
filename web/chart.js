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

/** @param {string} textContent */
function toggleButton(textContent) {
  return element('button', { textContent, ariaPressed: 'false' });
}

/** @param {HTMLButtonElement} button */
function isPressed(button) {
  return button.ariaPressed === 'true';
}

/** @param {Event} event */
function legendKey({ target }) {
  return target instanceof HTMLButtonElement && target.closest('.legend') ? target : undefined;
}

/**
 * What uPlot fixes when a plot is made.
 * @param {readonly Line[]} lines
 */
function seriesKey(lines) {
  return JSON.stringify(lines.map(({ colour, faint }) => [colour, faint]));
}

/** It keeps its zoom, toggles and hidden lines when it is given new data. A zoom fires `zoom` at its figure. */
export class Chart {
  /** @type {Set<string>} */
  hidden = new Set();
  /** @type {string | undefined} */
  highlighted;
  /** @type {Range | undefined} */
  zoom;
  /** @type {number[]} */
  notFinite = [];
  heights = linear(1);
  tip = element('div', { className: 'tip', hidden: true });
  reset = element('button', { textContent: 'Reset zoom', hidden: true });
  smooth = toggleButton('Smooth');
  log = toggleButton('Log');
  resizes = new ResizeObserver(() => this.draw());

  /**
   * @param {HTMLElement} figure
   * @param {HTMLElement} frame
   * @param {ChartData} data
   * @param {(Line & Points)[]} lines
   */
  constructor(figure, frame, data, lines) {
    this.figure = figure;
    this.frame = frame;
    this.data = data;
    this.lines = lines;
    this.plot = this.newPlot();
    this.addControls();
    this.resizes.observe(frame);
    this.draw();
  }

  /**
   * @param {ChartData} data
   * @param {(Line & Points)[]} lines
   */
  update(data, lines) {
    const hasOtherSeries = seriesKey(lines) !== seriesKey(this.lines);
    this.data = data;
    this.lines = lines;
    if (hasOtherSeries) {
      this.plot.destroy();
      this.plot = this.newPlot();
    }
    this.draw();
  }

  destroy() {
    this.resizes.disconnect();
    this.plot.destroy();
  }

  /** @returns {Range} */
  fullRange() {
    const from = Math.min(...this.lines.map(({ x }) => x[0] ?? Infinity));
    const to = Math.max(...this.lines.map(({ x }) => x.at(-1) ?? -Infinity));
    return to > from ? { from, to } : { from: Math.max(0, from - 1), to: to + 1 };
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
    const { figure, reset, smooth, log } = this;
    const toggles = ['budget', 'usage'].includes(this.data.kind) ? [] : [smooth, log];
    smooth.className = 'smooth';
    figure.querySelector('.tools')?.append(reset, ...toggles);
    for (const toggle of toggles) {
      toggle.addEventListener('click', () => {
        toggle.ariaPressed = String(!isPressed(toggle));
        this.draw();
      });
    }
    reset.addEventListener('click', () => this.zoomTo(undefined));
    this.frame.addEventListener('dblclick', () => this.zoomTo(undefined));
    // The figure listens for its legend, whose keys may come and go.
    figure.addEventListener('click', (event) => {
      const label = legendKey(event)?.value;
      if (label === undefined) return;
      if (!this.hidden.delete(label)) this.hidden.add(label);
      this.highlight(undefined);
    });
    for (const type of ['pointerover', 'focusin', 'pointerout', 'focusout']) {
      figure.addEventListener(type, (event) => {
        const key = legendKey(event);
        if (key) this.highlight(type.endsWith('out') ? undefined : key.value);
      });
    }
  }

  /**
   * Fades the lines that do not have this label.
   * @param {string | undefined} label
   */
  highlight(label) {
    this.highlighted = label;
    this.draw();
  }

  showControls() {
    const { highlighted, hidden, lines } = this;
    const showsAll = highlighted === undefined || hidden.has(highlighted);
    for (const [index, series] of this.plot.series.slice(1).entries())
      series.alpha =
        showsAll || lines[Math.floor(index / SERIES_PER_LINE)]?.label === highlighted ? 1 : FADED;
    for (const key of this.figure.querySelector('.legend')?.querySelectorAll('button') ?? [])
      key.ariaPressed = String(!hidden.has(key.value));
    this.reset.hidden = !this.zoom;
    this.log.hidden = lines.some(({ y }) => y.some((value) => value <= 0));
  }

  draw() {
    const { plot, frame } = this;
    if (frame.clientWidth === 0) return;
    this.showControls();
    const range = this.zoom ?? this.fullRange();
    const count = frame.clientWidth / PIXELS_PER_BUCKET[isPressed(this.smooth) ? 'smooth' : 'plain'];
    const none = { x: new Float64Array(), y: new Float64Array() };
    const drawn = this.lines.map((line) => bucketed(this.hidden.has(line.label) ? none : line, range, count));
    this.notFinite = drawn.flatMap(({ notFinite }) => notFinite);
    const extremes = drawn.flatMap(({ min, max }) => [...min, ...max]).map((value) => Math.abs(value ?? 0));
    const isLogarithmic = isPressed(this.log) && !this.log.hidden;
    this.heights = isLogarithmic ? LOGARITHMIC : linear(extremes.reduce((a, b) => Math.max(a, b), 0));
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

  /** @param {Range | undefined} range */
  zoomTo(range) {
    this.zoom = range;
    this.draw();
    this.figure.dispatchEvent(new Event('zoom', { bubbles: true }));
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
    const isBrief = this.lines.filter(({ faint }) => !faint).length - this.hidden.size > MAX_DETAILED;
    let previousX = NaN;
    const rows = this.lines.toReversed().flatMap((line) => {
      const series = SERIES_PER_LINE * this.lines.indexOf(line) + 1;
      const [x, mean, min, max] = [0, series, series + 1, series + 2].map(
        (column) => data[column]?.[idxs?.[series] ?? -1],
      );
      if (line.faint || typeof x !== 'number' || typeof mean !== 'number') return [];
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
