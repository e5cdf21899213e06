import { mkdirSync, rmSync } from 'node:fs';
import { unpackBundle } from '../../audit/bundle/unpack.js';
import { verifyBundle } from '../../audit/bundle/verify.js';
import type { TrustOptions } from '../../audit/trust.js';
import { newPath } from '../new-path.js';
import type { JsonFlag } from '../output.js';
import { printVerdict } from '../verdict.js';

export async function unpack(
  bundle: string,
  flags: TrustOptions & JsonFlag & { readonly output: string },
): Promise<void> {
  const folder = newPath(flags.output);
  const found = await verifyBundle(bundle, flags, (file, state) => {
    mkdirSync(folder);
    try {
      unpackBundle(file, state, folder);
    } catch (error) {
      rmSync(folder, { recursive: true, force: true });
      throw error;
    }
    process.stderr.write(`unpacked into ${folder}\n`);
  });
  printVerdict(flags, found);
}
