/** A report: one HTML file that needs nothing else. Only its charts need a script. */
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { packagePath, packageVersion } from '../../platform/installation.js';
import { ancestryView } from './ancestry.js';
import { budgetView } from './chart.js';
import { differencesView } from './differences.js';
import { html, Markup } from './html.js';
import { amendmentsView, failuresView } from './incidents.js';
import { metricsView } from './metrics.js';
import { badge, cards, utc } from './parts.js';
import type { ReportedRun } from './reported-run.js';
import { selectionView } from './selection.js';
import { summaryView, verdictLink } from './summary.js';
import { timelineView } from './timeline.js';
import { verificationView } from './verification.js';

/** Every report begins so, by which it is told from a file that must not be replaced. */
export const PAGE_OPENING = '<!doctype html>\n<!-- tritium report -->\n';

export interface Drawing {
  readonly at: number;
  /** Where the events came from, to follow "from". */
  readonly source: string;
}

function sectionsOf(runs: readonly ReportedRun[]): [string, Markup][] {
  const sections = {
    Differences: differencesView(runs),
    Timeline: cards(runs, timelineView, 'stacked'),
    Failures: cards(runs, failuresView, 'stacked'),
    Metrics: metricsView(runs),
    Results: cards(runs, (run) => (run.view ? run.view.results(run) : selectionView(run))),
    Budget: budgetView(runs),
    Amendments: cards(runs, amendmentsView),
    Ancestry: cards(runs, ancestryView),
    Verification: cards(runs, verificationView),
  };
  return Object.entries(sections).flatMap(([title, content]) => (content ? [[title, content]] : []));
}

function headingOf(reported: ReportedRun): Markup {
  const { run, status } = reported;
  return html`<div class="title">
      <h1>${run.name}</h1>
      ${badge(status.state)}${verdictLink(reported)}
    </div>
    <p class="note">Run <code>${run.id}</code> of ${run.source}, begun ${utc(run.createdAt)} UTC</p>`;
}

export function reportPage(runs: readonly ReportedRun[], { at, source }: Drawing): string {
  const { policy, style, script } = pageAssets();
  const sections = sectionsOf(runs);
  const page = html`<html lang="en">
    <head>
      <meta charset="utf-8" />
      <meta http-equiv="Content-Security-Policy" content="${policy}" />
      <meta name="viewport" content="width=device-width, initial-scale=1" />
      <title>${runs.map(({ label }) => label).join(', ')} · tritium</title>
      ${style}
    </head>
    <body>
      <nav>
        <b>tritium</b>${sections.map(([title]) => html`<a href="#${title.toLowerCase()}">${title}</a>`)}
      </nav>
      <main>
        <header>
          ${runs.length > 1 ? html`<h1>${runs.length} runs compared</h1>` : runs.map(headingOf)}
        </header>
        ${summaryView(runs)}
        <noscript><p class="alert">The charts need JavaScript.</p></noscript>
        ${sections.map(
          ([title, content]) =>
            html`<section id="${title.toLowerCase()}">
              <h2>${title}</h2>
              ${content}
            </section>`,
        )}
        <footer class="note">
          Drawn by tritium ${packageVersion()} at ${utc(at)} from ${source}. Times are UTC. Anyone can edit a
          page, so trust only one that you drew yourself: <code>tritium audit unpack</code> verifies a bundle
          and draws its report.
        </footer>
      </main>
      ${script}
    </body>
  </html>`;
  return `${PAGE_OPENING}${page.text}\n`;
}

/** The script and the style sheet that a page carries, and the policy that lets nothing else run or load. */

/** Each comes after those that it imports. */
const MODULES = [
  'points.js',
  'labels.js',
  'heights.js',
  'marks.js',
  'plot-options.js',
  'chart.js',
  'main.js',
];

function readUplotFile(name: string): string {
  return readFileSync(createRequire(import.meta.url).resolve(`uplot/${name}`), 'utf8');
}

function readWebFile(name: string): string {
  return readFileSync(packagePath(`web/${name}`), 'utf8');
}

/** A browser makes every line end a newline before it takes the digest. */
function concatenate(texts: readonly string[]): string {
  return texts.join('\n').replace(/\r\n?/g, '\n');
}

function hashSource(text: string): string {
  return `'sha256-${createHash('sha256').update(text).digest('base64')}'`;
}

export function pageAssets(): { policy: string; style: Markup; script: Markup } {
  const style = concatenate([readUplotFile('dist/uPlot.min.css'), readWebFile('report.css')]);
  // An inline module can import nothing, so the modules share one scope.
  const script = concatenate([
    `/*! uPlot, which draws the charts.\n${readUplotFile('LICENSE')} */`,
    readUplotFile('dist/uPlot.iife.min.js'),
    ...MODULES.map((name) => readWebFile(name).replace(/^import [^;]*;/gm, '')),
  ]);
  return {
    policy: `default-src 'none'; script-src ${hashSource(script)}; style-src ${hashSource(style)}; base-uri 'none'; form-action 'none'`,
    style: new Markup(`<style>${style}</style>`),
    script: new Markup(`<script type="module">${script}</script>`),
  };
}
