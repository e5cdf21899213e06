/** From a model and a text to a campaign that is ready to run. Repeating it changes nothing. */
import { existsSync, statSync } from 'node:fs';
import { join, relative } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { contains, entryExists, pathIdentity } from '../../../platform/files/paths.js';
import { parseCampaignConfig } from '../config.js';
import { hasPrunedCache } from '../config/placement.js';
import { SIDECAR_FILE } from '../config/run-folder.js';
import { cacheHeaderFor, cacheNeed, writeTeacherCache, type OnProgress } from '../data/teacher-cache.js';
import { checkDisk, checkStudentFits, diskNeeds } from '../engine/capacity.js';
import type { Engine } from '../engine/engine.js';
import { SPARSE_ENTRIES } from '../formats/teacher-cache.js';
import { readSource } from '../model/folder.js';
import { prettyJson } from '../rules/report/json-text.js';
import { LADDER_DEFAULTS } from './defaults.js';
import { absmeanRecipe, ladderRecipe, quantiserOf, type DistillRequest, type Recipe } from './methods.js';
import { CONFIG_FILE, refuseOtherWork, WORKSPACE_PATHS, writeMissingFiles } from './workspace.js';

const CHECKPOINTS_IN_A_SHORT_RUN = 4;
const MOST_STEPS_BETWEEN_CHECKPOINTS = 100;

function configTextFor(request: DistillRequest, recipe: Recipe, folder: string): string {
  const { split, steps } = recipe;
  const model = pathIdentity(request.modelFolder);
  const usualCadence = Math.min(
    MOST_STEPS_BETWEEN_CHECKPOINTS,
    Math.ceil(steps / CHECKPOINTS_IN_A_SHORT_RUN),
  );
  const config = {
    model_dir: contains(folder, model) ? relative(folder, model) : model,
    ...WORKSPACE_PATHS,
    ...(!split.validation && { validation_corpus: undefined }),
    ...(recipe.teacher === 'live' && { teacher_cache: undefined, teacher: 'live' }),
    seq_len: split.training.seqLen,
    steps,
    windows_per_step: request.windowsPerStep === 1 ? undefined : request.windowsPerStep,
    checkpoint_every: request.checkpointEvery ?? usualCadence,
    ...recipe.settings,
    engine: request.engine === 'auto' ? undefined : request.engine,
    cuda_device: request.cudaDevice,
    budget: request.budget,
  };
  return `${prettyJson(config)}\n`;
}

function outputFolder({ output, modelFolder, text, heldOut }: DistillRequest): string {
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
  // The campaign's own files would be read as text when the command is repeated.
  const around = [text, heldOut].find((path) => path !== undefined && contains(pathIdentity(path), folder));
  if (around !== undefined) {
    throw new TritiumError(
      'input',
      `--output ${output} lies inside the text ${around}; choose one outside it`,
    );
  }
  return folder;
}

/** Returns the path of the campaign's config. Nothing is written until every check has passed. */
export async function setUpCampaign(
  engine: Engine,
  request: DistillRequest,
  observer: { onRecipe(recipe: Recipe): void; readonly onCached: OnProgress },
): Promise<string> {
  const folder = outputFolder(request);
  const source = readSource({ model_dir: request.modelFolder, growth: null });
  const { model } = source;
  const recipe = await (quantiserOf(request) === 'absmean' ? absmeanRecipe : ladderRecipe)(request, model);
  const configText = configTextFor(request, recipe, folder);
  const config = parseCampaignConfig(configText, 'distill');

  const { split, teacher } = recipe;
  const seed = request.seed ?? LADDER_DEFAULTS.seed;
  const samples = teacher === 'sparse' ? { entries: SPARSE_ENTRIES, seed } : undefined;
  const cache = teacher === 'live' ? undefined : cacheHeaderFor(model, split.training, samples);
  const workspace = { folder, configText, config, split, cache };
  refuseOtherWork(workspace);

  const output = join(folder, WORKSPACE_PATHS.teacher_cache);
  const isNeeded = async (): Promise<boolean> =>
    request.fresh === true || !(await hasPrunedCache(join(folder, config.checkpoint_dir)));
  const missing = !existsSync(output) && (await isNeeded()) ? cache : undefined;
  const needs = missing ? [cacheNeed(missing, output)] : [];
  if (!existsSync(join(folder, config.checkpoint_dir, SIDECAR_FILE))) {
    await checkStudentFits(engine, source, { params: config, samples });
    needs.push(...diskNeeds(source, config, { run: folder, artifact: folder }));
  }
  checkDisk(
    needs,
    teacher === 'dense' ? 'lower --steps, or use --teacher sparse' : 'choose another --output',
  );

  observer.onRecipe(recipe);
  writeMissingFiles(workspace);
  if (missing) {
    const job = { model, windows: split.training, header: missing, output };
    await writeTeacherCache(engine, job, observer.onCached);
  }
  return join(request.output, CONFIG_FILE);
}
