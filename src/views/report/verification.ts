import { verificationView as verdictText } from '../verification.js';
import { html, type Markup } from './html.js';
import { message, type ReportedRun } from './parts.js';

type Checked = Pick<ReportedRun, 'status' | 'verification'>;

/** The sealed outputs that the daemon saw altered. A verifier that reads no file still knows of those. */
export function seenAltered({ status, verification }: Checked): readonly string[] {
  if (!verification) return status.altered;
  return verification.runs.find(({ id }) => id === status.id)?.seen_altered ?? [];
}

export function verdictOf(
  reported: Checked,
): 'verified' | 'files not read' | 'unproven' | 'altered' | 'not verified' {
  if (!reported.verification) return seenAltered(reported).length > 0 ? 'altered' : 'not verified';
  const { ok, problems, runs } = reported.verification;
  if (!ok) return problems.every(({ kind }) => kind === 'unproven') ? 'unproven' : 'altered';
  if (runs.find(({ id }) => id === reported.status.id)?.evidence === 'checked') return 'verified';
  return seenAltered(reported).length > 0 ? 'altered' : 'files not read';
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

export function verificationView(reported: Checked): Markup | undefined {
  const found = reported.verification;
  if (!found) return undefined;
  // Reuse the terminal's text without its headline, so that the two never disagree.
  const runs = found.runs.map((run) => ({ ...run, amendments: [], kept: [], seen_altered: [] }));
  const [, ...facts] = verdictText({ ...found, runs, problems: [], not_established: [] }).split('\n');
  const problems = [
    ...found.problems.map(({ kind, message: text }) => `${kind}: ${text}`),
    ...seenAltered(reported).map(
      (path) => `the daemon saw the sealed output ${path} altered, and never put back`,
    ),
  ];
  return html`${list('bad', 'Problems', problems)}
    <div class="beside">
      ${list(found.ok ? 'good' : 'open', found.ok ? 'Established' : 'Checked', facts)}
      ${list('open', 'Not established', found.not_established)}
    </div>
    ${found.key !== null && html`<p class="note">The ledger's key: <code>${found.key}</code></p>`}`;
}
