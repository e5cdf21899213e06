import type { Command } from 'commander';
import { ALWAYS_JSON } from '../../../cli/shared/arguments.js';
import { restoreReport } from '../../../client/restore-report.js';
import { readCampaign } from '../config/submission.js';
import { checkPlaces } from '../paths.js';
import { printReport } from './output.js';

async function report({ config }: { readonly config: string }): Promise<void> {
  const { places } = readCampaign(config);
  checkPlaces(places, config);
  await printReport(await restoreReport(places.checkpoint_dir.identity));
}

export const examples = ['campaign report --config campaign.json'];

export function define(command: Command): void {
  command

    .requiredOption('--config <file>', "the campaign's JSON config")
    .option('--json', ALWAYS_JSON)
    .action(report);
}
