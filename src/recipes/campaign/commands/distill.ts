import { join, resolve } from 'node:path';
import { InvalidArgumentError, Option, type Command } from 'commander';
import { positiveNumber, printResult, wholeNumberIn } from '../../../cli/shared/io.js';
import { pathIdentity } from '../../../platform/files/paths.js';
import { counted } from '../../../views/format.js';
import { parseSize, SIZE_EXAMPLES } from '../config/sizes.js';
import {
  CALIBRATED_DEFAULTS as DEFAULTS,
  DEFAULT_LADDER_BITS,
  TEACHERS,
  WORKSPACE_PATHS,
} from '../distill/defaults.js';
import type { DistillRequest } from '../distill/request.js';
import type { Workspace } from '../distill/workspace.js';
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

function describe({ config, texts: { split, truncatedAt } }: Workspace): void {
  if (truncatedAt !== undefined)
    console.error(`the text is long, so only its first ${truncatedAt} tokens are used`);
  const { training, heldOut, validation, repeated = 0 } = split;
  const { generated, seq_len: seqLen, steps, windows_per_step: perStep = 1 } = config;
  const leftOut = repeated > 0 ? ` (leaving out ${repeated} that training also has)` : '';
  const parts = [
    generated && `${generated.windows} for the teacher to write`,
    training && `${training.count} ${generated ? 'of the text ' : ''}to train on`,
    validation && `${validation.count} to validate on`,
    heldOut && `${heldOut.count} held out${leftOut}`,
  ].filter((part) => part !== undefined);
  if (parts.length > 0) console.error(`windows of ${seqLen} tokens: ${parts.join(', ')}`);
  if (!generated) return;
  const percent = Number((100 * generated.share).toPrecision(4));
  console.error(
    `${counted(steps, 'step')} of ${counted(perStep, 'window')}, ${percent}% of them the teacher's`,
  );
}

function share(written: string): number {
  if (/^(\d+\.?|\d*\.\d+)$/.test(written) && Number(written) <= 1) return Number(written);
  throw new InvalidArgumentError('Give a number from 0 to 1, such as 0.75.');
}

function size(written: string): number {
  const bytes = parseSize(written);
  if (bytes !== undefined) return bytes;
  throw new InvalidArgumentError(`Give a number of bytes, or ${SIZE_EXAMPLES}.`);
}

async function distill(model: string, options: DistillOptions): Promise<void> {
  const { selectCampaignEngine } = await import('../config/placement.js');
  const { setUpCampaign } = await import('../distill/set-up.js');
  const { withEngine } = await import('../engine/choice.js');
  const { defaultOutput, locateSource } = await import('../distill/source.js');
  const { namedQuantiser } = await import('../distill/request.js');
  const { engineRequestFor } = await import('../distill/stored-campaign.js');
  const namedEngine = await toEngineRequest(options);
  const output = options.output ?? defaultOutput(model, namedQuantiser(options) === 'blocks');
  const request = {
    ...options,
    onSkipped: warnSkipped,
    modelFolder: await withProgress(locateSource(model, output, downloadProgress)),
    output,
  };
  const folder = pathIdentity(join(request.output, WORKSPACE_PATHS.checkpoint_dir));
  const selection = await selectCampaignEngine(await engineRequestFor(request, namedEngine), folder, {
    fresh: options.fresh,
    keepsRunning: true,
  });
  const observer = {
    onMeasure: () => console.error('timing this machine, to fit the steps to --budget'),
    onSetup(workspace: Workspace) {
      announce(selection);
      describe(workspace);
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
  'distill HuggingFaceTB/SmolLM2-135M-Instruct --for llama.cpp',
  'distill HuggingFaceTB/SmolLM2-135M --text book.txt --output whale',
  'distill model/ --text corpus.jsonl --bits 3 --budget 2h',
];

export function define(command: Command): void {
  command
    .argument('<model>', 'a Hugging Face model folder, or a hub name as OWNER/NAME[@REVISION]')
    .addOption(
      new Option(
        '--for <runtime>',
        'train on its block types, so that it runs DIR/model.gguf as it is',
      ).choices(['llama.cpp']),
    )
    .option(
      '--text <path>',
      'your text, to mix with what the teacher writes: a text, JSONL, CSV or Parquet file, or a folder of those',
      oneCorpus,
    )
    .option('--text-field <name>', TEXT_FIELD)
    .option(
      '--generated-share <share>',
      "the part of training that is on the teacher's own text, from 0 to 1 (default: 0.75, or more if --text is short)",
      share,
    )
    .option(
      '--output <dir>',
      'where the campaign goes; the artifact is DIR/model.gguf (default: NAME-ternary, or NAME-gguf with --for)',
    )
    .option(
      '--bits <n>',
      `maximum bits a weight, scales included (default: ${DEFAULT_LADDER_BITS}, or 4.5 with --for)`,
      positiveNumber,
    )
    .option('--size <bytes>', 'the maximum size of the file, such as 80MB; implies --for llama.cpp', size)
    .option(
      '--steps <n>',
      'training steps (default: what suits the hardware, or fills --budget)',
      wholeNumberIn(1),
    )
    .option(
      '--seq-len <n>',
      `tokens in a window (default: ${DEFAULTS.seqLen}, or what fits)`,
      wholeNumberIn(2),
    )
    .option('--windows-per-step <n>', 'windows in a step (default: 1, or 16 on a GPU)', wholeNumberIn(1))
    .option(
      '--lr <rate>',
      "AdamW's peak learning rate (default: by the bits and the hardware)",
      positiveNumber,
    )
    .addOption(
      new Option(
        '--teacher <kind>',
        'the live model, or a cache of its logits, which implies --generated-share 0 (default: live)',
      ).choices(TEACHERS),
    )
    .option('--seed <n>', 'the seed for choosing, ordering and sampling windows (default: 0)', seed)
    .addOption(
      new Option(
        '--quantiser <kind>',
        'the method (default: ladder); absmean has defaults of its own',
      ).choices(['ladder', 'blocks', 'absmean']),
    )
    .option('--planes <n>', 'use absmean, with 1 to 3 ternary planes for each matrix', planes)
    .option(
      '--held-out <path>',
      'the text to score on (default: the end of --text, or else a general text)',
      oneCorpus,
    )
    .option(
      '--held-out-tokens <n>',
      `how much of it to score (default: ${DEFAULTS.heldOutTokens})`,
      wholeNumberIn(1),
    )
    .option(
      '--checkpoint-every <n>',
      'steps between checkpoints (default: a quarter of them, or fewer in a long run)',
      wholeNumberIn(1),
    )
    .option(
      '--budget <duration>',
      'a limit on the running time of all attempts together, such as 2h; without --steps, training fills it',
    );
  withRunFlags(withEngineFlags(command)).action(distill);
}
