import type { Command } from 'commander';
import { Client } from '../../client/client.js';
import { findStatus } from '../../client/ledger-reader.js';
import { printResult, RUN, type JsonFlag } from '../shared/io.js';

async function pause(run: string, flags: JsonFlag): Promise<void> {
  const { id } = await findStatus(run);
  const status = await new Client().pause(id);
  printResult(flags, status, () => `run ${status.name} (${status.id}) is ${status.state}`);
}

export const examples = ['pause tune', 'pause .  # the run in this folder'];

export function define(command: Command): void {
  command.argument('<run>', RUN).action(pause);
}
