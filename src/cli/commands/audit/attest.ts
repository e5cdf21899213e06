import type { Command } from 'commander';
import { Client } from '../../../client/client.js';
import { withReader } from '../../../client/ledger-reader.js';
import { writeDurably } from '../../../platform/files/durable.js';
import { counted } from '../../../views/format.js';
import { newPath, printResult, RUN, type JsonFlag } from '../../shared/io.js';

/** Prints one envelope per line, which is in-toto's format for several attestations. */
function attest(run: string, flags: JsonFlag & { readonly output?: string }): Promise<void> {
  const output = flags.output === undefined ? undefined : newPath(flags.output);
  return withReader(async (reader) => {
    const { attestations } = await new Client().attest(reader.statusOf(run).id);
    const lines = attestations.map(({ envelope }) => reader.blob(envelope));
    if (output !== undefined) writeDurably(output, lines.map((line) => `${line}\n`).join(''));
    if (lines.length === 0) process.stderr.write('The run has no output to attest.\n');
    const opened = attestations.map(({ path }, index) => ({
      path,
      envelope: JSON.parse(lines[index] ?? '') as unknown,
    }));
    printResult(flags, { attestations: opened }, () =>
      output === undefined ? lines : `wrote ${counted(lines.length, 'attestation')} to ${output}`,
    );
  });
}

export const examples = ['audit attest tune --output tune.intoto.jsonl'];

export function define(command: Command): void {
  command.argument('<run>', RUN).option('--output <file>', 'write the envelopes to this file').action(attest);
}
