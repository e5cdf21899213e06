/** How far a run is, and whether the rest will fit. */
import type { RunStatus, StageStatus } from '../../projections/status.js';
import type { ForecastNote, Row } from '../../ui/api.js';
import { formatSeconds } from '../format.js';
import { html, type Content, type Markup } from '../report/html.js';
import { badge, meter } from '../report/parts.js';
import { numberText } from './controls.js';

export function stateBadges({ shown_state: state, altered }: Row): Markup {
  return html`${badge(state)} ${altered && badge('altered')}`;
}

export function shareOf(progress: StageStatus['progress']): number | undefined {
  return progress?.total ? Math.min(1, progress.done / progress.total) : undefined;
}

export function progressText({ unit, done, total }: NonNullable<StageStatus['progress']>): string {
  return `${unit} ${numberText(done)}${total === null ? '' : ` of ${numberText(total)}`}`;
}

/** Counts each stage alike, and a running one by its own progress. */
export function progressView({ stages: { sealed, total, running } }: Row): Markup {
  const share = running.reduce((sum, { progress }) => sum + (shareOf(progress) ?? 0), sealed) / total;
  const [first] = running;
  const text =
    running.length === 1 && first
      ? [total > 1 && first.name, first.progress && progressText(first.progress)]
          .filter(Boolean)
          .join(', ') || first.name
      : `${sealed} of ${total} sealed${first ? `, ${running.length} running` : ''}`;
  return html`<span class="gauge">${text}${meter(share, first ? '' : 'muted')}</span>`;
}

export function spendView({ spent_seconds: spent, limit_seconds: limit }: RunStatus['budget']): Markup {
  if (limit === null) return html`<span class="gauge">${formatSeconds(spent)}</span>`;
  return html`<span class="gauge"
    >${formatSeconds(spent)}
    <span class="note">of ${formatSeconds(limit)}</span>${meter(spent / limit, 'muted')}</span
  >`;
}

export function hasEstimate({ stages }: ForecastNote): boolean {
  return stages.some(({ seconds_to_go }) => seconds_to_go !== null);
}

export function forecastView(forecast: ForecastNote | null): Content {
  if (!forecast) return false;
  const { fits, needed_seconds: needed, untimed, text } = forecast;
  if (forecast.stages.some(({ silent_seconds }) => silent_seconds !== null))
    return html`<span class="toned warning" title="${text}">silent</span>`;
  const toGo = hasEstimate(forecast) && `${untimed > 0 ? '>' : ''}${formatSeconds(Math.ceil(needed))} to go`;
  if (fits === false) return html`<span class="toned bad" title="${text}">will not fit</span>`;
  return toGo && html`<span title="${text}">${toGo}</span>`;
}
