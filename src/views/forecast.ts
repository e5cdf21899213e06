import type { Forecast } from '../projections/history/forecast.js';
import type { RunStatus } from '../projections/status.js';
import { counted, formatSeconds } from './format.js';
import type { Tone } from './screen.js';

const BOUNDS = {
  budget: 'the budget',
  deadline: 'the deadline',
  limit: "the stage's `limit`",
  reserve: "a later stage's `reserve`",
};

/** Rounds up, since an estimate is not accurate to a tenth of a second. */
function roughly(seconds: number): string {
  return formatSeconds(Math.ceil(seconds));
}

function whyUnknown({ stages }: RunStatus, forecast: Forecast): string {
  const silent = forecast.stages.find(({ silent_seconds }) => silent_seconds !== null);
  if (silent) return `${silent.name} has reported no progress for ${roughly(silent.silent_seconds ?? 0)}`;
  const stage = stages.find(({ name }) => name === forecast.stages[0]?.name);
  if (!stage) return 'none of the stages to come has been timed';
  if (!stage.progress) return `${stage.name} has reported no progress`;
  return stage.progress.total === null ? `${stage.name} reports no total` : `${stage.name} has no rate yet`;
}

export function forecastText(run: RunStatus, forecast: Forecast): { text: string; tone: Tone | undefined } {
  const { fits, needed_seconds: needed, available_seconds: available, bound, guessed, untimed } = forecast;
  const isTimed = guessed > 0 || forecast.stages.some(({ seconds_to_go }) => seconds_to_go !== null);
  const left = bound && `${BOUNDS[bound]} allows ${formatSeconds(Math.floor(available ?? 0))}`;
  if (!isTimed) {
    if (fits === false) return { text: `will not fit: ${String(left)}`, tone: 'bad' };
    return { text: `cannot tell: ${whyUnknown(run, forecast)}`, tone: undefined };
  }
  const assumptions = [
    guessed > 0 && 'the stages of an `each` take equally long',
    run.state !== 'running' && forecast.stages.length > 0 && 'it resumes where it stopped',
  ].filter(Boolean);
  const condition = assumptions.length > 0 ? `, if ${assumptions.join(' and ')}` : '';
  const toGo = `${untimed > 0 ? 'at least' : 'about'} ${roughly(needed)} to go`;
  if (fits === false) return { text: `will not fit: ${toGo}, but ${String(left)}${condition}`, tone: 'bad' };
  const spare = formatSeconds(Math.floor((available ?? 0) - needed));
  if (fits) return { text: `fits: ${toGo}, with ${spare} to spare${condition}`, tone: 'good' };
  if (untimed === 0) return { text: toGo + condition, tone: undefined };
  const rest = `${counted(untimed, 'stage')} not yet timed`;
  const text = bound ? `${toGo}, which leaves ${spare} for ${rest}` : `${toGo}, and ${rest}`;
  return { text: text + condition, tone: undefined };
}
