/** Small pieces that the sections of a report share. */
import { createHash } from 'node:crypto';
import type { Verification } from '../../audit/findings.js';
import { maskTokens } from '../../formats/credentials.js';
import type { RunFacts } from '../../projections/comparing/rows.js';
import type { Curve } from '../../projections/history/metrics/curves.js';
import type { ReportHistory } from '../../projections/history/report-history.js';
import type { RecipeView } from '../../recipes/recipe.js';
import { formatMeasurement } from '../format.js';
import { html, type Content, type Markup } from './html.js';

/** Lines have this many looks: the style sheet's ten hues, drawn solid, then dashed, then dotted. */
export const COLOURS = 30;
const HUES = 10;

const LATEST_DATE = 8e15;
const DIGEST_CHARACTERS = 19;

/** A value for the top of the page. `share` fills a bar under it. */
export interface Fact {
  readonly name: string;
  readonly value: Content;
  readonly detail?: Content;
  readonly share?: number;
  /** If a run's first headline has it, a report of several ranks them by it, the lowest first. */
  readonly cost?: number;
}

export function utc(at: number): string {
  return new Date(Math.min(at, LATEST_DATE)).toISOString().replace(/T(.*)\..*/, ' $1');
}

export function percent(fraction: number): string {
  return `${(100 * Math.min(1, Math.max(0, fraction || 0))).toFixed(3)}%`;
}

export function badge(state: string, text = state): Markup {
  return html`<span class="badge ${state}">${text}</span>`;
}

/** The whole digest is in the page, so that it can be searched for and copied. */
export function digestText(digest: string): Markup {
  const [shown, rest] = [digest.slice(0, DIGEST_CHARACTERS), digest.slice(DIGEST_CHARACTERS)];
  return html`<code class="digest" title="${digest}">${shown}<span>${rest}</span></code>`;
}

/** Messages put commands between backticks. */
export function message(text: string): Content {
  return text.split('`').map((part, index) => (index % 2 === 1 ? html`<code>${part}</code>` : part));
}

export function meter(fraction: number, kind = ''): Markup {
  return html`<svg class="meter ${kind}" aria-hidden="true">
    <rect width="100%" height="100%" rx="3" />
    <rect class="filled" width="${percent(fraction)}" height="100%" rx="3" />
  </svg>`;
}

export function table(header: readonly Content[], rows: readonly (readonly Content[])[], kind = ''): Markup {
  const row = ([name, ...cells]: readonly Content[]): Markup =>
    html`<tr>
      <th scope="row">${name}</th>
      ${cells.map((cell) => html`<td>${cell}</td>`)}
    </tr>`;
  return html`<div class="scrolls">
    <table class="${kind}">
      <thead>
        <tr>
          ${header.map((title) => html`<th scope="col">${title}</th>`)}
        </tr>
      </thead>
      <tbody>
        ${rows.map(row)}
      </tbody>
    </table>
  </div>`;
}

/** An id by which a live page finds an element again after an update. No name can choose or break it. */
export function elementId(kind: string, ...names: readonly (string | number)[]): string {
  return `${kind}-${createHash('sha256').update(JSON.stringify(names)).digest('hex').slice(0, 12)}`;
}

export function collapsible(summary: Content, content: Content, open = false, id?: string): Markup {
  return html`<details ${id !== undefined && html`id="${id}"`} ${open && 'open'}>
    <summary>${summary}</summary>
    ${content}
  </details>`;
}

export function hueClass(colour: number): string {
  return `colour-${colour % HUES}`;
}

/** Masks a setting's value if its name shows it to be a credential. */
export function maskedValue(name: string, text: string): string {
  return maskTokens(`${name}=${text}`).slice(name.length + 1);
}

/** The classes of a legend's key. Null is for superseded work. */
export function keyClasses(colour: number | null): string {
  if (colour === null) return 'key colour-superseded';
  return `key ${hueClass(colour)}${['', ' dashes', ' dots'][Math.floor(colour / HUES)] ?? ''}`;
}

export function runLabel({ label }: Pick<ReportedRun, 'label'>, index: number): Markup {
  return html`<span class="${keyClasses(index % COLOURS)}">${label}</span>`;
}

/** One card per run, labelled if there are several. Undefined if no run has anything to show. */
export function cards(
  runs: readonly ReportedRun[],
  draw: (run: ReportedRun) => Markup | undefined,
  layout: 'beside' | 'stacked' = 'beside',
): Markup | undefined {
  const drawn = runs.flatMap((run, index) => {
    const content = draw(run);
    const name = runs.length > 1 && html`<h3>${runLabel(run, index)}</h3>`;
    return content ? [html`<div class="card">${name}${content}</div>`] : [];
  });
  return drawn.length > 0 ? html`<div class="${layout}">${drawn}</div>` : undefined;
}

export function metricText(value: number | null): string {
  return value === null ? 'not finite' : formatMeasurement(value);
}

/** All that a page shows of one run. */
export interface ReportedRun extends RunFacts {
  /** The run's name, made distinct from the others on the page. */
  readonly label: string;
  readonly history: ReportHistory;
  /** By the name of their metric. */
  readonly curves: ReadonlyMap<string, readonly Curve[]>;
  /** What the charts draw instead, if a live page has smoothed or thinned the curves. */
  readonly drawn?: ReadonlyMap<string, readonly Curve[]>;
  /** Absent in the live page, until the user asks for it. */
  readonly verification?: Verification | undefined;
  /** The ends of failed launches' logs, by launch, or why the page has none. */
  readonly logs: ReadonlyMap<number, string | undefined> | string;
  /** The view of the run's recipe, if it has one. */
  readonly view: RecipeView | undefined;
  /** Reads a small sealed output, if it is at hand. The caller must check its digest. */
  readonly readOutput: (path: string) => Buffer | undefined;
}
