/** The report's sections on failures and amendments. */
import { html, type Markup } from './html.js';
import { collapsible, elementId, message, utc, type ReportedRun } from './parts.js';

/** Each stage's last failure, with the end of its log. It starts collapsed if the stage is no longer failed. */
export function failuresView({ label, history, status, logs }: ReportedRun): Markup | undefined {
  const failures = history.timeline.lastFailures().map(({ name, launch, to, failure }) => {
    const isFailed = status.stages.some((stage) => stage.name === name && stage.state === 'failed');
    const tail = typeof logs === 'string' ? undefined : logs.get(launch);
    const absent = tail === '' ? 'It wrote nothing to its log.' : 'Its log is gone.';
    return collapsible(
      html`<b>${name}</b>
        <span class="note">launch ${launch}, ${utc(to)}${!isFailed && ', no longer failed'}</span>`,
      html`<p>${message(failure ?? '')}</p>
        ${
          tail
            ? html`<pre class="log">${tail}</pre>
                <p class="note">The end of its log. The ledger does not vouch for logs.</p>`
            : html`<p class="note">${typeof logs === 'string' ? logs : absent}</p>`
        }`,
      isFailed,
      elementId('failure', label, launch),
    );
  });
  return failures.length > 0 ? html`${failures}` : undefined;
}

export function amendmentsView({ history }: ReportedRun): Markup | undefined {
  const items = history.timeline.amendments.map(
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
