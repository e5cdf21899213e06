import { Option, type Command } from 'commander';
import type { BundleOptions } from '../../audit/bundle/verify.js';
import type { Verification } from '../../audit/findings.js';
import type { VerifyOptions } from '../../audit/verify.js';
import { EXIT_STATUS, TritiumError } from '../../errors.js';
import { Home } from '../../platform/home.js';
import { printable } from '../../views/format.js';
import { subjectView } from '../../views/audit/subject.js';
import { verificationView } from '../../views/verification.js';
import { addGateFlags, gatesOf, type GateFlags } from '../shared/gate-flags.js';
import { printResult, withTrustFlags, type JsonFlag } from '../shared/io.js';

/** Prints what a check found, and sets the exit status by it. */
export function printVerdict(flags: JsonFlag, found: Verification): void {
  printResult(flags, found, () =>
    found.subject ? subjectView(found, found.subject) : verificationView(found),
  );
  const [first] = found.problems;
  if (!first) return;
  process.exitCode = EXIT_STATUS[first.kind === 'unproven' ? 'unestablished' : 'altered'];
  // On a terminal, the result above already shows the problem.
  if (!process.stdout.isTTY) process.stderr.write(`tritium: ${printable(first.message)}\n`);
}

async function verify(
  bundle: string | undefined,
  flags: VerifyOptions & BundleOptions & GateFlags & JsonFlag,
): Promise<void> {
  if (bundle === undefined && flags.subject !== undefined) {
    throw new TritiumError(
      'input',
      '--subject is checked against a bundle; write `tritium verify BUNDLE --subject PATH`, or ask the home with `tritium audit why PATH`',
    );
  }
  const gates = await gatesOf(flags);
  if (gates.length > 0) {
    const { gateBundle, gateHome } = await import('../../audit/gate/verify.js');
    return printVerdict(
      flags,
      await (bundle === undefined ? gateHome(new Home(), flags, gates) : gateBundle(bundle, flags, gates)),
    );
  }
  // A bundle is checked without loading SQLite, which an install that ran no scripts does not have.
  const found =
    bundle === undefined
      ? await (await import('../../audit/verify.js')).verifyHome(new Home(), flags)
      : await (await import('../../audit/bundle/verify.js')).verifyBundle(bundle, flags);
  printVerdict(flags, found);
  const lacksOutput = found.problems.some(({ subject, kind }) => subject === 'output' && kind === 'missing');
  if (bundle !== undefined && flags.dir !== undefined && lacksOutput)
    process.stderr.write(
      "tritium: --dir takes the run's whole folder; give a model by itself as --subject\n",
    );
}

export const examples = [
  'verify  # the ledger, and the files of every run',
  'verify --run tune',
  'verify tune.bundle --key ledger.key --subject model/',
  'verify tune.bundle --key ledger.key --anchor monday.head',
  'verify tune.bundle --key ledger.key --max-amendments 0 --max-looks 1',
];

export function define(command: Command): void {
  withTrustFlags(command)
    .argument('[bundle]', "a file from `audit export`; by default the home's ledger")
    .addOption(
      new Option(
        '--subject <path>',
        'check that this file or folder, under any name, is what the run sealed',
      ).conflicts('dir'),
    )
    .option('--any-candidate', 'with --subject, accept a candidate that a selection passed over')
    .option('--run <run>', "check this run's files only")
    .option('--dir <dir>', "where the run's whole folder is now")
    .option('--no-evidence', 'check only the ledger')
    .option('--offline', 'do not contact witnesses')
    .action(verify);
  addGateFlags(command);
}
