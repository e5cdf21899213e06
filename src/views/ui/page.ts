/** The pages of `tritium ui`. Each is whole HTML, and its script keeps <main> up to date by fetching it again. */
import { pathOf, type Answers, type Queries, type ViewName } from '../../ui/api.js';
import { html, type Content, type Markup } from '../report/html.js';
import type { ReportedRun } from '../report/parts.js';
import { ICON, SCRIPT, STYLE } from './assets.js';
import { compareView } from './compare.js';
import { sentence } from './controls.js';
import { eventsView } from './events.js';
import { outputsView, sourcesView } from './files.js';
import { logsView } from './logs.js';
import { runHead } from './run-head.js';
import { runView } from './run.js';
import { runsView } from './runs.js';

export { uiAssets } from './assets.js';

export type Shown = {
  [View in ViewName]: {
    view: View;
    query: Queries[View];
    answer: Answers[View];
    reported: readonly ReportedRun[];
  };
}[ViewName];

const SHORTCUTS = [
  ['r', 'Runs'],
  ['c', 'Compare the ticked runs'],
  ['/', 'Search'],
  ['j k', 'The next or previous row; Enter opens it'],
  ['x', 'Tick the row or run'],
  ['n p', 'The next or previous page'],
  ['1 2 3 4 5', "A run's tabs"],
  ['[ ] .', 'The run as it stood earlier, later or now'],
  ['t', 'Light or dark'],
  ['?', 'This list'],
] as const;

function shortcutsView(): Markup {
  return html`<div class="card" id="shortcuts" popover>
    <h3>Keys</h3>
    <dl>
      ${SHORTCUTS.map(
        ([keys, purpose]) =>
          html`<dt>${keys.split(' ').map((key) => html`<kbd>${key}</kbd>`)}</dt>
            <dd>${purpose}</dd>`,
      )}
    </dl>
  </div>`;
}

/** `runs` has the ids of the runs whose changes call for an update. Without it, every change does. */
function documentOf(title: string, view: string, content: Content, runs?: readonly string[]): string {
  const page = html`<html lang="en">
    <head>
      <meta charset="utf-8" />
      <meta name="viewport" content="width=device-width, initial-scale=1" />
      <title>${title} · tritium</title>
      <link rel="icon" href="${ICON}" />
      <link rel="stylesheet" href="${STYLE}" />
      <script type="module" src="${SCRIPT}"></script>
    </head>
    <body class="ui">
      <nav aria-label="tritium">
        <a class="brand" href="${pathOf('runs')}"><img src="${ICON}" alt="" />tritium</a>
        <a id="to-runs" href="${pathOf('runs')}" aria-keyshortcuts="r">Runs</a>
        <a id="to-compare" href="${pathOf('compare')}" aria-keyshortcuts="c"
          >Compare <span class="count" hidden></span
        ></a>
        <span id="connection" class="key" role="status"></span>
        <button
          id="theme"
          aria-label="Switch between light and dark"
          title="Light or dark"
          aria-keyshortcuts="t"
        ></button>
        <button popovertarget="shortcuts" aria-label="Keys" title="Keys" aria-keyshortcuts="?">
          <kbd>?</kbd>
        </button>
      </nav>
      <p class="alert warning" id="trouble" role="alert" hidden></p>
      <main tabindex="-1" data-view="${view}" ${runs && html`data-runs="${runs.join(' ')}"`}>
        <noscript><p class="alert">The charts and live updates need JavaScript.</p></noscript>
        ${content}
      </main>
      <div class="card" id="ticked" hidden>
        <span></span><button class="button">Clear</button><a class="button primary">Compare</a>
      </div>
      ${shortcutsView()}
    </body>
  </html>`;
  return `<!doctype html>\n${page.text}\n`;
}

function tabContent(shown: Exclude<Shown, { view: 'runs' | 'compare' }>): Content {
  switch (shown.view) {
    case 'run':
      return shown.reported.map((run) => runView(shown.query, shown.answer, run));
    case 'logs':
      return logsView(shown.query, shown.answer);
    case 'sources':
      return sourcesView(shown.query, shown.answer);
    case 'outputs':
      return outputsView(shown.query, shown.answer);
    case 'events':
      return eventsView(shown.query, shown.answer);
  }
}

export function uiPage(shown: Shown): string {
  if (shown.view === 'runs') return documentOf('Runs', shown.view, runsView(shown.query, shown.answer));
  if (shown.view === 'compare') {
    const ids = shown.answer.rows.map(({ id }) => id);
    return documentOf('Compare', shown.view, compareView(shown.query, shown.answer, shown.reported), ids);
  }
  const { view, query, answer } = shown;
  const { id, name, state } = answer.status;
  const title = `${name} (${state})${view === 'run' ? '' : ` · ${view}`}`;
  return documentOf(title, view, [runHead(view, query, answer), tabContent(shown)], [id]);
}

/** What a browser gets without the token. It holds nothing of the home. */
export function lockedPage(): string {
  return documentOf('Loading', 'locked', false);
}

export function errorPage(status: number, message: string): string {
  const title = status === 404 ? 'Not found' : 'This cannot be shown';
  const content = html`<div class="card empty">
    <h1>${title}</h1>
    <p>${sentence(message)}</p>
    <p><a href="${pathOf('runs')}">Show all runs</a></p>
  </div>`;
  return documentOf(title, 'error', content);
}
