/** Says which part of a stage's work came from which code. */
import type { Command } from '../events/frozen-plan.js';
import type { KeptWork } from '../projections/history/kept-work.js';
import { changedText } from '../projections/run/doubt.js';

export function commandText(command: Command): string {
  return typeof command === 'string' ? command.trim().replace(/\s*\n\s*/g, '; ') : command.join(' ');
}

export function extentText({ finished, step, launches }: KeptWork): string {
  if (finished) return 'its work to the end';
  return step === null ? `its work through launch ${launches}` : `its work up to step ${step}`;
}

/** A heading, and then what that part was made by and from. */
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
