/** What every view of one run starts with: its title, tabs, alerts, and the control that looks into its past. */
import { basename } from 'node:path';
import { pathOf, VERIFY, type PastQuery, type RunHead, type ViewName } from '../../ui/api.js';
import { counted } from '../format.js';
import { html, type Content, type Markup } from '../report/html.js';
import { badge, meter, utc } from '../report/parts.js';
import { verdictOf } from '../report/verification.js';
import { commandLine, linkButton, noteAlert, numberText } from './controls.js';

export type RunViewName = Exclude<ViewName, 'runs' | 'compare'>;

const TABS: Readonly<Record<RunViewName, string>> = {
  run: 'Overview',
  logs: 'Logs',
  sources: 'Sources',
  outputs: 'Outputs',
  events: 'Events',
};

const PHASES = { waiting: 'Waiting to verify', ledger: 'Verifying the ledger', files: 'Verifying files' };

export function verifyButton({ status, verifying }: RunHead, id: string): Markup {
  const isRunning = verifying.state === 'running';
  return html`<button
    class="button"
    id="${id}"
    data-post="${VERIFY.replace(':run', status.id)}"
    aria-disabled="${String(isRunning)}"
  >
    ${isRunning ? 'Verifying…' : verifying.state === 'unasked' ? 'Verify' : 'Verify again'}
  </button>`;
}

/** A verdict that no longer covers the whole run is never shown as plainly `verified`. */
function verdictBadge({ status, verifying, at, changed }: RunHead): Content {
  const done = verifying.state === 'done' && at === null ? verifying : undefined;
  const isAltered = status.altered.length > 0 || changed.some(({ altered }) => altered);
  const verdict = isAltered ? 'altered' : verdictOf({ status, verification: done?.verification });
  if (at && verdict !== 'altered') return false;
  const isOutdated = verdict === 'verified' && done !== undefined && done.events_since > 0;
  const shown = isOutdated
    ? badge('unproven', `verified ${counted(done.events_since, 'event')} ago`)
    : badge(verdict === 'not verified' ? 'unverified' : verdict, verdict);
  const title = done && `Checked at ${utc(done.at)} UTC`;
  return html`<a title="${title}" id="verdict" href="${pathOf('run', {}, status.id)}#verification"
    >${shown}</a
  >`;
}

function verifyingAlert({ verifying, at, notes }: RunHead): Content {
  if (at) return false;
  if (verifying.state === 'failed')
    return noteAlert({ text: `It could not be verified: ${verifying.message}`, tone: 'warning' });
  if (verifying.state === 'running')
    return html`<div class="alert running" id="verifying" role="status">
      ${PHASES[verifying.phase]} <span class="note">${verifying.detail}</span>${meter(verifying.share)}
    </div>`;
  const problem = verifying.state === 'done' && verifying.verification.problems[0];
  if (!problem || notes.some(({ text }) => text === problem.message)) return false;
  return noteAlert({
    text: `This run did not verify: ${problem.message}`,
    tone: problem.kind === 'unproven' ? 'warning' : 'bad',
  });
}

function pastControl(
  view: RunViewName,
  query: PastQuery,
  { status, first, last, at, milestones }: RunHead,
): Markup {
  const seq = at?.seq ?? last;
  const pathAt = (to?: number): string => pathOf(view, { ...query, at: to }, status.id);
  const earlier = milestones.findLast((each) => each.seq < seq);
  const later = milestones.find((each) => each.seq > seq && each.seq < last);
  return html`<form class="past" id="past" aria-label="The run as it stood earlier">
    <label class="note" for="at">History</label>
    ${linkButton('earlier', earlier && pathAt(earlier.seq), '‹ Earlier', '[')}
    <input
      type="range"
      id="at"
      name="at"
      min="${first}"
      max="${last}"
      value="${query.at ?? last}"
      data-default="${last}"
      aria-label="Show the run as it stood after this event"
    />
    ${linkButton('later', at !== null && pathAt(later?.seq), 'Later ›', ']')}
    ${linkButton('now', at !== null && pathAt(), 'Now', '.')}
  </form>`;
}

function pastAlert({ at, milestones }: RunHead): Content {
  if (!at) return false;
  const what = milestones.find(({ seq }) => seq === at.seq)?.text ?? html`<code>${at.type}</code>`;
  return html`<p class="alert amendment" id="as-it-stood">
    <b>As it stood at ${utc(at.at)} UTC</b>, after event ${numberText(at.seq)}: ${what}
  </p>`;
}

/** The commands to type, if the run needs a person. */
function stepsView({ status, notes, steps, forecast }: RunHead): Content {
  const overrun = forecast?.fits === false && noteAlert({ text: `it ${forecast.text}`, tone: 'warning' });
  const isStopped = !['running', 'queued', 'completed', 'cancelled'].includes(status.state);
  const isNeeded = isStopped || overrun !== false || notes.some(({ tone }) => tone);
  return [
    overrun,
    isNeeded && steps.length > 0 && html`<div class="card steps">${steps.map(commandLine)}</div>`,
  ];
}

export function runHead(view: RunViewName, query: PastQuery, head: RunHead): Markup {
  const { status, at, notes } = head;
  const { id, name, closed } = status;
  const tabs = (Object.keys(TABS) as RunViewName[]).map(
    (tab, index) =>
      html`<a
        id="tab-${tab}"
        href="${pathOf(tab, { at: at?.seq }, id)}"
        aria-keyshortcuts="${index + 1}"
        ${tab === view && html`aria-current="page"`}
        >${TABS[tab]}</a
      >`,
  );
  return html`<header id="run-head">
      <div class="title">
        <h1>${name}</h1>
        ${badge(closed && closed.as !== 'cancelled' ? closed.as : status.state)}${verdictBadge(head)}
        <span class="actions">
          <label class="button tick"><input type="checkbox" value="${id}" /> Compare</label>
          ${at === null && verifyButton(head, 'verify')}
        </span>
      </div>
      <p class="note">
        Run <code>${id}</code> of ${basename(status.source)}, in <code>${status.folder}</code>
      </p>
    </header>
    <div class="tabs" id="tabs">
      <nav aria-label="Views of the run">${tabs}</nav>
      ${pastControl(view, query, head)}
    </div>
    <div id="alerts">
      ${pastAlert(head)} ${verifyingAlert(head)} ${notes.map(noteAlert)}
      ${view === 'run' && at === null && stepsView(head)}
    </div>`;
}
