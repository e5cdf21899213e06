import type { Command } from 'commander';
import { Client } from '../../client/client.js';
import { findStatus } from '../../client/ledger-reader.js';
import { printResult, RUN, type JsonFlag } from '../shared/io.js';

async function cancel(run: string, flags: JsonFlag): Promise<void> {
  const { id } = await findStatus(run);
  const status = await new Client().cancel(id);
  const freed = status.state === 'completed' ? ', and other runs may now take its paths' : '';
  printResult(flags, status, () => `run ${status.name} (${status.id}) is ${status.state}${freed}`);
}

export const examples = ['cancel tune'];

export function define(command: Command): void {
  command.argument('<run>', RUN).action(cancel);
}
