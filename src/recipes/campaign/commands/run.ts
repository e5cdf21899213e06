import type { Command } from 'commander';
import type { DriveOptions } from '../../../cli/shared/drive-run.js';
import {
  acceptEnvironmentOption,
  ALWAYS_JSON,
  printResult,
  wholeNumber,
  type JsonFlag,
} from '../../../cli/shared/io.js';
import type { Submission } from '../../../events/frozen-plan.js';
import type { EngineSelection } from '../engine/choice.js';
import { announce } from './flags.js';
import { outcomeText, printReport, readOutcome } from './output.js';

export type RunFlags = DriveOptions & JsonFlag;

export function withRunFlags(command: Command): Command {
  return command
    .option('--detach', 'return once the run has started')
    .option('--fresh', 'start again in the same folder; the old run stays in the ledger')
    .addOption(acceptEnvironmentOption())
    .option('--rewind <step>', 'discard the checkpoints after this step, and record it', wholeNumber);
}

/** Reads a config and builds its plan. `chosen` is the engine, if the caller has already selected one. */
export async function loadCampaign(
  configPath: string,
  { fresh = false }: Pick<RunFlags, 'fresh'> = {},
  chosen?: EngineSelection,
): Promise<{ submission: Submission; environment: NodeJS.ProcessEnv; report: string }> {
  const { readCampaign } = await import('../config/paths.js');
  const { frozenPlan, selectCampaignEngine } = await import('../config/placement.js');
  const { campaignSubmission } = await import('../config/submission.js');
  const campaign = readCampaign(configPath);
  const folder = campaign.paths.checkpoint_dir.identity;
  const { engine, environment } =
    chosen ?? announce(await selectCampaignEngine(campaign.config, folder, { fresh }));
  const frozen = fresh ? undefined : await frozenPlan(folder);
  const submission = campaignSubmission(campaign, { fresh, engine, frozen });
  return { submission, environment, report: campaign.paths.report.identity };
}

/** Runs a campaign to its end, and returns its id and report. With `--detach` it only prints the id. */
export async function driveCampaign(
  configPath: string,
  flags: RunFlags,
  chosen?: EngineSelection,
): Promise<{ run: string; report: string } | undefined> {
  const { driveRun } = await import('../../../cli/shared/drive-run.js');
  const { submission, environment, report } = await loadCampaign(configPath, flags, chosen);
  if (flags.fresh) await (await import('../stages/prepare.js')).checkFreshStart(submission, environment);
  const status = await driveRun(submission, { ...flags, environment });
  if (!flags.detach) return { run: status.id, report };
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
