import { formatSeconds } from '../format.js';
import { chartFigure } from './chart.js';
import { html, type Markup } from './html.js';
import { COLOURS, utc } from './parts.js';
import type { ReportedRun } from './reported-run.js';

function terms({ status: { budget } }: ReportedRun): string {
  return [
    budget.carried_seconds > 0 && `It began with ${formatSeconds(budget.carried_seconds)} carried over.`,
    budget.gpu_seconds > 0 && `GPU time: ${formatSeconds(budget.gpu_seconds)}.`,
    budget.deadline !== null && `Deadline: ${utc(budget.deadline)} UTC.`,
  ]
    .filter(Boolean)
    .join(' ');
}

/** A burn-down where every run has a limit, and otherwise the spend. */
export function budgetView(runs: readonly ReportedRun[]): Markup {
  const isLimited = runs.every(({ status }) => status.budget.limit_seconds !== null);
  const figure = chartFigure({
    title: `${isLimited ? 'Budget left' : 'Time spent'}, by time since the run began`,
    kind: 'budget',
    lines: runs.map(({ label, chronicle: { spending } }, index) => ({
      label,
      colour: index % COLOURS,
      points: isLimited ? spending.left : spending.spent,
    })),
    marks: runs.flatMap(({ run, chronicle }) =>
      chronicle.timeline.incidents.flatMap(({ at, kind }) =>
        kind === 'crash' || kind === 'amendment' ? [{ x: at - run.createdAt, kind }] : [],
      ),
    ),
    notes: runs.map((run) => terms(run) && `${runs.length > 1 ? `${run.label}: ` : ''}${terms(run)}`),
  });
  return html`<div class="charts">${figure}</div>`;
}
