/** Several runs as a table: one row each, the best first, with the parameters that differ. */
import {
  comparableAt,
  differingParams,
  KeyIndex,
  sortRows,
  type Key,
  type Order,
} from '../../projections/comparing/keys.js';
import { defaultOrder } from '../../projections/comparing/ranking.js';
import { runRow, SECONDS_PER_HOUR, shownState, type RunRow } from '../../projections/comparing/rows.js';
import { maskTokens } from '../../formats/credentials.js';
import { cellText, gpuHoursText, metricsToShow, MISSING } from '../comparing/cells.js';
import { counted } from '../format.js';
import { html, type Content, type Markup } from './html.js';
import { badge, runLabel, utc, type Fact, type ReportedRun } from './parts.js';
import { headlineFacts, holdoutFacts, progressFacts, verdictLink } from './summary.js';

const MAX_PARAMS = 6;
const MAX_VALUE_LENGTH = 40;

interface Entry extends RunRow {
  readonly reported: ReportedRun;
}

export interface Ranking {
  /** The best first. */
  readonly entries: readonly Entry[];
  readonly orders: readonly Order[];
}

interface Column {
  readonly title: string;
  readonly kind?: 'param' | 'ranked';
  readonly cell: (entry: Entry, index: number) => Content;
}

/** A recipe's main result is no metric of its stages, so it is added as one. */
function entryOf(reported: ReportedRun): Entry {
  const row = runRow(reported);
  const [headline] = headlineFacts(reported);
  if (headline?.cost === undefined) return { ...row, reported };
  const { name, cost } = headline;
  const metrics = new Map([[name, cost], ...row.metrics]);
  return { ...row, metrics, goal: { metric: name, isHighest: false }, reported };
}

/** `chooseOrders` reads the user's keys. With none, the runs keep their order unless a metric says which is best. */
export function rankRuns(
  runs: readonly ReportedRun[],
  chooseOrders: (index: KeyIndex) => readonly Order[] = () => [],
): Ranking {
  const entries = runs.map(entryOf);
  const chosen = chooseOrders(new KeyIndex(entries));
  const orders = chosen.length > 0 ? chosen : [defaultOrder(entries) ?? []].flat();
  return { entries: sortRows(entries, orders), orders };
}

function keyColumn(key: Key, index: KeyIndex, { orders }: Ranking): Column {
  const order = orders.find((each) => each.key.kind === key.kind && each.key.name === key.name);
  return {
    title: index.titleOf(key) + (order ? (order.isDescending ? ' ▼' : ' ▲') : ''),
    kind: key.kind === 'param' ? 'param' : order && 'ranked',
    cell(entry) {
      const text = maskTokens(`${key.name}=${cellText(entry, key)}`).slice(key.name.length + 1);
      return text.length > MAX_VALUE_LENGTH
        ? html`<span title="${text}">…${text.slice(-MAX_VALUE_LENGTH)}</span>`
        : text;
    },
  };
}

function factColumns(entries: readonly Entry[], factsOf: (run: ReportedRun) => Fact[]): Column[] {
  const facts = entries.map(({ reported }) => new Map(factsOf(reported).map((fact) => [fact.name, fact])));
  return [...new Set(facts.flatMap((each) => [...each.keys()]))].map((title) => ({
    title,
    cell(_entry, index) {
      const fact = facts[index]?.get(title);
      return fact ? html`${fact.value}<span class="note">${fact.detail}</span>` : MISSING;
    },
  }));
}

function stateCell(entry: Entry): Markup {
  const { stages, attempts } = entry.reported.status;
  const sealed = stages.filter(({ state }) => state === 'sealed').length;
  const setbacks = progressFacts(entry.reported).at(-1)?.detail;
  const notes = [
    sealed < stages.length && `${sealed} of ${counted(stages.length, 'stage')} sealed`,
    attempts.length > 1 && counted(attempts.length, 'attempt'),
  ];
  return html`${badge(entry.state, shownState(entry))} ${verdictLink(entry.reported)}
    <span class="note">${notes.filter(Boolean).join(', ')} ${setbacks}</span>`;
}

function columnsOf(ranking: Ranking, params: readonly string[]): Column[] {
  const { entries, orders } = ranking;
  const index = new KeyIndex(entries);
  const headlines = factColumns(entries, headlineFacts);
  const keyColumns = (kind: 'param' | 'metric', names: readonly string[]): Column[] => {
    const sorted = orders.flatMap(({ key }) => (key.kind === kind ? key.name : []));
    return [...new Set([...sorted, ...names])]
      .filter((name) => !headlines.some(({ title }) => title === name))
      .map((name) => keyColumn({ kind, name }, index, ranking));
  };
  const gpu: Column = {
    title: 'GPU-hours',
    cell: ({ gpuSeconds }) => gpuHoursText(gpuSeconds / SECONDS_PER_HOUR),
  };
  const isHeadline = (name: string): boolean => entries.some(({ reported }) => reported.results?.has(name));
  const metrics = keyColumns(
    'metric',
    metricsToShow(entries).filter((name) => !isHeadline(name)),
  );
  // The table may scroll sideways, so what ranks it comes early.
  const decisive = metrics.filter(({ kind }) => kind === 'ranked');
  return [
    { title: 'State', cell: stateCell },
    ...decisive,
    ...keyColumns('param', params),
    ...headlines,
    ...metrics.filter((each) => !decisive.includes(each)),
    ...factColumns(entries, (run) => [...holdoutFacts(run), ...progressFacts(run).slice(0, 1)]),
    ...(entries.some(({ gpuSeconds }) => gpuSeconds > 0) ? [gpu] : []),
  ];
}

function rankingNote({ entries, orders }: Ranking): string {
  const index = new KeyIndex(entries);
  const texts = orders.map(({ key, isDescending }) => {
    const name = `${key.kind === 'metric' ? 'the last ' : ''}${index.titleOf(key)}`;
    return `${name}, ${isDescending ? 'highest' : 'lowest'} first`;
  });
  return texts.length > 0
    ? `Ranked by ${texts.join(', then by ')}.`
    : 'Not ranked: no metric is known as a loss or a score.';
}

export function rankingView(ranking: Ranking): Markup {
  const { entries, orders } = ranking;
  const params = differingParams(entries);
  const columns = columnsOf(ranking, params.slice(0, MAX_PARAMS));
  const [first] = orders;
  const row = (entry: Entry, index: number): Markup =>
    html`<tr>
      <td class="note">${first && comparableAt(entry, first.key) !== undefined && index + 1}</td>
      <th scope="row">
        ${runLabel(entry.reported, index)}
        <span class="note"><code>${entry.id}</code> ${utc(entry.startedAt).slice(0, -3)}</span>
      </th>
      ${columns.map(({ kind = '', cell }) => html`<td class="${kind}">${cell(entry, index)}</td>`)}
    </tr>`;
  const more = params.length - MAX_PARAMS;
  return html`<div class="card">
    <div class="scrolls">
      <table class="ranking">
        <thead>
          <tr>
            <th scope="col">#</th>
            <th scope="col">Run</th>
            ${columns.map(({ title, kind = '' }) => html`<th scope="col" class="${kind}">${title}</th>`)}
          </tr>
        </thead>
        <tbody>
          ${entries.map(row)}
        </tbody>
      </table>
    </div>
    <p class="note">
      ${rankingNote(ranking)} ${more > 0 && `Differences has ${counted(more, 'more parameter')}.`}
      <code>--sort KEY</code> ranks by another parameter or metric.
    </p>
  </div>`;
}
