import type { Command } from 'commander';
import type { VerifyOptions } from '../../audit/verify.js';
import { Home } from '../../platform/home.js';
import { withTrustFlags } from '../shared/arguments.js';
import type { JsonFlag } from '../shared/output.js';
import { printVerdict } from '../shared/verdict.js';

async function verify(bundle: string | undefined, flags: VerifyOptions & JsonFlag): Promise<void> {
  // A bundle is checked without loading SQLite, which an install that ran no scripts does not have.
  const found =
    bundle === undefined
      ? await (await import('../../audit/verify.js')).verifyHome(new Home(), flags)
      : await (await import('../../audit/bundle/verify.js')).verifyBundle(bundle, flags);
  printVerdict(flags, found);
}

export const examples = [
  'verify  # the ledger, and the files of every run',
  'verify --run tune',
  'verify tune.bundle --key ledger.key --anchor monday.head',
];

export function define(command: Command): void {
  withTrustFlags(command)
    .argument('[bundle]', "a file from `audit export`; by default the home's ledger")
    .option('--run <run>', "check this run's files only")
    .option('--dir <dir>', "where the run's folder is now")
    .option('--no-evidence', 'check the ledger alone')
    .option('--offline', 'ask no witness')
    .action(verify);
}
