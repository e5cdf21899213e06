/** Where each attempt ran, and what changed on the way. */
import { changeText, environmentText } from '../environment.js';
import { html, type Markup } from './html.js';
import { utc, type ReportedRun } from './parts.js';

export function environmentView({ status }: ReportedRun): Markup | undefined {
  if (!status.environment) return undefined;
  const attemptsByText = new Map<string, number[]>();
  for (const { attempt, environment } of status.attempts) {
    const text = environment ? environmentText(environment) : 'not recorded';
    attemptsByText.set(text, [...(attemptsByText.get(text) ?? []), attempt]);
  }
  const places = [...attemptsByText].map(
    ([text, attempts]) =>
      html`<p><b>Attempt${attempts.length > 1 && 's'} ${attempts.join(', ')}:</b> ${text}</p>`,
  );
  const changes = status.environment.changes.map(
    (change) => html`<li><time>${utc(change.at)}</time> ${changeText(change)}</li>`,
  );
  return html`${places}${
    changes.length > 0 &&
    html`<ol class="amendments">
      ${changes}
    </ol>`
  }`;
}
