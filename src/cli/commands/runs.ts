import { Option, type Command } from 'commander';
import { listRuns, type RunQuery } from '../../client/list-runs.js';
import type { RunList } from '../../projections/comparing/keys.js';
import { summaryOf } from '../../projections/comparing/rows.js';
import { runsTable } from '../../views/comparing/table.js';
import { counted, printable, printableJson } from '../../views/format.js';
import { renderLine, screenOf } from '../../views/screen.js';
import { repeated, wholeNumberIn, type JsonFlag } from '../shared/io.js';

interface Flags extends JsonFlag, RunQuery {
  readonly csv?: boolean;
  readonly ids?: boolean;
  readonly all?: boolean;
}

function tableText(list: RunList, all = false): string {
  if (list.inHome === 0) return 'No runs yet. To start one: tritium run -- python train.py\n';
  if (list.matching === 0)
    return `No run matches. \`tritium runs\` lists the home's ${counted(list.inHome, 'run')}.\n`;
  const screen = { ...screenOf(process.stdout), ...(all && { columns: Infinity, rows: Infinity }) };
  return runsTable(list, screen)
    .map((line) => `${renderLine(line, screen.colour)}\n`)
    .join('');
}

async function listText(list: RunList, { json, csv, ids, all }: Flags): Promise<string> {
  if (json) return `${printableJson({ runs: list.rows.map(summaryOf), totals: list.totals }, 2)}\n`;
  if (csv) return (await import('../../views/comparing/csv.js')).runsCsv(list);
  if (ids) return [...new Set(list.rows.map(({ id }) => `${id}\n`))].join('');
  return tableText(list, all);
}

/** Says which key was taken where a name has two meanings, since a list in the wrong order looks right. */
function noteSharedNames({ asked, index }: RunList, { sort = [], where = [] }: Flags): void {
  for (const key of asked) {
    const { kind, name } = key;
    const isShared = index.metrics.has(name) && kind !== 'metric';
    if (!isShared || [...sort, ...where].some((text) => new RegExp(`${kind}s?\\.`).test(text))) continue;
    const meaning = kind === 'param' ? 'parameter' : kind;
    process.stderr.write(printable(`${name} is the ${meaning} here; for the metric, write metric.${name}\n`));
  }
}

async function runs(filters: readonly string[], flags: Flags): Promise<void> {
  const text = await listRuns({ ...flags, filters }, (list) => {
    noteSharedNames(list, flags);
    return listText(list, flags);
  });
  process.stdout.write(text);
}

export const examples = [
  'runs --sort loss  # the lowest last loss first',
  'runs --sort -accuracy --limit 3',
  "runs . --since 2d --where 'lr<0.01'  # in and below this folder",
  'runs tune --members --sort loss  # the members of a sweep',
  'runs --csv > runs.csv',
];

export function define(command: Command): void {
  command
    .argument(
      '[filter...]',
      'part of a name, a glob for names, a plan file or a folder; by default, every run',
    )
    .option(
      '--sort <column>',
      'a column, parameter or metric, or several with commas; -KEY sorts downwards',
      repeated,
    )
    .option('--since <time>', 'only runs started since then: 3h, 2d, today or 2026-03-31')
    .option('--state <states>', 'only runs in one of these states, such as running,failed', repeated)
    .option('--where <comparison>', "only runs that meet it, such as 'lr<0.01'; may be repeated", repeated)
    .option('--limit <n>', 'list only the first n', wholeNumberIn(1))
    .option('--members', 'give each member of a sweep a row of its own')
    .addOption(
      new Option('--columns <column>', 'show just these, such as name,lr,loss')
        .argParser(repeated)
        .conflicts(['json', 'ids']),
    )
    .option('--all', 'do not shorten the table to fit the screen')
    .addOption(new Option('--csv', 'print CSV, with every parameter and metric').conflicts(['json', 'ids']))
    .addOption(new Option('--ids', 'print only their ids, for `diff` and `report`').conflicts('json'))
    .action(runs);
}
