import { join, resolve } from 'node:path';
import { Option, type Command } from 'commander';
import { positiveNumber, printResult, wholeNumberIn } from '../../../cli/shared/io.js';
import { pathIdentity } from '../../../platform/files/paths.js';
import { LADDER_DEFAULTS as DEFAULTS, TEACHERS, WORKSPACE_PATHS } from '../distill/defaults.js';
import type { DistillRequest, DistillSetup } from '../distill/methods.js';
import { announce, oneCorpus, planes, seed, TEXT_FIELD, toEngineRequest, withEngineFlags } from './flags.js';
import {
  downloadProgress,
  outcomeText,
  readOutcome,
  warnSkipped,
  windowProgress,
  withProgress,
} from './output.js';
import { driveCampaign, withRunFlags, type RunFlags } from './run.js';

interface DistillOptions extends RunFlags, Omit<DistillRequest, 'modelFolder' | 'output'> {
  readonly output?: string;
}

function describe({ split: { training, heldOut, validation, repeated }, truncatedAt }: DistillSetup): void {
  if (truncatedAt !== undefined)
    console.error(`the text is long, so only its first ${truncatedAt} tokens are used`);
  const validated = validation ? `${validation.count} to validate on, ` : '';
  const leftOut = repeated > 0 ? ` (leaving out ${repeated} that training also has)` : '';
  console.error(
    `windows of ${training.seqLen} tokens: ${training.count} to train on, ${validated}${heldOut.count} held out${leftOut}`,
  );
}

async function distill(model: string, options: DistillOptions): Promise<void> {
  const { selectCampaignEngine } = await import('../config/placement.js');
  const { setUpCampaign } = await import('../distill/set-up.js');
  const { withEngine } = await import('../engine/choice.js');
  const { defaultOutput, locateSource } = await import('../distill/source.js');
  const engineRequest = await toEngineRequest(options);
  const output = options.output ?? defaultOutput(model);
  const request = {
    ...options,
    onSkipped: warnSkipped,
    modelFolder: await withProgress(locateSource(model, output, downloadProgress)),
    output,
  };
  const folder = pathIdentity(join(request.output, WORKSPACE_PATHS.checkpoint_dir));
  const selection = await selectCampaignEngine(engineRequest, folder, options);
  const observer = {
    onSetup(setup: DistillSetup) {
      announce(selection);
      describe(setup);
    },
    onCached: windowProgress('teacher cache'),
  };
  const config = await withEngine(selection, (engine) =>
    withProgress(setUpCampaign(engine, request, observer)),
  );
  const completed = await driveCampaign(config, options, selection);
  if (!completed) return;
  const outcome = readOutcome(completed.report);
  const { usageText } = await import('../distill/usage.js');
  const usage = await usageText(request.output, outcome.quantisation?.kind === 'blocks');
  printResult(
    options,
    { ...completed, config: resolve(config), ...outcome },
    () => `${outcomeText(outcome)}\n\n${usage}`,
  );
}

export const examples = [
  'distill HuggingFaceTB/SmolLM2-135M --text book.txt --output whale',
  'distill model/ --text corpus.jsonl --bits 3 --steps 500 --budget 2h',
];

export function define(command: Command): void {
  command
    .argument('<model>', 'a Hugging Face model folder, or a hub name as OWNER/NAME[@REVISION]')
    .requiredOption(
      '--text <path>',
      'what to train on: a text, JSONL, CSV or Parquet file, or a folder of those',
      oneCorpus,
    )
    .option('--text-field <name>', TEXT_FIELD)
    .option(
      '--output <dir>',
      'where the campaign goes; the artifact is DIR/model.gguf (default: NAME-ternary)',
    )
    .option(
      '--bits <n>',
      `maximum bits a weight, scales included (default: ${DEFAULTS.bits})`,
      positiveNumber,
    )
    .option('--steps <n>', `training steps (default: ${DEFAULTS.steps})`, wholeNumberIn(1))
    .option(
      '--seq-len <n>',
      `tokens in a window (default: ${DEFAULTS.seqLen}, or what fits)`,
      wholeNumberIn(2),
    )
    .option('--windows-per-step <n>', 'windows in a step (default: 1)', wholeNumberIn(1))
    .option('--lr <rate>', `AdamW's peak learning rate (default: ${DEFAULTS.lr})`, positiveNumber)
    .addOption(
      new Option(
        '--teacher <kind>',
        `a sparse or dense cache of its logits, or the live model (default: ${DEFAULTS.teacher})`,
      ).choices(TEACHERS),
    )
    .option('--seed <n>', 'the seed for choosing, ordering and sampling windows (default: 0)', seed)
    .addOption(
      new Option(
        '--quantiser <kind>',
        'the method (default: ladder); absmean has defaults of its own',
      ).choices(['ladder', 'absmean']),
    )
    .option('--planes <n>', 'use absmean, with 1 to 3 ternary planes for each matrix', planes)
    .option('--held-out <path>', 'the text to score on (default: the end of --text)', oneCorpus)
    .option(
      '--held-out-tokens <n>',
      `how much of it to score (default: ${DEFAULTS.heldOutTokens})`,
      wholeNumberIn(1),
    )
    .option(
      '--checkpoint-every <n>',
      'steps between checkpoints (default: a quarter, at most 100)',
      wholeNumberIn(1),
    )
    .option('--budget <duration>', 'a limit on the running time of all attempts together, such as 2h');
  withRunFlags(withEngineFlags(command)).action(distill);
}
