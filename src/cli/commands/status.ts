import { existsSync } from 'node:fs';
import { Option, type Command } from 'commander';
import { withReader, type LedgerReader } from '../../client/ledger-reader.js';
import { TritiumError } from '../../errors.js';
import { printableJson } from '../../views/format.js';
import { rendered, screenOf } from '../../views/screen.js';
import { RUN, wholeNumber } from '../shared/arguments.js';
import type { JsonFlag } from '../shared/output.js';
import { statusLines } from '../status-screen.js';

/** The command stays in sight above, and the next prompt below. */
const PROMPT_ROWS = 2;

interface Flags extends JsonFlag {
  readonly watch?: boolean;
  readonly all?: boolean;
  readonly at?: number;
}

type Result = ReturnType<LedgerReader['status']>;

function checkLedger(reader: LedgerReader, at: number | undefined): void {
  if (existsSync(reader.home.anchor) && reader.head() === 0) {
    throw new TritiumError(
      'altered',
      `${reader.home.ledger} is missing or empty, though it has an anchor; put it back, or run \`tritium recover --reason TEXT\``,
    );
  }
  if (at !== undefined && at > reader.head()) {
    throw new TritiumError(
      'input',
      `--at ${at} is past the ledger's end; its newest event is ${reader.head()}`,
    );
  }
}

function status(run: string | undefined, { at, watch, all, json }: Flags): Promise<void> {
  return withReader(async (reader) => {
    checkLedger(reader, at);
    const read = (): Result => reader.status({ run, at });
    const withForecasts = (result: Result): object => ({
      ...result,
      runs: result.runs.map((each) => ({
        ...each,
        forecast: at === undefined ? reader.forecastOf(each) : null,
      })),
    });
    if (watch) {
      return (await import('../status-watch.js')).watchStatus({
        read,
        json: json ? (result) => printableJson(withForecasts(result)) : undefined,
        lines: (result, screen) => statusLines(reader, result, screen),
      });
    }
    const { columns, rows, colour } = screenOf(process.stdout);
    const screen = all
      ? { columns: Infinity, rows: Infinity, colour }
      : { columns, rows: rows - PROMPT_ROWS, colour };
    const lines = json
      ? [printableJson(withForecasts(read()), 2)]
      : statusLines(reader, read(), screen, at !== undefined).map((line) => rendered(line, colour));
    process.stdout.write(`${lines.join('\n')}\n`);
  });
}

export const examples = [
  'status  # every run',
  'status tune --watch',
  'status tune --all  # every stage, however many',
  'status tune --at 120  # as it stood; `tritium log` numbers the events',
];

export function define(command: Command): void {
  command
    .argument('[run]', RUN)
    .option('--watch', 'keep showing it until nothing is running')
    .addOption(new Option('--all', 'show all of it, though it overflows the screen').conflicts('watch'))
    .addOption(
      new Option('--at <seq>', 'show it as it stood at this event').argParser(wholeNumber).conflicts('watch'),
    )
    .action(status);
}
