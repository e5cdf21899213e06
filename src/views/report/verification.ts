import { verificationView as verdictText } from '../verification.js';
import { html, type Markup } from './html.js';
import { message } from './parts.js';
import type { ReportedRun } from './reported-run.js';

export function verdictOf({ verification: { ok, problems } }: ReportedRun): string {
  if (ok) return 'verified';
  return problems.every(({ kind }) => kind === 'unproven') ? 'unproven' : 'altered';
}

function list(kind: string, title: string, lines: readonly string[]): Markup | false {
  return (
    lines.length > 0 &&
    html`<div>
      <h4>${title}</h4>
      <ul class="findings ${kind}">
        ${lines.map((line) => html`<li>${message(line)}</li>`)}
      </ul>
    </div>`
  );
}

export function verificationView({ verification: found }: ReportedRun): Markup {
  // The terminal's own words, less its headline, so that the two never disagree.
  const runs = found.runs.map((run) => ({ ...run, amendments: [] }));
  const [, ...facts] = verdictText({ ...found, runs, problems: [], not_established: [] }).split('\n');
  const problems = found.problems.map(({ kind, message: text }) => `${kind}: ${text}`);
  return html`${list('bad', 'Problems', problems)}
    <div class="beside">
      ${list(found.ok ? 'good' : 'open', found.ok ? 'Established' : 'Checked', facts)}
      ${list('open', 'Not established', found.not_established)}
    </div>
    ${found.key !== null && html`<p class="note">The ledger's key: <code>${found.key}</code></p>`}`;
}
