/** Draws a report's charts. A chart inside a closed <details> is drawn when that is opened. */
import { Chart } from './chart.js';
import { unpackPoints } from './points.js';
/** @import { ChartData } from '../src/views/report/chart-data.js' */

/** @param {HTMLElement} frame */
async function startChart(frame) {
  /** @type {unknown} */
  const parsed = JSON.parse(frame.closest('figure')?.querySelector('script')?.text ?? '');
  const data = /** @type {ChartData} */ (parsed);
  const lines = await Promise.all(
    data.lines.map(async (line) => ({ ...line, ...(await unpackPoints(line.points)) })),
  );
  // The first line is drawn last, on top of the others.
  new Chart(frame, data, lines.reverse());
}

for (const frame of document.querySelectorAll('.plot')) {
  if (!(frame instanceof HTMLElement)) continue;
  const start = () => {
    startChart(frame).catch((/** @type {unknown} */ error) => {
      frame.textContent = `This chart could not be drawn: ${String(error)}`;
    });
  };
  const details = frame.closest('details');
  if (details && !details.open) details.addEventListener('toggle', start, { once: true });
  else start();
}
