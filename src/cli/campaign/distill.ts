import { basename, resolve } from 'node:path';
import { setUpCampaign, type DistillRequest } from '../../campaign/distill/set-up.js';
import type { Split } from '../../campaign/distill/split.js';
import { createNativeEngine } from '../../campaign/engine/native.js';
import { locateModel } from '../../campaign/model/hub.js';
import { readOutcome } from '../../campaign/outcome.js';
import { printResult } from '../output.js';
import { outcomeText } from './print-report.js';
import { downloadProgress, windowProgress, withProgress } from './progress.js';
import { driveCampaign, type RunFlags } from './run.js';

interface DistillOptions extends RunFlags, Omit<DistillRequest, 'modelFolder' | 'output'> {
  readonly output?: string;
}

function describeSplit({ training, heldOut, repeated }: Split): void {
  const leftOut = repeated > 0 ? ` (leaving out ${repeated} that training also has)` : '';
  console.error(
    `windows of ${training.seqLen} tokens: ${training.count} to train on, ${heldOut.count} held out${leftOut}`,
  );
}

export async function distill(model: string, options: DistillOptions): Promise<void> {
  const request = {
    ...options,
    modelFolder: await withProgress(locateModel(model, downloadProgress)),
    output: options.output ?? `${basename(resolve(model))}-ternary`,
  };
  const observer = { onSplit: describeSplit, onCached: windowProgress('teacher cache') };
  const config = await withProgress(setUpCampaign(createNativeEngine(), request, observer));
  const completed = await driveCampaign(config, options);
  if (!completed) return;
  const outcome = readOutcome(completed.report);
  printResult(options, { ...completed, config: resolve(config), ...outcome }, () => outcomeText(outcome));
}
