import { basename, join, resolve } from 'node:path';
import { Option, type Command } from 'commander';
import { positiveNumber, wholeNumberIn } from '../../../cli/shared/arguments.js';
import { printResult } from '../../../cli/shared/output.js';
import { shellPath } from '../../../formats/shell.js';
import { pathIdentity } from '../../../platform/files/paths.js';
import { placeCampaign } from '../config/placement.js';
import { LADDER_DEFAULTS as USUAL, TEACHERS } from '../distill/defaults.js';
import type { DistillRequest, Recipe } from '../distill/methods.js';
import { setUpCampaign } from '../distill/set-up.js';
import { WORKSPACE_PATHS } from '../distill/workspace.js';
import { withEngine } from '../engine/choice.js';
import { locateModel } from '../model/hub.js';
import { announced, planes, requestOf, seed, TEXT_FIELD, withEngineFlags, withRunFlags } from './flags.js';
import {
  downloadProgress,
  outcomeText,
  readOutcome,
  sayLeftOut,
  windowProgress,
  withProgress,
} from './output.js';
import { driveCampaign, type RunFlags } from './run.js';

interface DistillOptions extends RunFlags, Omit<DistillRequest, 'modelFolder' | 'output'> {
  readonly output?: string;
}

function describe({ split: { training, heldOut, validation, repeated }, cutAt }: Recipe): void {
  if (cutAt !== undefined) console.error(`the text is long, so only its first ${cutAt} tokens are drawn on`);
  const validated = validation ? `${validation.count} to validate on, ` : '';
  const leftOut = repeated > 0 ? ` (leaving out ${repeated} that training also has)` : '';
  console.error(
    `windows of ${training.seqLen} tokens: ${training.count} to train on, ${validated}${heldOut.count} held out${leftOut}`,
  );
}

function nextCommands(folder: string): string {
  const at = (name: string) => shellPath(join(folder, name));
  const artifact = at(WORKSPACE_PATHS.artifact);
  return [
    'to use it',
    `  tritium generate ${artifact} --prompt 'Once upon a time'`,
    `  tritium campaign export ${artifact} --format gguf --output ${at('llama-cpp.gguf')}`,
    `  tritium campaign export ${artifact} --format hf --output ${at('transformers')}`,
  ].join('\n');
}

async function distill(model: string, options: DistillOptions): Promise<void> {
  const engineRequest = requestOf(options);
  const request = {
    ...options,
    onLeftOut: sayLeftOut,
    modelFolder: await withProgress(locateModel(model, downloadProgress)),
    output: options.output ?? `${basename(resolve(model))}-ternary`,
  };
  const folder = pathIdentity(join(request.output, WORKSPACE_PATHS.checkpoint_dir));
  const placement = await placeCampaign(engineRequest, folder, options);
  const observer = {
    onRecipe(recipe: Recipe) {
      announced(placement);
      describe(recipe);
    },
    onCached: windowProgress('teacher cache'),
  };
  const config = await withEngine(placement, (engine) =>
    withProgress(setUpCampaign(engine, request, observer)),
  );
  const completed = await driveCampaign(config, options, placement);
  if (!completed) return;
  const outcome = readOutcome(completed.report);
  printResult(
    options,
    { ...completed, config: resolve(config), ...outcome },
    () => `${outcomeText(outcome)}\n\n${nextCommands(request.output)}`,
  );
}

export const examples = [
  'distill HuggingFaceTB/SmolLM2-135M --text book.txt --output whale',
  'distill model/ --text corpus.jsonl --bits 3 --steps 500 --budget 2h',
];

export function define(command: Command): void {
  command

    .argument('<model>', 'a Hugging Face model folder or hub name')
    .requiredOption('--text <path>', 'what to train on: a text, a JSONL file or a folder of those')
    .option('--text-field <name>', TEXT_FIELD)
    .option(
      '--output <dir>',
      'where the campaign goes; the artifact is DIR/model.gguf (default: NAME-ternary)',
    )
    .option('--bits <n>', `the most bits a weight, scales included (default: ${USUAL.bits})`, positiveNumber)
    .option('--steps <n>', `training steps (default: ${USUAL.steps})`, wholeNumberIn(1))
    .option('--seq-len <n>', `tokens in a window (default: ${USUAL.seqLen}, or what fits)`, wholeNumberIn(2))
    .option('--windows-per-step <n>', 'windows in a step (default: 1)', wholeNumberIn(1))
    .option('--lr <rate>', `AdamW's peak learning rate (default: ${USUAL.lr})`, positiveNumber)
    .addOption(
      new Option(
        '--teacher <kind>',
        `a sparse or dense cache of its logits, or the live model (default: ${USUAL.teacher})`,
      ).choices(TEACHERS),
    )
    .option('--seed <n>', 'what chooses, orders and samples the windows (default: 0)', seed)
    .addOption(
      new Option(
        '--quantiser <kind>',
        'the method (default: ladder); absmean has defaults of its own',
      ).choices(['ladder', 'absmean']),
    )
    .option('--planes <n>', 'use absmean, with 1 to 3 ternary planes for each matrix', planes)
    .option('--held-out <path>', 'the text to score on (default: the end of --text)')
    .option(
      '--held-out-tokens <n>',
      `how much of it to score (default: ${USUAL.heldOutTokens})`,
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
