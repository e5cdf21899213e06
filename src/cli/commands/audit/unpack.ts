import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Command } from 'commander';
import { folderOfRun, unpackBundle } from '../../../audit/bundle/unpack.js';
import { verifyBundle } from '../../../audit/bundle/verify.js';
import type { TrustOptions } from '../../../audit/trust.js';
import { loadRules, loadViews } from '../../../recipes/index.js';
import { bundlePages } from '../../report/from-bundle.js';
import { withTrustFlags } from '../../shared/arguments.js';
import { newPath } from '../../shared/new-path.js';
import type { JsonFlag } from '../../shared/output.js';
import { printVerdict } from '../../shared/verdict.js';

async function unpack(
  bundle: string,
  flags: TrustOptions & JsonFlag & { readonly output: string },
): Promise<void> {
  const folder = newPath(flags.output);
  const [recipes, views] = await Promise.all([loadRules(), loadViews()]);
  const found = await verifyBundle(bundle, flags, (file, state, verification) => {
    mkdirSync(folder);
    try {
      unpackBundle(file, state, folder, recipes);
      for (const [run, page] of bundlePages(file, state, verification, views))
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

export const examples = ['audit unpack tune.bundle --key ledger.key --output tune/'];

export function define(command: Command): void {
  withTrustFlags(command)
    .argument('<bundle>', 'a file from `audit export`')
    .requiredOption('--output <dir>', 'a folder that does not exist yet')
    .action(unpack);
}
