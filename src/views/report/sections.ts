/** The sections that a report and the live page both draw of a run. */
import { ancestryView } from './ancestry.js';
import { budgetView } from './chart.js';
import { differencesView } from './differences.js';
import { environmentView } from './environment.js';
import { html, type Content, type Markup } from './html.js';
import { amendmentsView, failuresView } from './incidents.js';
import { metricsView } from './metrics.js';
import { cards, type ReportedRun } from './parts.js';
import { selectionView } from './selection.js';
import { timelineView } from './timeline.js';
import { usageView } from './usage.js';
import { verificationView } from './verification.js';

/** By title, in order. One with nothing to show is undefined. */
export type Sections = Readonly<Record<string, Markup | undefined>>;

export function reportSections(runs: readonly ReportedRun[]): Sections {
  const [metrics, isComparison] = [{ Metrics: metricsView(runs) }, runs.length > 1];
  return {
    ...(isComparison && metrics),
    Differences: differencesView(runs),
    Timeline: cards(runs, timelineView, 'stacked'),
    Failures: cards(runs, failuresView, 'stacked'),
    ...(!isComparison && metrics),
    Results: cards(runs, (run) => (run.view ? run.view.results(run) : selectionView(run))),
    Budget: budgetView(runs),
    Usage: usageView(runs),
    Amendments: cards(runs, amendmentsView),
    Environment: cards(runs, environmentView),
    Ancestry: cards(runs, ancestryView),
    Verification: cards(runs, verificationView),
  };
}

function idOf(title: string): string {
  return title.toLowerCase().replaceAll(' ', '-');
}

export function sectionLinks(sections: Sections): Content {
  return Object.entries(sections).map(
    ([title, content]) => content && html`<a href="#${idOf(title)}">${title}</a>`,
  );
}

/** `controls` go beside the headings that they name. */
export function sectionsView(sections: Sections, controls: Sections = {}): Content {
  return Object.entries(sections).map(
    ([title, content]) =>
      content &&
      html`<section id="${idOf(title)}">
        <div class="heading">
          <h2>${title}</h2>
          ${controls[title]}
        </div>
        ${content}
      </section>`,
  );
}
