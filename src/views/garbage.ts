/** What `gc` would free, or has freed. */
import { resolve } from 'node:path';
import { bytesOf, type Garbage, type RunGarbage } from '../evidence/gc/garbage.js';
import { counted, formatBytes, oneLine } from './format.js';
import { table } from './screen.js';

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

export function givenUp(runs: readonly RunGarbage[]): string[] {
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

function describe(group: readonly [Item, ...Item[]], folder: string): string {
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
  const rows = groups.slice(0, MAX_ROWS).map((group) => {
    const { why } = group[0];
    const text = `${describe(group, folder)}${why === undefined ? '' : `: ${why}`}`;
    return [label, formatBytes(bytesOf(group)).padStart(8), oneLine(text)];
  });
  const rest = groups.slice(MAX_ROWS).flat();
  if (rest.length === 0) return rows;
  return [
    ...rows,
    [label, formatBytes(bytesOf(rest)).padStart(8), `${rest.length} more, which --json lists`],
  ];
}

function runLines(
  { id, name, folder, skipped, unfinished, garbage, kept }: RunGarbage,
  deleted: boolean,
): string[] {
  const title = oneLine(`${name} (${id}) in ${folder}`);
  if (skipped !== null) return [`${title} is left alone: ${skipped}`];
  const rows = [
    ...tableRows(deleted ? 'freed' : 'free', garbage, folder),
    ...tableRows('keep', kept, folder),
  ];
  const lines = [
    ...table(rows, '  '),
    ...(unfinished ? ['  An earlier gc was interrupted; --delete finishes it.'] : []),
  ];
  return lines.length > 0 ? [title, ...lines] : [];
}

export function garbageView(runs: readonly RunGarbage[], deleted: boolean): string {
  const garbage = runs.flatMap((run) => run.garbage);
  const [size, losses] = [formatBytes(bytesOf(garbage)), givenUp(runs)];
  const verdict = deleted
    ? `Freed ${size}, on the record.`
    : `Nothing was deleted. Add --delete to free ${size}.`;
  const ending = [
    ...(losses.length > 0
      ? [deleted ? 'Given up:' : 'That gives up:', ...losses.map((loss) => `  ${loss}`)]
      : []),
    garbage.length > 0 ? verdict : 'There is nothing to free.',
  ];
  return [...runs.map((run) => runLines(run, deleted)), ending]
    .filter((lines) => lines.length > 0)
    .map((lines) => lines.join('\n'))
    .join('\n\n');
}
