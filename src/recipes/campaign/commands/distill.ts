import { basename, join, resolve } from 'node:path';
import { printResult } from '../../../cli/shared/output.js';
import { shellPath } from '../../../formats/shell.js';
import { pathIdentity } from '../../../platform/files/paths.js';
import type { DistillRequest, Recipe } from '../distill/request.js';
import { setUpCampaign } from '../distill/set-up.js';
import { WORKSPACE_PATHS } from '../distill/workspace.js';
import { withEngine } from '../engine/choice.js';
import { locateModel } from '../model/hub.js';
import { readOutcome } from '../outcome.js';
import { placeCampaign } from '../placement.js';
import { announced, requestOf } from './engine-flags.js';
import { sayLeftOut } from './left-out.js';
import { outcomeText } from './print-report.js';
import { downloadProgress, windowProgress, withProgress } from './progress.js';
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

export async function distill(model: string, options: DistillOptions): Promise<void> {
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
