/** The top of the page: alerts, and a run's key numbers. */
import { enforcedOn } from '../../projections/history/enforcement.js';
import { headlineMetrics } from '../../projections/reported/headline.js';
import { counted, formatSeconds } from '../format.js';
import { html, type Content, type Markup } from './html.js';
import { badge, message, meter, metricText, type Fact, type ReportedRun } from './parts.js';
import { selectionFacts } from './selection.js';
import { seenAltered, verdictOf } from './verification.js';

function lastMetrics({ curves }: ReportedRun): Fact[] {
  return headlineMetrics(curves.keys()).flatMap((name) => {
    const curve = curves.get(name)?.findLast(({ standing }) => standing.x.length > 0);
    const [x, y] = [curve?.standing.x.at(-1), curve?.standing.y.at(-1)];
    if (!curve || x === undefined || y === undefined) return [];
    const step = curve.stepped ? `, step ${x.toLocaleString('en')}` : '';
    return [{ name: `Last ${name}`, value: metricText(y), detail: `${curve.stage}${step}` }];
  });
}

/** What the run's recipe or its selections give as its results. */
export function headlineFacts(reported: ReportedRun): Fact[] {
  return reported.view?.headline(reported) ?? selectionFacts(reported);
}

export function progressFacts({
  status: { budget, stages, attempts },
  history: { timeline },
}: ReportedRun): Fact[] {
  const { limit_seconds: limit, spent_seconds: spent } = budget;
  const sealed = stages.filter(({ state }) => state === 'sealed').length;
  const crashes = timeline.incidents.filter(({ kind }) => kind === 'crash').length;
  const setbacks = [
    crashes > 0 && `${crashes} crash${crashes === 1 ? '' : 'es'}`,
    timeline.amendments.length > 0 && counted(timeline.amendments.length, 'amendment'),
  ].filter(Boolean);
  return [
    {
      name: 'Budget spent',
      value: formatSeconds(spent),
      detail: limit === null ? 'no limit' : `of ${formatSeconds(limit)}`,
      share: limit === null ? undefined : spent / limit,
    },
    { name: 'Stages sealed', value: sealed, detail: `of ${stages.length}`, share: sealed / stages.length },
    {
      name: 'Attempts',
      value: attempts.length,
      detail: setbacks.length > 0 && `with ${setbacks.join(' and ')}`,
    },
  ];
}

export function holdoutFacts({ run }: ReportedRun): Fact[] {
  const { holdouts } = enforcedOn(run);
  const open = holdouts.find(({ protection }) => protection !== 'kept');
  const detail = open?.reason ?? 'from every launch that was not given it';
  return holdouts.length > 0 ? [{ name: 'Holdout', value: open ? 'declared only' : 'kept', detail }] : [];
}

function factText({ value, detail, share }: Fact): Markup {
  return html`<strong>${value}</strong>
    <span class="note">${detail}</span>${share !== undefined && meter(share)}`;
}

export function verdictLink(reported: ReportedRun): Markup {
  const verdict = verdictOf(reported);
  const shown =
    verdict === 'files not read' ? badge('unproven', `ledger verified, ${verdict}`) : badge(verdict);
  return html`<a href="#verification">${shown}</a>`;
}

function runningText({ status }: ReportedRun): string | false {
  const stages = status.stages
    .filter(({ state }) => state === 'running')
    .map(({ name, progress }) =>
      progress
        ? `${name}, at ${progress.unit} ${progress.done}${progress.total ? ` of ${progress.total}` : ''}`
        : name,
    );
  return stages.length > 0 && `Not finished. Running: ${stages.join('; ')}.`;
}

/** What a reader must know before believing the rest. */
function alerts(reported: ReportedRun, isOneOfMany: boolean): Content {
  const { label, status, verification } = reported;
  const problem = verification?.problems[0];
  const [altered] = verdictOf(reported) === 'altered' ? seenAltered(reported) : [];
  const lines = {
    [verdictOf(reported)]: problem
      ? `This run did not verify: ${problem.message}`
      : altered && `The daemon saw the sealed output ${altered} altered, and never put back.`,
    failed: status.failure?.kind !== 'stopped' && status.failure?.message,
    running: runningText(reported),
  };
  return Object.entries(lines).map(
    ([kind, text]) =>
      text && html`<p class="alert ${kind}">${isOneOfMany && html`<b>${label}:</b> `}${message(text)}</p>`,
  );
}

/** `extra` follows the tiles that every run has. */
export function tilesView(reported: ReportedRun, extra: readonly Fact[] = []): Markup {
  const results = [...headlineFacts(reported), ...lastMetrics(reported)];
  const facts = [...progressFacts(reported), ...results.slice(0, 1), ...extra, ...holdoutFacts(reported)];
  return html`<div class="tiles">
    ${facts.map(
      (fact) =>
        html`<div class="card">
          <h4>${fact.name}</h4>
          ${factText(fact)}
        </div>`,
    )}
  </div>`;
}

export function alertsView(runs: readonly ReportedRun[]): Content {
  return runs.map((run) => alerts(run, runs.length > 1));
}
