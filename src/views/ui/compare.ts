/** Runs or sweep members side by side: their curves, their results, and what differs between them. */
import type { SourceChange } from '../../projections/comparing/changes.js';
import { headlineMetrics } from '../../projections/reported/headline.js';
import { pathOf, type CompareAnswer, type Queries } from '../../ui/api.js';
import { metricText, MISSING, paramText } from '../comparing/cells.js';
import { counted, formatSeconds } from '../format.js';
import { paramSettings, planSettings, settingsTable } from '../report/differences.js';
import { html, type Markup } from '../report/html.js';
import { metricsView } from '../report/metrics.js';
import { collapsible, maskedValue, elementId, runLabel, type ReportedRun } from '../report/parts.js';
import { sectionsView } from '../report/sections.js';
import { runLink, sampleNote, selectField, smoothingField, type Option } from './controls.js';
import { NOT_SHOWN, patchLines } from './lines.js';
import { stateBadges } from './progress.js';
import { scatterView } from './scatter.js';

type Query = Queries['compare'];

const MAX_PARAMS = 6;
const MAX_METRICS = 5;
const OPEN_PATCHES = 5;

const AXES: readonly Option[] = [
  ['', 'By step'],
  ['time', 'By time'],
];

function rowsView(query: Query, { rows, params }: CompareAnswer): Markup {
  const metrics = headlineMetrics(new Set(rows.flatMap((row) => Object.keys(row.metrics))), MAX_METRICS);
  const shown = params.slice(0, MAX_PARAMS);
  const drawn = rows.map((row, index) => {
    const without = pathOf('compare', {
      ...query,
      run: rows.filter((each) => each !== row).map(({ key }) => key),
    });
    const cells = shown.map(({ name, values }) => {
      const value = values[index] ?? null;
      return value === null ? MISSING : maskedValue(name, paramText(value));
    });
    const results = new Map(Object.entries(row.metrics));
    return html`<tr id="${elementId('compared', row.key)}" data-key="${row.key}">
      <th scope="row">${runLink(row.id, runLabel(row, index))}</th>
      <td>${stateBadges(row)}</td>
      ${cells.map((text) => html`<td class="param" title="${text}">${text}</td>`)}
      ${metrics.map((name) => html`<td class="metric">${metricText(results.get(name) ?? MISSING)}</td>`)}
      <td>${formatSeconds(row.seconds)}</td>
      <td>
        <a class="remove" href="${without}" aria-label="Leave out ${row.label}" title="Leave it out">✕</a>
      </td>
    </tr>`;
  });
  return html`<div class="card scrolls" id="compared">
    <table class="runs">
      <thead>
        <tr>
          <th scope="col">Run</th>
          <th scope="col">State</th>
          ${shown.map(({ name }) => html`<th scope="col" class="param">${name}</th>`)}
          ${metrics.map((name) => html`<th scope="col" class="metric">${name}</th>`)}
          <th scope="col">Spent</th>
          <td></td>
        </tr>
      </thead>
      <tbody>
        ${drawn}
      </tbody>
    </table>
  </div>`;
}

function differencesView({ params }: CompareAnswer, reported: readonly ReportedRun[]): Markup | undefined {
  if (reported.length < 2) return undefined;
  const settings = reported.map((_run, index) =>
    paramSettings(
      params.flatMap(({ name, values }) => {
        const value = values[index] ?? null;
        return value === null ? [] : [[name, value] as const];
      }),
    ),
  );
  const plans = settingsTable(reported, reported.map(planSettings));
  return html`<div class="card differing">
    ${settingsTable(reported, settings) ?? html`<p class="note">Their parameters are the same.</p>`}
    ${plans && collapsible('Commands and inputs that differ', plans, false, 'differing-plans')}
  </div>`;
}

function changeView(to: string, { path, change, patch, reason }: SourceChange, index: number): Markup {
  return collapsible(
    html`<code>${path}</code> <span class="note">${change}</span>`,
    patch === undefined ? html`<p class="note">${reason && NOT_SHOWN[reason]}</p>` : patchLines(patch),
    index < OPEN_PATCHES,
    elementId('patch', to, path),
  );
}

function sourcesView({ rows, sources }: CompareAnswer): Markup | undefined {
  if (rows.length < 2) return undefined;
  const labelOf = (reference: string): Markup => {
    const index = rows.findIndex(({ key, id }) => key === reference || id === reference);
    return runLabel(rows[index] ?? { label: reference }, Math.max(0, index));
  };
  const differing = sources.filter(({ changes }) => changes.length > 0);
  if (differing.length === 0) return html`<p class="card note">Their sources are the same.</p>`;
  const same = sources.filter((each) => !differing.includes(each));
  const cards = differing.map(
    ({ from, to, changes, more }) =>
      html`<div class="card">
        <h3 class="line">${labelOf(from)} → ${labelOf(to)}</h3>
        ${changes.map((change, index) => changeView(to, change, index))}
        ${more > 0 && html`<p class="note">And ${counted(more, 'more file')}, which <code>tritium diff --all</code> lists.</p>`}
      </div>`,
  );
  return html`<div class="stacked">${cards}</div>
    ${same.length > 0 && html`<p class="note line">The same as the first: ${same.map(({ to }) => labelOf(to))}</p>`}`;
}

export function compareView(query: Query, answer: CompareAnswer, reported: readonly ReportedRun[]): Markup {
  const { rows, scatter } = answer;
  if (rows.length === 0)
    return html`<div class="card empty">
      <h1>Nothing to compare yet</h1>
      <p>
        Tick runs or sweep members in <a href="${pathOf('runs')}">the table</a>, and their curves are overlaid
        here.
      </p>
    </div>`;
  const hasScatter = scatter.params.length > 0 && scatter.metrics.length > 0;
  const sections = {
    Metrics:
      metricsView(reported, query.x === 'time') ??
      html`<p class="card note">None of them has reported a metric.</p>`,
    'Metric against parameter': hasScatter ? scatterView(answer) : undefined,
    Differences: differencesView(answer, reported),
    Sources: sourcesView(answer),
  };
  const options = (names: readonly string[]): Option[] => names.map((name) => [name, name]);
  const controls = {
    Metrics: html`<form class="toolbar" id="curves">
      ${smoothingField(query.smoothing)}
      ${selectField('x', 'The x axis', AXES, query.x === 'time' ? 'time' : '')}
    </form>`,
    'Metric against parameter': html`<form class="toolbar" id="axes">
      ${selectField('metric', 'Metric', options(scatter.metrics), scatter.metric)} against
      ${selectField('param', 'Parameter', options(scatter.params), scatter.param)}
    </form>`,
  };
  return html`<header class="title">
      <h1>
        Comparing ${counted(rows.length, rows.some(({ member }) => member === undefined) ? 'run' : 'member')}
      </h1>
      <span class="actions"
        ><a
          class="button"
          href="${pathOf('runs', { members: rows.some(({ member }) => member !== undefined) })}"
          >Add runs</a
        ></span
      >
    </header>
    ${sampleNote(answer.share_read)} ${rowsView(query, answer)} ${sectionsView(sections, controls)}`;
}
