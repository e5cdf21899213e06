import { resolve } from 'node:path';
import type { Command } from 'commander';
import { Client } from '../../client/client.js';
import { findGarbage } from '../../client/find-garbage.js';
import { bytesOf, KEPT_CHECKPOINTS, type Garbage, type RunGarbage } from '../../evidence/gc/garbage.js';
import { counted, formatBytes, oneLine, printable } from '../../views/format.js';
import { table } from '../../views/screen.js';
import { printResult, RUN, wholeNumber, type JsonFlag } from '../shared/io.js';

interface Flags extends JsonFlag {
  readonly delete?: boolean;
  readonly keepCheckpoints: number;
}

const MAX_STEPS_LISTED = 4;
const MAX_ROWS = 12;

const GIVEN_UP: Readonly<Record<Garbage['kind'], string | undefined>> = {
  checkpoint:
    'checkpoints: `audit replay` cannot start or end at them, and a stage that you amend cannot read them',
  cache: 'caches: `audit replay` and `amend` need them made again, and a bundle holds only their digests',
  recovery: 'recovery/: what unsealed launches left, and what --fresh, --rewind or an amendment replaced',
  bytecode: undefined,
};

type Item = Garbage & { readonly why?: string };

function givenUp(runs: readonly RunGarbage[]): string[] {
  const kinds = new Set(runs.flatMap(({ garbage }) => garbage.map(({ kind }) => kind)));
  return [...kinds].flatMap((kind) => GIVEN_UP[kind] ?? []);
}

/** A stage's checkpoints share a row, and so does all bytecode. */
function grouped(items: readonly Item[]): [Item, ...Item[]][] {
  const groups = new Map<string, [Item, ...Item[]]>();
  for (const item of items) {
    const subject = item.kind === 'checkpoint' ? item.stage : item.kind === 'bytecode' ? '' : item.path;
    const key = JSON.stringify([item.kind, subject, item.why]);
    if (groups.get(key)?.push(item) === undefined) groups.set(key, [item]);
  }
  return [...groups.values()];
}

function stepsText(group: readonly Item[]): string {
  const steps = group.flatMap((item) => (item.kind === 'checkpoint' ? (item.step ?? []) : []));
  if (steps.length === 0) return '';
  const listed =
    steps.length > MAX_STEPS_LISTED ? `${String(steps[0])} to ${String(steps.at(-1))}` : steps.join(', ');
  return ` (step${steps.length === 1 ? '' : 's'} ${listed})`;
}

function describeGroup(group: readonly [Item, ...Item[]], folder: string): string {
  const [first] = group;
  switch (first.kind) {
    case 'checkpoint':
      return `${counted(group.length, 'checkpoint')} of ${first.stage}${stepsText(group)}`;
    case 'cache':
      return `the cache ${resolve(folder, first.path)}`;
    case 'bytecode':
      return "Python's bytecode";
    case 'recovery':
      return first.holds?.length ? `${first.path}, with ${first.holds.join(', ')}` : first.path;
  }
}

function tableRows(label: string, items: readonly Item[], folder: string): string[][] {
  const groups = grouped(items);
  const row = (some: readonly Item[], text: string) => [label, formatBytes(bytesOf(some)).padStart(8), text];
  const rows = groups
    .slice(0, MAX_ROWS)
    .map((group) => row(group, [describeGroup(group, folder), group[0].why].filter(Boolean).join(': ')));
  const rest = groups.slice(MAX_ROWS).flat();
  return rest.length === 0 ? rows : [...rows, row(rest, `${rest.length} more, which --json lists`)];
}

function runLines(run: RunGarbage, deleted: boolean): string[] {
  const { id, name, folder, skipped, unfinished, garbage, kept } = run;
  const title = oneLine(`${name} (${id}) in ${folder}`);
  if (skipped !== null) return [`${title} is left alone: ${skipped}`];
  const rows = [
    ...tableRows(deleted ? 'freed' : 'free', garbage, folder),
    ...tableRows('keep', kept, folder),
  ];
  const lines = table(rows, '  ');
  if (unfinished) lines.push('  An earlier gc was interrupted; --delete finishes it.');
  return lines.length > 0 ? [title, ...lines] : [];
}

function garbageView(runs: readonly RunGarbage[], deleted: boolean): string {
  const garbage = runs.flatMap((run) => run.garbage);
  const [size, losses] = [formatBytes(bytesOf(garbage)), givenUp(runs)];
  const verdict = deleted
    ? `Freed ${size}, and recorded it in the ledger.`
    : `Nothing was deleted. Add --delete to free ${size}.`;
  const ending = losses.map((loss) => `  ${loss}`);
  if (losses.length > 0) ending.unshift(deleted ? 'No longer available:' : 'You would lose:');
  ending.push(garbage.length > 0 ? verdict : 'There is nothing to free.');
  return [...runs.map((run) => runLines(run, deleted)), ending]
    .filter((lines) => lines.length > 0)
    .map((lines) => lines.join('\n'))
    .join('\n\n');
}

function itemKey(item: Garbage): string | number {
  return item.kind === 'checkpoint' ? item.checkpoint : item.path;
}

async function collect(found: RunGarbage, { keepCheckpoints }: Flags): Promise<RunGarbage> {
  if (found.garbage.length === 0 && !found.unfinished) return found;
  process.stderr.write(
    printable(`checking and deleting ${formatBytes(bytesOf(found.garbage))} of ${found.name}\n`),
  );
  const result = await new Client().collectGarbage(found.id, { keepCheckpoints });
  if (result.skipped !== null) return result;
  // A daemon that takes over midway finishes the deletion at its start, so its reply omits those items.
  const reported = new Set([...result.garbage, ...result.kept].map(itemKey));
  const omitted = found.garbage.filter((item) => !reported.has(itemKey(item)));
  return { ...result, garbage: [...omitted, ...result.garbage] };
}

async function gc(run: string | undefined, flags: Flags): Promise<void> {
  const deleted = flags.delete === true;
  const runs: RunGarbage[] = [];
  for (const found of await findGarbage({ run, keepCheckpoints: flags.keepCheckpoints }))
    runs.push(deleted ? await collect(found, flags) : found);
  const bytes = bytesOf(runs.flatMap(({ garbage }) => garbage));
  printResult(flags, { deleted, bytes, gives_up: givenUp(runs), runs }, () => garbageView(runs, deleted));
}

export const examples = ['gc  # only lists', 'gc --delete', 'gc tune --delete --keep-checkpoints 0'];

export function define(command: Command): void {
  command
    .argument('[run]', `${RUN}; by default, every run`)
    .option('--delete', 'delete what is listed')
    .option(
      '--keep-checkpoints <n>',
      "how many of a finished stage's newest checkpoints to keep",
      wholeNumber,
      KEPT_CHECKPOINTS,
    )
    .action(gc);
}
