import type { Command } from 'commander';
import { diffRuns } from '../../client/diff-runs.js';
import { EXIT_STATUS } from '../../errors.js';
import type { RunDiff } from '../../projections/comparing/changes.js';
import { paramValue } from '../../projections/comparing/params.js';
import { summaryOf } from '../../projections/comparing/rows.js';
import { diffText } from '../../views/comparing/diff.js';
import { printableJson } from '../../views/format.js';
import { wantsColour } from '../../views/screen.js';
import { RUN, type JsonFlag } from '../shared/io.js';

interface Flags extends JsonFlag {
  readonly stat?: boolean;
  readonly all?: boolean;
}

function asJson(found: RunDiff, { stat }: Flags): object {
  const params = found.params.map(({ name, from, to }) => ({
    name,
    from: from && paramValue(from),
    to: to && paramValue(to),
  }));
  const sources = found.sources.map((change) => (stat ? { ...change, patch: undefined } : change));
  return { ...found, runs: found.runs.map(summaryOf), params, sources };
}

async function diff(first: string, second: string, paths: readonly string[], flags: Flags): Promise<void> {
  const found = await diffRuns([first, second], paths);
  const layout = { ...flags, colour: wantsColour(process.stdout), isTerminal: process.stdout.isTTY };
  process.stdout.write(flags.json ? `${printableJson(asJson(found, flags), 2)}\n` : diffText(found, layout));
  if (!found.sources.some(({ reason }) => reason === 'damaged')) return;
  process.stderr.write(
    'tritium: a stored copy is missing or was altered; restore it from a backup of the home\n',
  );
  process.exitCode = EXIT_STATUS.altered;
}

export const examples = [
  'diff lr3 lr4',
  'diff lr3 lr4 src/model.py  # of the sources, only this file',
  'diff lr3 lr4 --stat',
];

export function define(command: Command): void {
  command
    .argument('<run>', RUN)
    .argument('<other-run>', 'the run to compare it with')
    .argument('[path...]', 'the source files and folders to compare; by default, all of them')
    .option('--stat', 'list the source files that differ, without their lines')
    .option('--all', 'do not shorten long lists')
    .action(diff);
}
