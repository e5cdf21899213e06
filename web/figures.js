/** Keeps a chart drawn for each figure of the page. One inside a closed <details> waits until that is opened. */
import { Chart } from './chart.js';
import { unpackPoints } from './points.js';
/** @import { ChartData } from '../src/views/report/chart-data.js' */

/** @type {Map<Element, Chart>} */
export const charts = new Map();
/**
 * The JSON that each figure was last drawn from.
 * @type {WeakMap<Element, string>}
 */
const drawnFrom = new WeakMap();

/** @param {HTMLElement} frame */
async function drawFigure(frame) {
  const figure = frame.closest('figure');
  const json = figure?.querySelector('script')?.text;
  if (!figure || json === undefined || drawnFrom.get(figure) === json) return;
  drawnFrom.set(figure, json);
  /** @type {unknown} */
  const parsed = JSON.parse(json);
  const data = /** @type {ChartData} */ (parsed);
  const lines = await Promise.all(
    data.lines.map(async (line) => ({ ...line, ...(await unpackPoints(line.points)) })),
  );
  if (drawnFrom.get(figure) !== json) return;
  // The first line is drawn last, on top of the others.
  lines.reverse();
  const chart = charts.get(figure);
  if (chart) chart.update(data, lines);
  else charts.set(figure, new Chart(figure, frame, data, lines));
}

/** Draws the figures that are new or have new data, and frees the charts of those that are gone. */
export async function drawFigures() {
  for (const [figure, chart] of charts) {
    if (figure.isConnected) continue;
    chart.destroy();
    charts.delete(figure);
  }
  const drawings = [...document.querySelectorAll('.plot')].map(async (frame) => {
    if (!(frame instanceof HTMLElement) || frame.closest('details:not([open])')) return;
    await drawFigure(frame).catch((/** @type {unknown} */ error) => {
      frame.textContent = `This chart could not be drawn: ${String(error)}`;
    });
  });
  await Promise.all(drawings);
}

export function repaintCharts() {
  for (const chart of charts.values()) chart.draw();
}

matchMedia('(prefers-color-scheme: dark)').addEventListener('change', repaintCharts);
