import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { folderOfRun, unpackBundle } from '../../audit/bundle/unpack.js';
import { verifyBundle } from '../../audit/bundle/verify.js';
import type { TrustOptions } from '../../audit/trust.js';
import { bundlePages } from '../report/from-bundle.js';
import { newPath } from '../shared/new-path.js';
import type { JsonFlag } from '../shared/output.js';
import { printVerdict } from '../shared/verdict.js';

export async function unpack(
  bundle: string,
  flags: TrustOptions & JsonFlag & { readonly output: string },
): Promise<void> {
  const folder = newPath(flags.output);
  const found = await verifyBundle(bundle, flags, (file, state, verification) => {
    mkdirSync(folder);
    try {
      unpackBundle(file, state, folder);
      for (const [run, page] of bundlePages(file, state, verification))
        writeFileSync(join(folderOfRun(file, run, folder), 'report.html'), page, { flag: 'wx' });
    } catch (error) {
      rmSync(folder, { recursive: true, force: true });
      throw error;
    }
    process.stderr.write(
      `unpacked into ${folder}; open ${file.header.run === null ? "a run's " : ''}report.html there\n`,
    );
  });
  printVerdict(flags, found);
}
