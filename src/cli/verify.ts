import { verify as verifyHome, type VerifyOptions } from '../audit/verify.js';
import { EXIT_STATUS } from '../events/errors.js';
import { Home } from '../platform/home.js';
import { printable } from '../views/format.js';
import { verificationView } from '../views/verification.js';
import { printResult, type JsonFlag } from './output.js';

export async function verify(flags: VerifyOptions & JsonFlag): Promise<void> {
  const found = await verifyHome(new Home(), flags);
  printResult(flags, found, () => verificationView(found));
  const [first] = found.problems;
  if (!first) return;
  process.exitCode = EXIT_STATUS.altered;
  // On a terminal the result above has said it already.
  if (!process.stdout.isTTY) process.stderr.write(`tritium: ${printable(first.message)}\n`);
}
