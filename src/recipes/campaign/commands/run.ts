import type { Command } from 'commander';
import { ALWAYS_JSON } from '../../../cli/shared/arguments.js';
import { driveRun, type DriveOptions } from '../../../cli/shared/drive-run.js';
import { printResult, type JsonFlag } from '../../../cli/shared/output.js';
import type { Submission } from '../../../events/frozen-plan.js';
import { frozenPlan, placeCampaign } from '../config/placement.js';
import { campaignSubmission, readCampaign, type Campaign } from '../config/submission.js';
import type { Placement } from '../engine/choice.js';
import { checkFreshStart } from '../stages/prepare.js';
import { announced, withRunFlags } from './flags.js';
import { outcomeText, printReport, readOutcome } from './output.js';

export type RunFlags = DriveOptions & JsonFlag;

async function chooseEngine({ config, places }: Campaign, flags?: RunFlags): Promise<Placement> {
  return announced(await placeCampaign(config, places.checkpoint_dir.identity, flags));
}

async function buildSubmission(
  campaign: Campaign,
  { engine }: Placement,
  fresh = false,
): Promise<Submission> {
  const frozen = fresh ? undefined : await frozenPlan(campaign.places.checkpoint_dir.identity);
  return campaignSubmission(campaign, { fresh, engine, frozenInputs: frozen?.inputs });
}

export async function amendedCampaign(configPath: string): Promise<Submission> {
  const campaign = readCampaign(configPath);
  return buildSubmission(campaign, await chooseEngine(campaign));
}

/** Runs a campaign to its end, and returns its id and report. With `--detach` it prints the id and returns nothing. */
export async function driveCampaign(
  configPath: string,
  flags: RunFlags,
  chosen?: Placement,
): Promise<{ run: string; report: string } | undefined> {
  const campaign = readCampaign(configPath);
  const placement = chosen ?? (await chooseEngine(campaign, flags));
  const submission = await buildSubmission(campaign, placement, flags.fresh);
  if (flags.fresh) await checkFreshStart(submission, placement.environment);
  const status = await driveRun(submission, { ...flags, environment: placement.environment });
  if (!flags.detach) return { run: status.id, report: campaign.places.report.identity };
  printResult(flags, status, () => status.id);
  return undefined;
}

async function run(options: RunFlags & { readonly config: string }): Promise<void> {
  const completed = await driveCampaign(options.config, options);
  if (!completed) return;
  await printReport(completed.report);
  console.error(outcomeText(readOutcome(completed.report)));
}

export const examples = [
  'campaign run --config campaign.json',
  'campaign run --config campaign.json --rewind 96',
];

export function define(command: Command): void {
  command.requiredOption('--config <file>', "the campaign's JSON config");
  withRunFlags(command)
    .option('--budget-carry <file>', "start from a predecessor's spend and deadline (see `tritium carry`)")
    .option('--carry-key <key>', 'the verifier key that must have signed that carry')
    .option('--json', ALWAYS_JSON)
    .action(run);
}
