/** Phrases that several views share. */
import type { Command } from '../events/frozen-plan.js';
import type { EventData } from '../events/vocabulary.js';
import type { WitnessStatus } from '../ledger/witness-records.js';
import type { KeptWork } from '../projections/history/kept-work.js';
import { changedText } from '../projections/run/doubt.js';
import { counted } from './format.js';

export function choiceText(
  made: Pick<EventData<'selection.made'>, 'chosen' | 'accepted' | 'prior_looks'>,
): string {
  const { chosen, accepted, prior_looks } = made;
  const despite = accepted ? '' : ', though no candidate qualified';
  const after = prior_looks === 0 ? '' : `, after ${counted(prior_looks, 'earlier look')} at the holdout`;
  return `chose ${chosen}${despite}${after}`;
}

export function witnessLine({ name, state, problem, events, at }: WitnessStatus): string {
  const time = new Date(Math.min(at ?? 0, 8e15)).toISOString().replace('.000', '');
  const cosigned = events > 0 ? `cosigned ${counted(events, 'event')} at ${time}` : 'has cosigned nothing';
  return problem === null
    ? `Witness ${name} ${cosigned}.`
    : `Witness ${name} is ${state} (${problem}); it ${events > 0 ? 'last ' : ''}${cosigned}.`;
}

export function commandText(command: Command): string {
  return typeof command === 'string' ? command.trim().replace(/\s*\n\s*/g, '; ') : command.join(' ');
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
