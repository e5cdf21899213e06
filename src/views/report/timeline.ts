/** Attempts and launches as bars, and incidents as marks above them and a list below. */
import type { AttemptSpan, Incident, LaunchSpan } from '../../projections/history/timeline.js';
import { familyOf } from '../../projections/run/rules.js';
import { counted, formatSeconds } from '../format.js';
import { html, type Markup } from './html.js';
import { collapsible, message, percent, utc, type ReportedRun } from './parts.js';
import { TimeScale, type Interval } from './time-scale.js';

/** The style sheet gives the rows' names the same heights. */
const TOP = 26;
const ROW = 26;
const BAR = 14;
const AXIS = 22;
/** With more stages, those of a family share a row. */
const MAX_ROWS = 24;
const SHOWN_INCIDENTS = 8;

const ICONS: Record<Incident['kind'], string> = {
  crash: 'M-3-3l6 6m0-6l-6 6',
  failure: 'M0-4v4.5m0 3v.1',
  amendment: 'M-3.5 0h7M0-3.5v7',
  pause: 'M-2-3v6m4-6v6',
  stop: 'M-2.5-2.5h5v5h-5z',
  alteration: 'M0-4v4.5m0 3v.1',
};

/** Groups the launches by the name of their row. */
function timelineRows({ status, history }: ReportedRun): Map<string, LaunchSpan[]> {
  const nameOf = (stage: string): string => (status.stages.length > MAX_ROWS ? familyOf(stage) : stage);
  const rows = new Map(status.stages.map(({ name }) => [nameOf(name), [] as LaunchSpan[]]));
  for (const launch of history.timeline.launches.values()) {
    const name = launch.role === 'service' ? `${launch.name} (service)` : nameOf(launch.name);
    rows.set(name, rows.get(name) ?? []);
    rows.get(name)?.push(launch);
  }
  return rows;
}

function durationText({ from, to }: Interval): string {
  return formatSeconds((to - from) / 1000);
}

interface Bar extends Interval {
  readonly kind: string;
  readonly title: string;
}

function attemptBar(span: AttemptSpan): Bar {
  const title = `Attempt ${span.attempt} on ${span.host}: ${span.outcome}, ${durationText(span)} from ${utc(span.from)} UTC`;
  return { ...span, kind: 'attempt', title };
}

function barKind({ role, outcome, voided }: LaunchSpan): string {
  if (role === 'service') return role;
  return voided && outcome === 'sealed' ? 'voided' : outcome;
}

function launchBars(span: LaunchSpan): Bar[] {
  const { name, launch, outcome, voided, submitted, from, to, chargedTo } = span;
  const title = `${name}, launch ${launch}: ${outcome}${voided ? ', then voided' : ''}, ${durationText(span)} from ${utc(from)} UTC`;
  const extra = (kind: string, interval: Interval): Bar[] =>
    interval.to > interval.from
      ? [{ ...interval, kind, title: `${name}: ${kind}, ${durationText(interval)}` }]
      : [];
  return [
    ...extra('queued', { from: submitted, to: from }),
    ...extra('charged', { from: to, to: chargedTo }),
    { from, to, title, kind: barKind(span) },
  ];
}

function drawBar(scale: TimeScale, row: number, { from, to, kind, title }: Bar): Markup {
  const [height, left] = [kind === 'attempt' ? BAR / 2 : BAR, scale.position(from)];
  const width = Math.max(0.003, scale.position(to) - left - 0.002);
  const y = TOP + row * ROW + (ROW - height) / 2;
  return html`<rect
    class="bar ${kind}"
    x="${percent(left)}"
    width="${percent(width)}"
    y="${y}"
    height="${height}"
    rx="3"
    ><title>${title}</title></rect
  >`;
}

function icon(kind: Incident['kind']): Markup {
  return html`<circle r="8" /><path d="${ICONS[kind]}" />`;
}

function drawIncident(scale: TimeScale, bottom: number, { at, kind, text }: Incident): Markup {
  return html`<svg class="incident ${kind}" x="${percent(scale.position(at))}" y="10">
    <title>${utc(at)} UTC: ${text}</title>
    <line y2="${bottom - 10}" />
    ${icon(kind)}
  </svg>`;
}

function drawAxis(scale: TimeScale, bottom: number): Markup {
  const cuts = scale.cuts.map((cut) => {
    const [left, right] = [scale.position(cut.from), scale.position(cut.to)];
    return html`<rect
      class="cut"
      x="${percent(left)}"
      width="${percent(right - left)}"
      y="${TOP}"
      height="${bottom - TOP}"
      ><title>${durationText(cut)}, not to scale</title></rect
    >`;
  });
  const ticks = scale.ticks().map(({ at, elapsedMs }) => {
    const x = percent(scale.position(at));
    return html`<g class="tick">
      <line x1="${x}" x2="${x}" y1="${TOP}" y2="${bottom}" />
      <text x="${x}" y="${bottom + 16}">${formatSeconds(elapsedMs / 1000).replace(/00[ms]$/, '')}</text>
    </g>`;
  });
  return html`<g>${cuts}</g><g>${ticks}</g>`;
}

function incidentList(incidents: readonly Incident[]): Markup {
  const list = (some: readonly Incident[]): Markup =>
    html`<ol class="incidents">
      ${some.map(
        ({ at, kind, text }) =>
          html`<li>
            <svg class="incident ${kind}" viewBox="-8 -8 16 16" role="img" aria-label="${kind}">
              ${icon(kind)}
            </svg>
            <time>${utc(at)}</time><span>${message(text)}</span>
          </li>`,
      )}
    </ol>`;
  const earlier = incidents.slice(0, -SHOWN_INCIDENTS);
  return html`${earlier.length > 0 && collapsible(counted(earlier.length, 'earlier event'), list(earlier))}
  ${incidents.length > 0 && list(incidents.slice(-SHOWN_INCIDENTS))}`;
}

export function timelineView(reported: ReportedRun): Markup {
  const { attempts, launches, incidents } = reported.history.timeline;
  if (attempts.length === 0) return html`<p class="note">It has not started.</p>`;
  const rows = [...timelineRows(reported)];
  const scale = new TimeScale([
    ...attempts,
    ...launches.values(),
    ...incidents.map(({ at }) => ({ from: at, to: at })),
  ]);
  const bars = [attempts.map(attemptBar), ...rows.map(([, spans]) => spans.flatMap(launchBars))];
  const bottom = TOP + bars.length * ROW;
  const total = (spans: readonly LaunchSpan[]): string =>
    spans.length > 0
      ? formatSeconds(spans.reduce((ms, { from, chargedTo }) => ms + chargedTo - from, 0) / 1000)
      : '–';
  const kinds = [...new Set(bars.flat().map(({ kind }) => kind))].filter((kind) => kind !== 'attempt');
  const keys = kinds.map(
    (kind) => html`<span class="key ${kind}">${kind === 'charged' ? 'charged while down' : kind}</span>`,
  );
  return html`<div class="timeline">
      <div class="names">
        <div>${counted(attempts.length, 'attempt')}</div>
        ${rows.map(([name]) => html`<div title="${name}">${name}</div>`)}
      </div>
      <svg height="${bottom + AXIS}" role="img" aria-label="When each attempt and stage ran">
        ${drawAxis(scale, bottom)} ${bars.map((row, index) => row.map((bar) => drawBar(scale, index, bar)))}
        ${incidents.map((incident) => drawIncident(scale, bottom, incident))}
      </svg>
      <div class="totals">
        <div></div>
        ${rows.map(([, spans]) => html`<div>${total(spans)}</div>`)}
      </div>
    </div>
    <div class="legend">
      ${keys}${scale.cuts.length > 0 && html`<span class="key cut">idle, not to scale</span>`}
    </div>
    ${incidentList(incidents.filter(({ kind }) => kind !== 'pause'))}`;
}
