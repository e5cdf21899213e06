/** The frame, legend and data of a chart, which the page's script draws, and the chart of the budget. */
import { deflateSync } from 'node:zlib';
import type { Points } from '../../projections/history/metrics/trace.js';
import { formatSeconds } from '../format.js';
import type { ChartData, Line } from './chart-data.js';
import { html, jsonElement, type Content, type Markup } from './html.js';
import { COLOURS, elementId, keyClasses, utc, type ReportedRun } from './parts.js';

export interface Chart extends Omit<ChartData, 'lines'> {
  readonly title: string;
  readonly lines: readonly (Omit<Line, 'points'> & { readonly points: Points })[];
  readonly notes: readonly Content[];
}

function encodePoints({ x, y }: Points): string {
  const doubles = new Float64Array(2 * x.length);
  x.forEach((value, index) => (doubles[index] = value - (x[index - 1] ?? 0)));
  doubles.set(y, x.length);
  return deflateSync(doubles, { level: 1 }).toString('base64');
}

export function chartFigure({ title, kind, lines, marks, notes }: Chart): Markup {
  const data: ChartData = {
    kind,
    marks,
    lines: lines.map((line) => ({ ...line, points: encodePoints(line.points) })),
  };
  const keys = [...new Map(lines.map(({ label, colour }) => [label, colour]))].map(
    ([label, colour]) =>
      html`<button class="${keyClasses(colour)}" value="${label}" aria-pressed="true">${label}</button>`,
  );
  const markKeys = [...new Set(marks.map((mark) => mark.kind))].map(
    (each) => html`<span class="key dashed ${each}">${each}</span>`,
  );
  return html`<figure class="card chart" id="${elementId('chart', kind, title)}">
    <figcaption>
      <h3>${title}</h3>
      <span class="tools"></span>
    </figcaption>
    <div class="plot" role="img" aria-label="A chart of ${title}"></div>
    <div class="legend">${keys}${markKeys}</div>
    ${notes.map((note) => note && html`<p class="note">${note}</p>`)} ${jsonElement(data)}
  </figure>`;
}

function budgetNote({ status: { budget } }: ReportedRun): string {
  return [
    budget.carried_seconds > 0 && `It began with ${formatSeconds(budget.carried_seconds)} carried over.`,
    budget.gpu_seconds > 0 && `GPU time: ${formatSeconds(budget.gpu_seconds)}.`,
    budget.deadline !== null && `Deadline: ${utc(budget.deadline)} UTC.`,
  ]
    .filter(Boolean)
    .join(' ');
}

/** Charts the budget left if every run has a limit, and otherwise the time spent. */
export function budgetView(runs: readonly ReportedRun[]): Markup {
  const isLimited = runs.every(({ status }) => status.budget.limit_seconds !== null);
  const figure = chartFigure({
    title: `${isLimited ? 'Budget left' : 'Time spent'}, by time since the run began`,
    kind: 'budget',
    lines: runs.map(({ label, history: { spending } }, index) => ({
      label,
      colour: index % COLOURS,
      points: isLimited ? spending.left : spending.spent,
    })),
    marks: runs.flatMap(({ run, history }) =>
      history.timeline.incidents.flatMap(({ at, kind }) =>
        kind === 'crash' || kind === 'amendment' ? [{ x: at - run.createdAt, kind }] : [],
      ),
    ),
    notes: runs.map(
      (run) => budgetNote(run) && `${runs.length > 1 ? `${run.label}: ` : ''}${budgetNote(run)}`,
    ),
  });
  return html`<div class="charts">${figure}</div>`;
}
