import { existsSync } from 'node:fs';
import type { Command } from 'commander';
import { noLedger } from '../../audit/heads.js';
import { backUp } from '../../ledger/backup.js';
import { Home } from '../../platform/home.js';
import { counted } from '../../views/format.js';
import { newPath, printResult, type JsonFlag } from '../shared/io.js';

async function backup(flags: JsonFlag & { readonly output: string }): Promise<void> {
  const home = new Home();
  const output = newPath(flags.output);
  if (!existsSync(home.ledger)) throw noLedger(home);
  const { seq } = await backUp(home, output);
  const text = `${output} holds ${counted(seq, 'event')}, their anchors, the runs' stored sources and the ledger's secret key, so keep it private.`;
  printResult(flags, { output, events: seq }, () => text);
}

export const examples = ['backup --output /mnt/backups/tritium-monday'];

export function define(command: Command): void {
  command.requiredOption('--output <dir>', 'a folder that does not exist yet').action(backup);
}
