/** The flags of `verify` that give an auditor's rules. */
import { InvalidArgumentError, Option, type Command } from 'commander';
import type { Gate } from '../../audit/gate/rules.js';
import { parseDuration } from '../../formats/durations.js';
import { repeated, wholeNumber } from './io.js';

export interface GateFlags {
  readonly gate?: readonly string[];
  readonly maxAmendments?: number;
  readonly isolation?: Gate['isolation'];
  readonly maxLooks?: number;
  readonly withinBudget?: boolean;
  readonly maxSpend?: number;
}

function milliseconds(text: string): number {
  const parsed = parseDuration(text);
  if (parsed === undefined) throw new InvalidArgumentError('Give a duration such as 90s, 45m or 8h.');
  return parsed;
}

export function addGateFlags(command: Command): void {
  const isolation = new Option('--isolation <method>', 'every launch must have had at least this');
  command
    .optionsGroup('Rules for the run and its ancestors:')
    .option('--gate <file>', 'a YAML file of rules; may be repeated', repeated)
    .option('--max-amendments <n>', 'allow at most this many amendments', wholeNumber)
    .addOption(isolation.choices(['namespaces', 'landlock']))
    .option('--max-looks <n>', 'allow at most this many looks at test data', wholeNumber)
    .option('--within-budget', 'each must have had a budget, and kept to it')
    .option('--max-spend <time>', 'allow at most this much time in all', milliseconds)
    .optionsGroup('Options:');
}

/** Every rule applies, so a flag cannot loosen a file's. */
export async function gatesOf(flags: GateFlags): Promise<Gate[]> {
  const typed: Gate = {
    max_amendments: flags.maxAmendments,
    isolation: flags.isolation,
    max_looks: flags.maxLooks,
    within_budget: flags.withinBudget,
    max_spend: flags.maxSpend,
  };
  const gates = Object.values<unknown>(typed).some((value) => value !== undefined) ? [typed] : [];
  if (flags.gate === undefined) return gates;
  const { readGate } = await import('../../audit/gate/rules.js');
  return [...flags.gate.map(readGate), ...gates];
}
