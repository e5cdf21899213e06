import { existsSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { withReader, type LedgerReader } from '../client/ledger-reader.js';
import { TritiumError } from '../events/errors.js';
import { printable, printableJson } from '../views/format.js';
import { statusView } from '../views/status.js';
import { witnessLine } from '../views/witnesses.js';
import { printResult, type JsonFlag } from './output.js';

const WATCH_EVERY_MS = 1000;
const CLEAR_SCREEN = '\x1b[H\x1b[2J';

interface Flags extends JsonFlag {
  readonly watch?: boolean;
  readonly at?: number;
}

function viewOf({ runs, witnesses = [] }: ReturnType<LedgerReader['status']>): string {
  return [statusView(runs), ...(witnesses.length > 0 ? [''] : []), ...witnesses.map(witnessLine)].join('\n');
}

export function status(run: string | undefined, flags: Flags): Promise<void> {
  return withReader(async (reader) => {
    const { at, watch, json } = flags;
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
    if (!watch) {
      const result = reader.status({ run, at });
      return printResult(flags, result, () => viewOf(result));
    }
    // Watching ends once nothing is running. With --json each change is one line.
    for (let shown = ''; ; await sleep(WATCH_EVERY_MS)) {
      const result = reader.status({ run });
      const text = json ? printableJson(result) : printable(viewOf(result));
      if (text !== shown)
        process.stdout.write(`${process.stdout.isTTY && !json ? CLEAR_SCREEN : ''}${(shown = text)}\n`);
      if (!result.runs.some(({ state }) => state === 'running' || state === 'queued')) return;
    }
  });
}
