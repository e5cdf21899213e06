/** A run's overview: the sections of its report, and what only a run under way has. */
import { runRow } from '../../projections/comparing/rows.js';
import type { StageStatus } from '../../projections/status.js';
import type { Queries, RunAnswer } from '../../ui/api.js';
import { paramText } from '../comparing/cells.js';
import { counted, formatSeconds } from '../format.js';
import { html, type Markup } from '../report/html.js';
import { collapsible, maskedValue, meter, type Fact, type ReportedRun } from '../report/parts.js';
import { reportSections, sectionLinks, sectionsView } from '../report/sections.js';
import { tilesView } from '../report/summary.js';
import { jobText } from '../stages.js';
import { usageTexts } from '../usage.js';
import { age, sampleNote, smoothingField } from './controls.js';
import { hasEstimate, progressText, shareOf } from './progress.js';
import { verifyButton } from './run-head.js';

const MAX_STAGES = 12;
const SHOWN_PARAMS = 16;

function forecastFacts({ forecast }: RunAnswer): Fact[] {
  if (!forecast || !hasEstimate(forecast)) return [];
  const verdict = forecast.fits === null ? '' : forecast.fits ? ', fits' : ', will not fit';
  const value = `${forecast.untimed > 0 ? '>' : ''}${formatSeconds(Math.ceil(forecast.needed_seconds))}`;
  return [{ name: 'Forecast', value, detail: `to go${verdict}` }];
}

function stageItem(stage: StageStatus): Markup {
  const { name, progress, launch, job } = stage;
  const share = shareOf(progress);
  const details = [
    progress && progressText(progress),
    launch && formatSeconds(launch.seconds),
    job && jobText(job),
  ];
  return html`<li>
    <div class="line">
      <b>${name}</b><span class="note">${details.filter(Boolean).join(' · ')}</span>
      <span class="note end">${stage.usage?.now && usageTexts([stage], 1)}</span>
    </div>
    ${share !== undefined && meter(share)}
  </li>`;
}

function underWay({ status, forecast }: RunAnswer): Markup | false {
  const stages = status.stages.filter(({ state }) => state === 'running' || state === 'queued');
  return (
    stages.length > 0 &&
    html`<div class="card panel" id="under-way">
      <ul>
        ${stages.slice(0, MAX_STAGES).map(stageItem)}
      </ul>
      ${stages.length > MAX_STAGES && html`<p class="note">And ${counted(stages.length - MAX_STAGES, 'more stage')}.</p>`}
      ${forecast && forecast.fits !== false && html`<p class="note">Forecast: ${forecast.text}</p>`}
    </div>`
  );
}

function parametersView(reported: ReportedRun): Markup | undefined {
  const items = [...runRow(reported).params].map(([name, value]) => {
    const text = maskedValue(name, paramText(value));
    return html`<div>
      <dt>${name}</dt>
      <dd>${text}</dd>
    </div>`;
  });
  if (items.length === 0) return undefined;
  const rest = items.slice(SHOWN_PARAMS);
  return html`<div class="card">
    <dl class="params">${items.slice(0, SHOWN_PARAMS)}</dl>
    ${rest.length > 0 && collapsible(counted(rest.length, 'more parameter'), html`<dl class="params">${rest}</dl>`)}
  </div>`;
}

function verificationSection({ verifying, at }: RunAnswer, found: Markup | undefined): Markup | undefined {
  if (at) return undefined;
  if (verifying.state !== 'done')
    return html`<p class="card note">
      Not verified yet. Verifying replays the ledger, and reads every byte of this run's evidence.
    </p>`;
  const since =
    verifying.events_since > 0 && ` It does not cover the ${counted(verifying.events_since, 'event')} since.`;
  return html`${found}
    <p class="note">Checked ${age(verifying.at)}.${since}</p>`;
}

export function runView(query: Queries['run'], answer: RunAnswer, reported: ReportedRun): Markup {
  const { Failures, Metrics, Timeline, Verification, ...rest } = reportSections([reported]);
  const sections = {
    Failures,
    Metrics,
    Timeline,
    Parameters: parametersView(reported),
    ...rest,
    Verification: verificationSection(answer, Verification),
  };
  const controls = {
    Metrics: html`<form class="toolbar" id="curves">${smoothingField(query.smoothing)}</form>`,
    Verification: verifyButton(answer, 'verify-below'),
  };
  return html`${sampleNote(answer.share_read)}
    <div class="outlined" id="outlined">
      <div>
        <div class="stacked" id="summary">
          ${tilesView(reported, forecastFacts(answer))} ${underWay(answer)}
        </div>
        ${sectionsView(sections, controls)}
      </div>
      <nav class="outline" aria-label="Sections">${sectionLinks(sections)}</nav>
    </div>`;
}
