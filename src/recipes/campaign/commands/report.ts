import type { Command } from 'commander';
import { ALWAYS_JSON } from '../../../cli/shared/io.js';
import { printReport } from './output.js';

async function report({ config }: { readonly config: string }): Promise<void> {
  const { restoreReport } = await import('../../../client/restore-report.js');
  const { checkPaths, readCampaign } = await import('../config/paths.js');
  const { paths } = readCampaign(config);
  checkPaths(paths, config);
  await printReport(await restoreReport(paths.checkpoint_dir.identity));
}

export const examples = ['campaign report --config campaign.json'];

export function define(command: Command): void {
  command
    .requiredOption('--config <file>', "the campaign's JSON config")
    .option('--json', ALWAYS_JSON)
    .action(report);
}
