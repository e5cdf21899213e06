/** A launch's log, which follows its end unless the user has scrolled away. */
import { pathOf, type LogsAnswer, type Queries } from '../../ui/api.js';
import { formatBytes } from '../format.js';
import { html, type Markup } from '../report/html.js';
import { elementId } from '../report/parts.js';
import { linkButton, noteAlert, searchField, selectField, type Option } from './controls.js';
import { marked } from './lines.js';

export function logsView(query: Queries['logs'], answer: LogsAnswer): Markup {
  const { status, launches, launch, lines, earlier, bytes, problem } = answer;
  if (launch === null) return html`<p class="card empty">Nothing has been launched yet.</p>`;
  const options: Option[] = [
    ['', 'The newest launch'],
    ...launches
      .toReversed()
      .map(({ launch: number, name, running }): Option => [
        number,
        `${name}, launch ${number}${running ? ' (running)' : ''}`,
      ]),
  ];
  const pathBefore = (before?: number): string => pathOf('logs', { ...query, launch, before }, status.id);
  const name = launches.find((each) => each.launch === launch)?.name;
  const none = !query.q
    ? 'It has written nothing.'
    : earlier === null
      ? 'No line matches.'
      : 'No line matches in this part of the log. Try the earlier lines.';
  return html`<div class="card" id="logs">
    <form class="toolbar" id="log-filters" role="search">
      ${searchField(query.q, 'Search the log')} ${selectField('launch', 'Launch', options, query.launch)}
      ${linkButton('earlier-lines', earlier !== null && pathBefore(earlier), 'Earlier lines', 'p')}
      ${linkButton('last-lines', query.before !== undefined && pathBefore(), 'Last lines', 'n')}
    </form>
    ${problem !== null && noteAlert({ text: problem, tone: 'warning' })}
    <div
      class="lines follows"
      id="${elementId('log', launch, query.q ?? '', query.before ?? '')}"
      tabindex="0"
      data-launch="${launch}"
      role="log"
      aria-live="off"
      aria-label="The log of ${name}"
    >
      ${lines.map(({ offset, text }) => html`<div id="line-${launch}-${offset}">${marked(text, query.q)}</div>`)}
      ${lines.length === 0 && problem === null && html`<p class="note">${none}</p>`}
    </div>
    <button class="button primary" id="follow">Follow the end</button>
    <p class="note">
      ${name}, launch ${launch}: ${formatBytes(bytes)}. The ledger does not vouch for logs.
      ${answer.at && 'The log is shown as it is now.'}
    </p>
  </div>`;
}
