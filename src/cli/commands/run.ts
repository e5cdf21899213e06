import { existsSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import type { Command } from 'commander';
import { folderAnchorPath } from '../../platform/run-folder.js';
import { formatSeconds } from '../../views/format.js';
import { driveRun, type DriveOptions } from '../shared/drive-run.js';
import { printResult, wholeNumber, type JsonFlag } from '../shared/io.js';
import { readPlan } from './check.js';

async function run(path: string, flags: DriveOptions & JsonFlag): Promise<void> {
  // Once a run has begun, a missing input counts as altered, and the daemon reports it with its frozen digest.
  const begun = !flags.fresh && existsSync(folderAnchorPath({ folder: dirname(path), key: basename(path) }));
  const status = await driveRun(readPlan(path, { inputsMayBeMissing: begun }), flags);
  printResult(flags, status, () =>
    flags.detach
      ? status.id
      : `${status.name} completed, having spent ${formatSeconds(status.budget.spent_seconds)}`,
  );
}

export const examples = [
  'run plan.yaml  # Ctrl-C pauses; repeat it to resume',
  'run plan.yaml --detach',
  'run plan.yaml --fresh  # a new run, with a new budget',
];

export function define(command: Command): void {
  command
    .argument('<plan>', 'a YAML or JSON file')
    .option('--detach', "print the run's id and leave it running in the background")
    .option('--fresh', 'start again in the same folder; the old run stays in the ledger')
    .option('--rewind <step>', 'discard the checkpoints of later steps first', wholeNumber)
    .option('--budget-carry <file>', "start from a predecessor's spend and deadline (see `tritium carry`)")
    .option('--carry-key <key>', 'the verifier key that must have signed that carry')
    .action(run);
}
