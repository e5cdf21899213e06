/** From a model and a text to a campaign that is ready to run. Repeating it changes nothing. */
import { existsSync, statSync } from 'node:fs';
import { join, relative } from 'node:path';
import { TritiumError } from '../../events/errors.js';
import { cacheBytes } from '../../formats/teacher-cache.js';
import { contains, entryExists, pathIdentity } from '../../platform/paths.js';
import { artifactNeed, checkDisk, checkpointNeed, fittingSettings } from '../capacity.js';
import { parseCampaignConfig } from '../config.js';
import type { Engine } from '../engine/engine.js';
import { tokenizeFile } from '../model/tokenizer.js';
import { SIDECAR_FILE } from '../run-folder.js';
import { readSource } from '../source.js';
import { cacheHeaderFor, writeTeacherCache, type OnProgress } from '../teacher-cache.js';
import { windowsFor } from '../windows.js';
import { splitText, tokensWanted, type Split } from './split.js';
import { CONFIG_FILE, refuseOtherWork, WORKSPACE_PATHS, writeMissingFiles } from './workspace.js';

const CHECKPOINTS_IN_A_SHORT_RUN = 4;
const MOST_STEPS_BETWEEN_CHECKPOINTS = 100;

export interface DistillRequest {
  readonly modelFolder: string;
  readonly output: string;
  readonly text: string;
  readonly heldOut?: string;
  readonly heldOutTokens: number;
  readonly steps: number;
  readonly seqLen: number;
  readonly planes: number;
  readonly lr?: number;
  readonly checkpointEvery?: number;
  readonly budget?: string;
}

function configTextFor(request: DistillRequest, folder: string): string {
  const model = pathIdentity(request.modelFolder);
  const usualCadence = Math.min(
    MOST_STEPS_BETWEEN_CHECKPOINTS,
    Math.ceil(request.steps / CHECKPOINTS_IN_A_SHORT_RUN),
  );
  const config = {
    model_dir: contains(folder, model) ? relative(folder, model) : model,
    ...WORKSPACE_PATHS,
    seq_len: request.seqLen,
    steps: request.steps,
    salt_planes: request.planes,
    checkpoint_every: request.checkpointEvery ?? usualCadence,
    adam: request.lr === undefined ? undefined : { lr: request.lr },
    budget: request.budget,
  };
  return `${JSON.stringify(config, null, 2)}\n`;
}

function outputFolder({ output, modelFolder }: DistillRequest): string {
  const folder = pathIdentity(output);
  if (entryExists(folder) && !statSync(folder).isDirectory()) {
    throw new TritiumError('input', `--output ${output} is a file; name a folder`);
  }
  if (contains(pathIdentity(modelFolder), folder)) {
    throw new TritiumError(
      'input',
      `--output ${output} lies inside the model's folder; choose one outside it`,
    );
  }
  return folder;
}

/** Returns the path of the campaign's config. Nothing is written until every check has passed. */
export async function setUpCampaign(
  engine: Engine,
  request: DistillRequest,
  observer: { onSplit(split: Split): void; readonly onCached: OnProgress },
): Promise<string> {
  const folder = outputFolder(request);
  const configText = configTextFor(request, folder);
  const config = parseCampaignConfig(configText, 'distill');
  const { model, growth, student } = readSource({ model_dir: request.modelFolder, growth: null });

  const windowsOf = async (file: string) =>
    windowsFor(
      model,
      await tokenizeFile(file, request.modelFolder, tokensWanted(request)),
      request.seqLen,
      file,
    );
  const text = await windowsOf(request.text);
  const separate = request.heldOut === undefined ? undefined : await windowsOf(request.heldOut);
  const split = splitText(text, { ...request, separate, file: request.text });
  const cache = cacheHeaderFor(model, split.training);
  const workspace = { folder, configText, config, split, cache };
  refuseOtherWork(workspace);

  const cachePath = join(folder, config.teacher_cache);
  const needs = existsSync(cachePath)
    ? []
    : [{ what: 'the teacher cache', path: folder, bytes: cacheBytes(cache) }];
  if (!existsSync(join(folder, config.checkpoint_dir, SIDECAR_FILE))) {
    await fittingSettings(engine, student, config);
    needs.push(checkpointNeed(model.dimensions, config, folder), artifactNeed(model, growth, config, folder));
  }
  checkDisk(needs, 'lower --steps');

  observer.onSplit(split);
  writeMissingFiles(workspace);
  if (!existsSync(cachePath)) {
    await writeTeacherCache(
      engine,
      { model, windows: split.training, header: cache, output: cachePath },
      observer.onCached,
    );
  }
  return join(request.output, CONFIG_FILE);
}
