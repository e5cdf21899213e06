import type { Command } from 'commander';
import { Client } from '../../client/client.js';
import { findStatus } from '../../client/ledger-reader.js';
import { resumeLine } from '../shared/command-context.js';
import { printResult, RUN, type JsonFlag } from '../shared/io.js';

async function discard(run: string, flags: JsonFlag): Promise<void> {
  const { id } = await findStatus(run);
  const result = await new Client().discard(id);
  const { status, discarded } = result;
  const resume = await resumeLine(status);
  const lines = status.stages
    .filter(({ name }) => discarded.includes(name))
    .map(({ name, checkpoints }) => {
      const step = checkpoints.at(-1);
      return `the work in doubt of ${name} was moved to recovery/${typeof step === 'number' ? `; its last checkpoint is now that of step ${step}` : ''}`;
    });
  printResult(flags, result, () =>
    discarded.length === 0 ? `run ${status.name} (${status.id}) has no work in doubt` : [...lines, resume],
  );
}

export const examples = ['discard tune  # then put the input back, and run it again'];

export function define(command: Command): void {
  command.argument('<run>', RUN).action(discard);
}
