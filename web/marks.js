/** Draws markers over a chart's lines: the run's events, and non-finite values. */
import uPlot from 'uplot';
/** @import { Mark } from '../src/views/report/chart-data.js' */

/**
 * Returns a colour from the style sheet, for the current theme.
 * @param {string} name
 */
export function themeColour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/**
 * @param {uPlot} plot
 * @param {readonly Mark[]} marks
 * @param {readonly number[]} notFinite
 */
export function paintMarks(plot, marks, notFinite) {
  const { ctx, bbox } = plot;
  const pixel = uPlot.pxRatio;
  ctx.save();
  ctx.beginPath();
  ctx.rect(bbox.left - 5 * pixel, bbox.top, bbox.width + 10 * pixel, bbox.height);
  ctx.clip();
  ctx.lineWidth = 1.25 * pixel;
  ctx.setLineDash([4 * pixel, 3 * pixel]);
  for (const { x, kind } of marks) {
    const left = plot.valToPos(x, 'x', true);
    ctx.strokeStyle = themeColour(kind === 'crash' ? 'red' : 'violet');
    ctx.stroke(new Path2D(`M${left} ${bbox.top}v${bbox.height}`));
  }
  ctx.fillStyle = themeColour('amber');
  for (const x of notFinite)
    ctx.fill(
      new Path2D(`M${plot.valToPos(x, 'x', true)} ${bbox.top}l${5 * pixel} ${9 * pixel}h${-10 * pixel}z`),
    );
  ctx.restore();
}
