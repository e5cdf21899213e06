/** The half of a bundle's replay that runs in the jail. The other half reads the outcome from this home's ledger. */
import { readFileSync } from 'node:fs';
import type { Command } from 'commander';
import { submission } from '../../../events/frozen-plan.js';
import { driveRun, RunStopped } from '../../shared/drive-run.js';

async function drive(file: string): Promise<void> {
  await driveRun(submission.parse(JSON.parse(readFileSync(file, 'utf8')))).catch((error: unknown) => {
    if (!(error instanceof RunStopped)) throw error;
  });
}

export function define(command: Command): void {
  command.argument('<submission>').action(drive);
}
