import { resolve } from 'node:path';
import { Option, type Command } from 'commander';
import { Client } from '../../client/client.js';
import { findGarbage, findUnneededCopies } from '../../client/find-garbage.js';
import { TritiumError } from '../../errors.js';
import {
  bytesOf,
  COPIES_CHOICES,
  KEPT_CHECKPOINTS,
  type CopiesChoice,
  type Garbage,
  type RunGarbage,
  type StoreGarbage,
} from '../../evidence/gc/garbage.js';
import { counted, formatBytes, oneLine, printable } from '../../views/format.js';
import { table } from '../../views/screen.js';
import { printResult, RUN, wholeNumber, type JsonFlag } from '../shared/io.js';

interface Flags extends JsonFlag {
  readonly delete?: boolean;
  readonly keepCheckpoints: number;
  readonly copies?: CopiesChoice;
}

const MAX_STEPS_LISTED = 4;
const MAX_ROWS = 12;

const GIVEN_UP: Readonly<Record<Garbage['kind'], string | undefined>> = {
  checkpoint:
    'checkpoints: `audit replay` cannot start or end at them, and a stage that you amend cannot read them',
  cache: 'caches: `audit replay` and `amend` need them made again, and a bundle holds only their digests',
  recovery:
    'recovery/: what unsealed launches left, and what --fresh, --rewind or an amendment replaced, which can then be neither verified nor exported',
  bytecode: undefined,
  sources: undefined,
};

const COPIES_GIVEN_UP =
  'stored copies: `checkout`, `verify`, `audit replay` and bundles have those files only while the working tree does';

type Item = Garbage & { readonly why?: string };

function prunesCopies(store: StoreGarbage | null): boolean {
  return store?.runs.some(({ why }) => why === null) === true;
}

function givenUp(runs: readonly RunGarbage[], store: StoreGarbage | null): string[] {
  const kinds = new Set(runs.flatMap(({ garbage }) => garbage.map(({ kind }) => kind)));
  return [
    ...[...kinds].flatMap((kind) => GIVEN_UP[kind] ?? []),
    ...(prunesCopies(store) ? [COPIES_GIVEN_UP] : []),
  ];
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
    case 'sources':
      return `an unused tree of copies, ${first.path}`;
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

function storeLines({ garbage, kept, of_lost_ledger: lost, runs }: StoreGarbage, deleted: boolean): string[] {
  const row = (label: string, { files, bytes }: StoreGarbage['kept'], text: string): string[][] =>
    files > 0 ? [[label, formatBytes(bytes).padStart(8), `${counted(files, 'file')} ${text}`]] : [];
  const rows = [
    ...row(deleted ? 'freed' : 'free', garbage, 'that no run needs'),
    ...row('keep', kept, "that hold runs' sources; --copies gives some up"),
    ...row('keep', lost, "that may be a lost ledger's; --copies gone frees them"),
  ];
  const prunings = runs.map(({ id, name, copies, bytes, why }) => {
    const verb = why === null ? (deleted ? 'gave up' : 'would give up') : 'keeps';
    const what = `its copies of ${counted(copies, 'file')} (${formatBytes(bytes)})`;
    return `  ${oneLine(name)} (${id}) ${verb} ${what}${why === null ? '' : `: ${why}`}`;
  });
  return rows.length + prunings.length > 0 ? ['The content store', ...table(rows, '  '), ...prunings] : [];
}

function freedBytes(runs: readonly RunGarbage[], store: StoreGarbage | null): number {
  return bytesOf(runs.flatMap(({ garbage }) => garbage)) + (store?.garbage.bytes ?? 0);
}

function hasWork(store: StoreGarbage | null): boolean {
  return prunesCopies(store) || (store?.garbage.files ?? 0) > 0;
}

function garbageView(runs: readonly RunGarbage[], store: StoreGarbage | null, deleted: boolean): string {
  const garbage = runs.flatMap((run) => run.garbage);
  const [size, losses] = [formatBytes(freedBytes(runs, store)), givenUp(runs, store)];
  const verdict = deleted
    ? `Freed ${size}, and recorded it in the ledger.`
    : `Nothing was deleted. Add --delete to free ${size}.`;
  const ending = losses.map((loss) => `  ${loss}`);
  if (losses.length > 0) ending.unshift(deleted ? 'No longer available:' : 'You would lose:');
  ending.push(garbage.length > 0 || hasWork(store) ? verdict : 'There is nothing to free.');
  const unlisted = new Set(runs.filter(({ skipped }) => skipped !== null).slice(0, -MAX_ROWS));
  const listed = runs.filter((run) => !unlisted.has(run)).map((run) => runLines(run, deleted));
  const rest =
    unlisted.size > 0 ? [`Also left alone: ${counted(unlisted.size, 'older run')}, which --json lists`] : [];
  return [...listed, rest, store ? storeLines(store, deleted) : [], ending]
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

/** The store belongs to the home, so a gc of one run looks at it only for `--copies`. */
async function collectStore(
  run: string | undefined,
  { copies, ...flags }: Flags,
): Promise<StoreGarbage | null> {
  if (run !== undefined && copies === undefined) return null;
  const found = await findUnneededCopies({ run, copies });
  return flags.delete && hasWork(found) ? new Client().collectCopies({ run, copies }) : found;
}

async function gc(run: string | undefined, flags: Flags): Promise<void> {
  if (flags.copies === 'all' && run === undefined) {
    throw new TritiumError(
      'input',
      "--copies all gives up a run's code; name the run, or choose `--copies large` or `--copies gone`",
    );
  }
  const deleted = flags.delete === true;
  const runs: RunGarbage[] = [];
  for (const found of await findGarbage({ run, keepCheckpoints: flags.keepCheckpoints }))
    runs.push(deleted ? await collect(found, flags) : found);
  const store = await collectStore(run === undefined ? undefined : runs[0]?.id, flags);
  const result = { deleted, bytes: freedBytes(runs, store), gives_up: givenUp(runs, store), runs, store };
  printResult(flags, result, () => garbageView(runs, store, deleted));
}

export const examples = [
  'gc  # only lists',
  'gc --delete',
  'gc tune --delete --keep-checkpoints 0',
  'gc --delete --copies large',
];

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
    .addOption(
      new Option(
        '--copies <which>',
        "give up finished runs' stored copies: of large files, of runs whose folder is gone, or all of one run's",
      ).choices(COPIES_CHOICES),
    )
    .action(gc);
}
