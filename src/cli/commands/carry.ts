import { dirname } from 'node:path';
import type { Command } from 'commander';
import { Client } from '../../client/client.js';
import { findStatus } from '../../client/ledger-reader.js';
import { TritiumError } from '../../errors.js';
import { readTextIfPresent, writeDurably } from '../../platform/files/durable.js';
import { isFolder } from '../../platform/run-folder.js';
import { CARRY } from '../../proofs/statements.js';
import { formatSeconds } from '../../views/format.js';
import { printResult, RUN, type JsonFlag } from '../shared/io.js';

async function carry(run: string, flags: JsonFlag & { readonly output: string }): Promise<void> {
  const { output } = flags;
  const { id } = await findStatus(run);
  // Issuing a carry closes the run, so check the output path first.
  if (!isFolder(dirname(output)))
    throw new TritiumError('input', `${dirname(output)} is not a folder; choose another --output`);
  if (readTextIfPresent(output)?.includes(`"run":"${id}"`) === false) {
    throw new TritiumError('input', `${output} exists; choose another --output`);
  }
  const note = await new Client().carry(id);
  writeDurably(output, note);
  const { spent_ms, public_key } = CARRY.open(note);
  printResult(flags, { run: id, output, spent_seconds: spent_ms / 1000, key: public_key }, () => [
    `run ${id} is closed, having spent ${formatSeconds(spent_ms / 1000)}. Start its successor with:`,
    `  tritium run PLAN --budget-carry ${output} --carry-key '${public_key}'`,
  ]);
}

export const examples = ['carry tune --output tune.carry'];

export function define(command: Command): void {
  command.argument('<run>', RUN).requiredOption('--output <file>', 'the carry file to write').action(carry);
}
