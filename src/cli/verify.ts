import type { VerifyOptions } from '../audit/verify.js';
import { Home } from '../platform/home.js';
import type { JsonFlag } from './shared/output.js';
import { printVerdict } from './shared/verdict.js';

export async function verify(bundle: string | undefined, flags: VerifyOptions & JsonFlag): Promise<void> {
  // A bundle is checked without loading SQLite, which an install that ran no scripts does not have.
  const found =
    bundle === undefined
      ? await (await import('../audit/verify.js')).verifyHome(new Home(), flags)
      : await (await import('../audit/bundle/verify.js')).verifyBundle(bundle, flags);
  printVerdict(flags, found);
}
