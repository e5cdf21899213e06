/** The flags of a one-line run. */
import { InvalidArgumentError, Option } from 'commander';
import type { ZodType } from 'zod';
import { budgetSchema, positiveDuration } from '../../plan/budget-schema.js';
import { memoryAmount } from '../../plan/memory-schema.js';
import type { Terms } from '../../plan/one-line/text.js';
import { repeated, wholeNumber } from '../shared/io.js';

export interface LineFlags extends Terms {
  readonly name?: string;
  readonly input?: readonly string[];
  readonly output?: readonly string[];
  readonly keep?: readonly string[];
  readonly gpus?: number;
}

/** Checks a value as the plan's key would be, and keeps it as it was typed. */
function checkedBy(schema: ZodType): (text: string) => string {
  return (text) => {
    const problem = schema.safeParse(text).error?.issues[0]?.message;
    if (problem === undefined) return text;
    throw new InvalidArgumentError(`${problem.charAt(0).toUpperCase()}${problem.slice(1)}.`);
  };
}

export function budgetOption(help: string): Option {
  return new Option('--budget <time>', help).argParser(checkedBy(budgetSchema));
}

/** The flags that say which run a command is. */
export function lineOptions(): Option[] {
  return [
    new Option(
      '--name <name>',
      "the run's name and folder; by default the script's name and a digest of the line",
    ),
    new Option('--input <path>', 'freeze this too, such as data; may be repeated').argParser(repeated),
    new Option('--output <path>', 'seal only this, not all that it creates; may be repeated').argParser(
      repeated,
    ),
    new Option(
      '--keep <path>',
      'leave this in place and unsealed, such as checkpoints; may be repeated',
    ).argParser(repeated),
    new Option('--gpus <count>', 'wait for this many GPUs, and have them to itself').argParser(wholeNumber),
  ];
}

/** The flags that may differ when a run is resumed. */
export function termOptions(): Option[] {
  return [
    budgetOption('the running time of all attempts together, such as 8h'),
    new Option('--stall <time>', 'stop it once it has shown no progress or output for this long').argParser(
      checkedBy(positiveDuration),
    ),
    new Option('--memory <size>', 'stop it if its processes hold more than this, such as 32G').argParser(
      checkedBy(memoryAmount),
    ),
    new Option('--retries <count>', 'start it again this many times after a failure').argParser(wholeNumber),
    new Option(
      '--secret <variable>',
      "mask this variable's value, and never store it; may be repeated",
    ).argParser(repeated),
  ];
}

/** Returns the first of these flags that was given. */
export function firstGiven(options: readonly Option[], flags: object): string | undefined {
  return options.find((option) => option.attributeName() in flags)?.long;
}
