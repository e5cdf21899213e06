import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import type { Command } from 'commander';
import { withReader } from '../../client/ledger-reader.js';
import type { LedgerEvent } from '../../events/vocabulary.js';
import { printableJson } from '../../views/format.js';
import { eventFields } from '../../views/phrases.js';
import { RUN, type JsonFlag } from '../shared/io.js';

function plainLine({ seq, at, run, type, data }: LedgerEvent): string {
  const runId = (run ?? '-').slice(0, 8).padEnd(8);
  return [String(seq).padStart(5), new Date(at).toISOString(), runId, type, ...eventFields(data)].join(' ');
}

/** With --json, each event is one line. */
function log(run: string | undefined, { json }: JsonFlag): Promise<void> {
  return withReader((reader) => {
    const events = reader.events({ run });
    function* lines(): Generator<string> {
      for (const event of events) yield `${json ? printableJson(event) : plainLine(event)}\n`;
    }
    return pipeline(Readable.from(lines()), process.stdout, { end: false });
  });
}

export const examples = ['log tune', 'log --json  # one event per line'];

export function define(command: Command): void {
  command.argument('[run]', RUN).action(log);
}
