import { restoreReport } from '../../../client/restore-report.js';
import { checkPlaces } from '../path-rules.js';
import { readCampaign } from '../submission.js';
import { printReport } from './print-report.js';

export async function report({ config }: { readonly config: string }): Promise<void> {
  const { places } = readCampaign(config);
  checkPlaces(places, config);
  await printReport(await restoreReport(places.checkpoint_dir.identity));
}
