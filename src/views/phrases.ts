/** Phrases that several views share: selections, witnesses, kept work and forecasts. */
import type { Command } from '../events/frozen-plan.js';
import type { EventData } from '../events/vocabulary.js';
import type { DisplacedOutput } from '../evidence/displacement.js';
import type { WitnessStatus } from '../ledger/witness-records.js';
import type { Forecast } from '../projections/history/forecast.js';
import type { KeptWork } from '../projections/history/kept-work.js';
import { changedText } from '../projections/run/doubt.js';
import type { RunStatus, StageStatus } from '../projections/status.js';
import { counted, formatSeconds, printableJson } from './format.js';
import type { Tone } from './screen.js';

export function choiceText(
  made: Pick<EventData<'selection.made'>, 'chosen' | 'accepted' | 'prior_looks'>,
): string {
  const { chosen, accepted, prior_looks } = made;
  const despite = accepted ? '' : ', though no candidate qualified';
  const after = prior_looks === 0 ? '' : `, after ${counted(prior_looks, 'earlier look')} at the holdout`;
  return `chose ${chosen}${despite}${after}`;
}

const MAX_FAILED_NAMED = 4;

/** Follows "completed", and names the optional stages that failed. It is empty if none did. */
export function withoutText({ stages }: RunStatus): string {
  const failed = stages.filter(({ state }) => state === 'failed').map(({ name }) => name);
  const skipped = stages.filter(({ state }) => state === 'skipped').length;
  const named = failed.length > MAX_FAILED_NAMED ? counted(failed.length, 'stage') : failed.join(', ');
  const besides = skipped > 0 ? `, and skipped ${counted(skipped, 'stage')}` : '';
  return failed.length > 0 ? ` without ${named}, which failed${besides}` : '';
}

export function witnessLine({ name, state, problem, events, at }: WitnessStatus): string {
  const time = new Date(Math.min(at ?? 0, 8e15)).toISOString().replace('.000', '');
  const cosigned = events > 0 ? `cosigned ${counted(events, 'event')} at ${time}` : 'has cosigned nothing';
  return problem === null
    ? `Witness ${name} ${cosigned}.`
    : `Witness ${name} is ${state} (${problem}); it ${events > 0 ? 'last ' : ''}${cosigned}.`;
}

/** Follows the output's name in a sentence. */
export function whereaboutsText({ state, now, by }: DisplacedOutput): string {
  if (state === 'in place') return 'is still in its place';
  if (state === 'moved') return `is now ${String(now)}, where run ${String(by)} moved it`;
  if (state === 'pruned') return 'was moved to recovery/, and deleted by `tritium gc`';
  return by === null ? 'was deleted or replaced' : 'was moved to recovery/, and is no longer there';
}

export function commandText(command: Command): string {
  return typeof command === 'string' ? command.trim().replace(/\s*\n\s*/g, ' ⏎ ') : command.join(' ');
}

function extentText({ finished, step, launches }: KeptWork): string {
  if (finished) return 'its work to the end';
  return step === null ? `its work through launch ${launches}` : `its work up to step ${step}`;
}

export function indentedKeptWork(kept: KeptWork): string[] {
  return keptWorkLines(kept).map((line, index) => `${index > 0 ? '    ' : '  '}${line}`);
}

/** Describes work that an amendment kept: a heading, then the command and inputs that produced it. */
export function keptWorkLines(kept: KeptWork): [string, ...string[]] {
  const { stage, reason, command, source, inputs, needed, changed, doubt } = kept;
  return [
    `stage ${stage} kept ${extentText(kept)} through an amendment ("${reason}"). That part came from:`,
    `the command ${commandText(command)}`,
    ...[source, ...inputs, ...needed].map(({ path, digest }) => `${path} ${digest}`),
    ...(changed.length === 0
      ? []
      : [`an unrecorded version of ${changedText(changed)}, which changed while it ran`]),
    ...(doubt === undefined ? [] : [`a launch that may not have completed its outputs: ${doubt}`]),
  ];
}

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

/** An event's data as `key=value`, without what is null. */
export function eventFields(data: object): string[] {
  const fields = Object.entries(data).filter(([, value]) => value !== null);
  return fields.map(([key, value]) => `${key}=${printableJson(value).replace(/^"([\w:./[\]-]+)"$/, '$1')}`);
}

export function reuseText({ name, run }: NonNullable<StageStatus['reused']>): string {
  return `reused from run ${name} (${run})`;
}
