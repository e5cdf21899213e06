import type { Command } from 'commander';
import { checkOut, type CheckoutResult } from '../../client/checkout.js';
import { EXIT_STATUS, TritiumError } from '../../errors.js';
import { shellPath } from '../../formats/shell.js';
import { setFlags } from '../../plan/variants/overrides.js';
import { displayPath } from '../../platform/files/names.js';
import { namesIn, pathIdentity } from '../../platform/files/paths.js';
import { isFolder } from '../../platform/run-folder.js';
import { counted } from '../../views/format.js';
import { newPath, printResult, RUN, wholeNumberIn, type JsonFlag } from '../shared/io.js';

const MAX_LINES_OF_A_KIND = 10;

const OMISSIONS: Readonly<Record<CheckoutResult['omitted'][number]['reason'], string>> = {
  secret: 'is secret, so it was never stored; put it there yourself',
  holdout: 'is a holdout, and is no longer where it was; --holdouts writes its stored copy, if it has one',
  own: "is kept in the run's folder, and has no stored copy",
  changed: 'is missing: it was too large to store, and has changed or gone since',
  lost: 'is missing: the run is older than the content store or its copy was pruned, and it has changed or gone since',
};

interface Flags extends JsonFlag {
  readonly output: string;
  readonly beforeAmendment?: number;
  readonly holdouts?: boolean;
}

function emptyOrNewFolder(output: string): string {
  const path = pathIdentity(output);
  if (!isFolder(path)) return newPath(output);
  if (namesIn(path).length === 0) return path;
  throw new TritiumError('input', `${output} is not empty; choose another --output`);
}

function firstOf(lines: readonly string[]): string[] {
  const more = lines.length - MAX_LINES_OF_A_KIND;
  const shown = more > 1 ? [...lines.slice(0, -more), `and ${more} more, which --json lists`] : lines;
  return shown.map((line) => `  ${displayPath(line)}`);
}

function describe({
  run,
  output,
  plan,
  recipe,
  set,
  files,
  linked,
  omitted,
  absolute,
}: CheckoutResult): string[] {
  return [
    `${output} holds the ${recipe === null ? 'plan' : 'config'} of run ${run}, and ${counted(files, 'source file')}.`,
    ...firstOf(linked.map(({ path, to }) => `${path} is a link to ${to}, which is unchanged`)),
    ...Object.entries(OMISSIONS).flatMap(([kind, text]) =>
      firstOf(omitted.filter(({ reason }) => reason === kind).map(({ path }) => `${path} ${text}`)),
    ),
    ...firstOf(
      absolute.map(
        ({ path, copy }) => `${path} is in ${copy}, but the plan still reads it by its absolute path`,
      ),
    ),
    ...(recipe === null
      ? [
          'What is no input, such as ignored data or a .venv, is not part of it; link or copy what the run needs.',
          `To run it: tritium run ${shellPath(plan)}${setFlags(set)}`,
        ]
      : []),
  ];
}

async function checkout(run: string, flags: Flags): Promise<void> {
  const result = await checkOut({ ...flags, run, output: emptyOrNewFolder(flags.output) });
  printResult(flags, result, () => describe(result));
  if (result.omitted.some(({ reason }) => reason === 'lost')) process.exitCode = EXIT_STATUS.unestablished;
}

export const examples = [
  'checkout tune --output ../tune-again',
  'checkout tune --before-amendment 1 --output old',
];

export function define(command: Command): void {
  command
    .argument('<run>', RUN)
    .requiredOption('--output <dir>', 'a folder that is empty, or does not exist yet')
    .option('--before-amendment <n>', "as they were before the run's nth amendment", wholeNumberIn(1))
    .option('--holdouts', 'write copies of the holdouts, which otherwise are only linked')
    .action(checkout);
}
