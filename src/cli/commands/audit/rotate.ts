import type { Command } from 'commander';
import { withHeads } from '../../../audit/heads.js';
import { Client } from '../../../client/client.js';
import { homePolicy } from '../../../ledger/witness-records.js';
import { keyAt } from '../../../projections/run/keys.js';
import { printResult, reasonText, type JsonFlag } from '../../shared/io.js';

async function rotate(flags: JsonFlag & { readonly reason: string }): Promise<void> {
  const client = new Client();
  const retired = await withHeads(client.home, ({ replayed }) => keyAt(replayed.state) ?? '');
  const key = await client.rotateKey(retired, flags.reason);
  if (homePolicy(client.home)?.witnesses.length) process.stderr.write('Give the new key to each witness.\n');
  printResult(flags, { key, retired }, () => key);
}

export const examples = ["audit rotate --reason 'the old key was in a shared backup'"];

export function define(command: Command): void {
  command.requiredOption('--reason <text>', 'why you are replacing it', reasonText).action(rotate);
}
