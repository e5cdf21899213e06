/** What is painted over a chart's lines. */
import uPlot from 'uplot';
/** @import { Mark } from '../src/views/report/chart-data.js' */

/**
 * A colour of the style sheet, in the theme now in force.
 * @param {string} name
 */
export function themed(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/**
 * @param {uPlot} plot
 * @param {readonly Mark[]} marks
 * @param {readonly number[]} notFinite
 */
export function paintMarks(plot, marks, notFinite) {
  const { ctx: pen, bbox } = plot;
  const pixel = uPlot.pxRatio;
  pen.save();
  pen.beginPath();
  pen.rect(bbox.left - 5 * pixel, bbox.top, bbox.width + 10 * pixel, bbox.height);
  pen.clip();
  pen.lineWidth = 1.25 * pixel;
  pen.setLineDash([4 * pixel, 3 * pixel]);
  for (const { x, kind } of marks) {
    const left = plot.valToPos(x, 'x', true);
    pen.strokeStyle = themed(kind === 'crash' ? 'red' : 'violet');
    pen.stroke(new Path2D(`M${left} ${bbox.top}v${bbox.height}`));
  }
  pen.fillStyle = themed('amber');
  for (const x of notFinite)
    pen.fill(
      new Path2D(`M${plot.valToPos(x, 'x', true)} ${bbox.top}l${5 * pixel} ${9 * pixel}h${-10 * pixel}z`),
    );
  pen.restore();
}
