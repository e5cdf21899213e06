/** The panel above the table: what needs a person, what runs, what waits, and who holds each GPU. */
import type { Overview } from '../../ui/api.js';
import { counted } from '../format.js';
import { html, type Content, type Markup } from '../report/html.js';
import { collapsible, elementId } from '../report/parts.js';
import { commandLine, noteAlert, numberText, runLink, sentence } from './controls.js';
import { forecastView, progressView, stateBadges } from './progress.js';

const MAX_LISTED = 6;
const MAX_GPUS = 16;

function panel(
  id: string,
  title: string,
  items: readonly Content[],
  count: number,
  none?: string,
): Markup | false {
  if (count === 0 && none === undefined) return false;
  return html`<div class="card panel" id="${id}">
    <h2>${title} ${count > 0 && html`<span class="count">${numberText(count)}</span>`}</h2>
    <ul>
      ${items}
    </ul>
    ${count === 0 && html`<p class="note">${none}</p>`}
    ${count > items.length && html`<p class="note">And ${numberText(count - items.length)} more.</p>`}
  </div>`;
}

function attentionItem({ row, notes, steps }: Overview['attention'][number]): Markup {
  return html`<li id="${elementId('attention', row.key)}">
    <div class="line">${runLink(row.id, row.name)} ${stateBadges(row)}</div>
    ${notes.slice(0, 2).map(({ text }) => html`<p class="note">${sentence(text)}</p>`)}
    ${steps.slice(0, 1).map(commandLine)}
    ${steps.length > 1 && collapsible(counted(steps.length - 1, 'more command'), steps.slice(1).map(commandLine))}
  </li>`;
}

export function overviewView(overview: Overview): Markup {
  const { running, waiting, gpus, attention, ledger_problem: problem } = overview;
  const runs = running.slice(0, MAX_LISTED).map(
    (row) =>
      html`<li id="${elementId('running', row.key)}">
        <div class="line">
          ${runLink(row.id, row.name)}<span class="note end">${forecastView(row.forecast)}</span>
        </div>
        ${progressView(row)}
      </li>`,
  );
  const waits = waiting
    .slice(0, MAX_LISTED)
    .map(
      ({ row, reason }) =>
        html`<li class="line">
          ${runLink(row.id, row.name)} <span class="note">${sentence(reason)}</span>
        </li>`,
    );
  const holders = gpus
    .slice(0, MAX_GPUS)
    .map(
      ({ gpu, run, name, stage }) =>
        html`<li class="line">
          <code class="chip" title="${gpu}">${/^\d+$/.test(gpu) && 'GPU '}${gpu}</code
          >${runLink(run, name)}<span class="note">${stage}</span>
        </li>`,
    );
  return html`${problem !== null && noteAlert({ text: problem, tone: 'bad' })}
    <div class="panels" id="overview">
      <div class="stacked">
        ${panel('now-running', 'Running', runs, running.length, 'Nothing is running.')}
      </div>
      <div class="stacked">
        ${panel('now-waiting', 'Waiting', waits, waiting.length, 'Nothing is waiting.')}
        ${panel('now-gpus', 'GPUs in use', holders, gpus.length)}
      </div>
      <div class="stacked">
        ${panel('now-attention', 'Needs you', attention.map(attentionItem), overview.needing_attention, 'Nothing needs you.')}
      </div>
    </div>`;
}
