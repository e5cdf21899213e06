import type { Verification } from '../../audit/findings.js';
import { EXIT_STATUS } from '../../errors.js';
import { printable } from '../../views/format.js';
import { verificationView } from '../../views/verification.js';
import { printResult, type JsonFlag } from './output.js';

/** Prints what a check found, and sets the exit status by it. */
export function printVerdict(flags: JsonFlag, found: Verification): void {
  printResult(flags, found, () => verificationView(found));
  const [first] = found.problems;
  if (!first) return;
  process.exitCode = EXIT_STATUS[first.kind === 'unproven' ? 'unestablished' : 'altered'];
  // On a terminal the result above has said it already.
  if (!process.stdout.isTTY) process.stderr.write(`tritium: ${printable(first.message)}\n`);
}
