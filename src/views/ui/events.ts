/** A run's events, newest first. Each leads to the run as it stood then. */
import { pathOf, type EventsAnswer, type Queries } from '../../ui/api.js';
import { html, type Markup } from '../report/html.js';
import { utc } from '../report/parts.js';
import { including, linkButton, selectField, type Option } from './controls.js';

const TYPES: readonly Option[] = [
  ['', 'All but routine reports'],
  ['all', 'Every event'],
  ...['run.', 'attempt.', 'launch.', 'stage.', 'checkpoint.', 'evidence.'].map((type): Option => [
    type,
    `${type}*`,
  ]),
];

export function eventsView(query: Queries['events'], { status, events, earlier }: EventsAnswer): Markup {
  const pathWith = (changes: Queries['events']): string =>
    pathOf('events', { ...query, ...changes }, status.id);
  const rows = events.map(
    ({ seq, at, type, text }) =>
      html`<li id="event-${seq}">
        <a class="name" href="${pathOf('run', { at: seq }, status.id)}" title="Show the run as it stood then"
          >${seq}</a
        >
        <time>${utc(at)}</time>
        <a class="type" href="${pathWith({ type, before: undefined })}" title="Show only this type"
          >${type}</a
        >
        <code>${text}</code>
      </li>`,
  );
  return html`<div class="card" id="events">
    <form class="toolbar" id="event-filters">
      ${selectField('type', 'Type', including(TYPES, query.type), query.type)}
      ${linkButton('earlier-events', earlier !== null && pathWith({ before: earlier }), 'Earlier events', 'p')}
      ${linkButton('newest-events', query.before !== undefined && pathWith({ before: undefined }), 'Newest', 'n')}
    </form>
    <ol class="events">
      ${rows}
    </ol>
    ${events.length === 0 && html`<p class="note">It has no such event.</p>`}
  </div>`;
}
