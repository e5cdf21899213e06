import { html, type Markup } from './html.js';
import { message, utc } from './parts.js';
import type { ReportedRun } from './reported-run.js';

export function amendmentsView({ chronicle }: ReportedRun): Markup | undefined {
  const items = chronicle.timeline.amendments.map(
    ({ at, reason, changes, voided, kept, restored }) =>
      html`<li>
        <time>${utc(at)}</time>
        <blockquote>${reason}</blockquote>
        <ul>
          ${changes.map((change) => html`<li>${message(change)}</li>`)}
          <li>${voided.length > 0 ? `It voided the work of ${voided.join(', ')}.` : 'It voided no work.'}</li>
          ${kept.length > 0 && html`<li>It kept the work of ${kept.join(', ')}.</li>`}
          ${restored.length > 0 && html`<li>It brought back the earlier work of ${restored.join(', ')}.</li>`}
        </ul>
      </li>`,
  );
  return items.length > 0
    ? html`<ol class="amendments">
        ${items}
      </ol>`
    : undefined;
}
