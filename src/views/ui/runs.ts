/** The table of runs, with its filters, and what an empty home shows instead. */
import { pathOf, type Queries, type Row, type RunsAnswer } from '../../ui/api.js';
import { gpuHoursText } from '../comparing/cells.js';
import { counted, formatSeconds } from '../format.js';
import { html, type Markup } from '../report/html.js';
import { elementId } from '../report/parts.js';
import {
  age,
  commandLine,
  including,
  noteAlert,
  numberText,
  pager,
  runLink,
  searchField,
  selectField,
  type Option,
} from './controls.js';
import { overviewView } from './overview.js';
import { forecastView, progressView, spendView, stateBadges } from './progress.js';

type Query = Queries['runs'];

const PERIODS: readonly Option[] = [
  ['', 'Any time'],
  ['1h', 'Last hour'],
  ['24h', 'Last 24 hours'],
  ['7d', 'Last 7 days'],
  ['30d', 'Last 30 days'],
];

const FIRST_STEPS = [
  { command: 'tritium run --budget 1h -- python train.py', purpose: 'run a script as it is' },
  { command: 'tritium init', purpose: 'write a starter plan, for work of several stages' },
];

function emptyHome({ home, ledger_problem: problem }: RunsAnswer['overview']): Markup {
  return html`${problem !== null && noteAlert({ text: problem, tone: 'bad' })}
    <div class="card empty" id="empty">
      <h1>No runs yet</h1>
      <p>Start one in your project's folder, and it appears here at once.</p>
      ${FIRST_STEPS.map(commandLine)}
      <p class="note">
        This page shows the home <code>${home}</code>. <code>TRITIUM_HOME</code> chooses another.
      </p>
    </div>`;
}

function filters(query: Query, { states }: RunsAnswer): Markup {
  const options: Option[] = [['', 'Any state'], ...states.map((state) => [state, state] as const)];
  return html`<form class="toolbar" id="filters" role="search">
    ${searchField(query.q, 'Search runs', 'Search, or filter as in lr<0.01')}
    ${selectField('state', 'State', including(options, query.state), query.state)}
    ${selectField('since', 'Started', including(PERIODS, query.since), query.since)}
    <input
      type="text"
      id="columns"
      name="columns"
      value="${query.columns}"
      placeholder="Columns, as in lr,loss"
      aria-label="Columns"
      autocomplete="off"
      spellcheck="false"
    />
    <label
      ><input type="checkbox" id="members" name="members" value="true" ${query.members && 'checked'} /> Sweep
      members</label
    >
  </form>`;
}

function heading(query: Query, title: string, key: string, kind = ''): Markup {
  const sort = query.sort ?? '-date';
  const direction = sort === key ? 'ascending' : sort === `-${key}` && 'descending';
  const href = pathOf('runs', {
    ...query,
    page: undefined,
    sort: direction === 'ascending' ? `-${key}` : key,
  });
  return html`<th scope="col" class="${kind}" ${direction && html`aria-sort="${direction}"`}>
    <a id="${elementId('sort', title, kind)}" href="${href}" title="Sort by ${title}">${title}</a>
  </th>`;
}

function rowView(row: Row, { columns }: RunsAnswer, hasForecasts: boolean): Markup {
  const { id, key, name, member, members, cells } = row;
  const sweep = pathOf('runs', { q: id, members: true });
  return html`<tr id="${elementId('row', key)}">
    <td class="tick"><input type="checkbox" value="${key}" aria-label="Compare ${name} ${member}" /></td>
    <th scope="row">
      ${runLink(id, html`${name}${member !== undefined && html` <span class="member">${member}</span>`}`)}
      <span class="note"
        ><code>${id.slice(0, 8)}</code>
        ${members > 0 && html`· <a href="${sweep}">${counted(members, 'member')}</a>`}
        ${member !== undefined && row.chosen !== null && '· chosen'}</span
      >
    </th>
    <td>${stateBadges(row)}</td>
    <td>${progressView(row)}</td>
    <td>${member === undefined ? spendView(row.budget) : formatSeconds(row.seconds)}</td>
    ${hasForecasts && html`<td>${forecastView(row.forecast)}</td>`}
    ${columns.map(({ kind }, index) => html`<td class="${kind}" title="${cells[index]}">${cells[index]}</td>`)}
    <td>${age(row.started_at)}</td>
  </tr>`;
}

function tableView(query: Query, answer: RunsAnswer): Markup {
  const { rows, columns, problem } = answer;
  if (problem !== null) return noteAlert({ text: problem, tone: 'warning' });
  if (rows.length === 0)
    return html`<p class="empty">No run matches. <a href="${pathOf('runs')}">Show all runs</a></p>`;
  const hasForecasts = rows.some(({ forecast }) => forecastView(forecast));
  return html`<div class="scrolls">
    <table class="runs">
      <thead>
        <tr>
          <td class="tick"><input type="checkbox" id="tick-all" aria-label="Compare all on this page" /></td>
          ${heading(query, 'Run', 'name')} ${heading(query, 'State', 'state')}
          <th scope="col">Progress</th>
          ${heading(query, 'Spent', 'time')} ${hasForecasts && html`<th scope="col">Forecast</th>`}
          ${columns.map(({ title, kind }) => heading(query, title, title, kind))}
          ${heading(query, 'Started', 'date')}
        </tr>
      </thead>
      <tbody>
        ${rows.map((row) => rowView(row, answer, hasForecasts))}
      </tbody>
    </table>
  </div>`;
}

function totalsText({ totals: { runs, seconds, gpu_hours: gpuHours }, in_home: all }: RunsAnswer): string {
  const count = `${runs < all ? `${numberText(runs)} of ` : ''}${numberText(all)} run${all === 1 ? '' : 's'}`;
  return `${count}, ${formatSeconds(seconds)} spent${gpuHours > 0 ? `, ${gpuHoursText(gpuHours)} GPU-hours` : ''}`;
}

export function runsView(query: Query, answer: RunsAnswer): Markup {
  if (answer.in_home === 0) return emptyHome(answer.overview);
  return html`${overviewView(answer.overview)}
    <div class="heading" id="runs-heading">
      <h1>Runs</h1>
      <span class="note">${totalsText(answer)}</span>
    </div>
    <div class="card" id="runs">
      ${filters(query, answer)} ${tableView(query, answer)}
      ${pager(answer, (page) => pathOf('runs', { ...query, page }))}
    </div>`;
}
