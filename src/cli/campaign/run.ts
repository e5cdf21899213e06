import { readOutcome } from '../../campaign/outcome.js';
import { campaignSubmission, readCampaign } from '../../campaign/submission.js';
import { driveRun, type DriveOptions } from '../drive-run.js';
import { printResult, type JsonFlag } from '../output.js';
import { outcomeText, printReport } from './print-report.js';

export type RunFlags = DriveOptions & JsonFlag;

/** The completed run's id and report. A detached one is printed instead. */
export async function driveCampaign(
  config: string,
  flags: RunFlags,
): Promise<{ run: string; report: string } | undefined> {
  const report = readCampaign(config).places.report.identity;
  const status = await driveRun(campaignSubmission(config, flags), flags);
  if (!flags.detach) return { run: status.id, report };
  printResult(flags, status, () => status.id);
  return undefined;
}

export async function run(options: RunFlags & { readonly config: string }): Promise<void> {
  const completed = await driveCampaign(options.config, options);
  if (!completed) return;
  await printReport(completed.report);
  console.error(outcomeText(readOutcome(completed.report)));
}
