/** Prepares a campaign's folder from a model and a text. Repeating it changes nothing. */
import { existsSync, statSync } from 'node:fs';
import { basename, join, relative } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { contains, entryExists, pathIdentity } from '../../../platform/files/paths.js';
import { frozenPlan, hasPrunedCache } from '../config/placement.js';
import { parseCampaignConfig } from '../config/schema.js';
import { buildCacheHeader, cacheNeed, writeTeacherCache, type OnProgress } from '../data/teacher-cache.js';
import { checkStudentFits, diskNeeds } from '../engine/capacity.js';
import { checkDisk } from '../engine/disk.js';
import type { Engine } from '../engine/engine.js';
import { SPARSE_ENTRIES } from '../formats/teacher-cache.js';
import { readSource, type FloatModel } from '../model/folder.js';
import { SIDECAR_FILE } from '../rules/files.js';
import { prettyJson } from '../rules/report/json-text.js';
import { CONFIG_FILE, LADDER_DEFAULTS, WORKSPACE_PATHS } from './defaults.js';
import {
  chooseQuantiser,
  setUpAbsmean,
  setUpLadder,
  type DistillRequest,
  type DistillSetup,
} from './methods.js';
import { checkNoConflict, writeMissingFiles } from './workspace.js';

const CHECKPOINTS_IN_A_SHORT_RUN = 4;
const MAX_CHECKPOINT_INTERVAL = 100;

function buildConfigText(request: DistillRequest, setup: DistillSetup, folder: string): string {
  const { split, steps } = setup;
  const model = pathIdentity(request.modelFolder);
  const defaultInterval = Math.min(MAX_CHECKPOINT_INTERVAL, Math.ceil(steps / CHECKPOINTS_IN_A_SHORT_RUN));
  const config = {
    model_dir: contains(folder, model) ? relative(folder, model) : model,
    ...WORKSPACE_PATHS,
    ...(!split.validation && { validation_corpus: undefined }),
    ...(setup.teacher === 'live' && { teacher_cache: undefined, teacher: 'live' }),
    seq_len: split.training.seqLen,
    steps,
    windows_per_step: request.windowsPerStep === 1 ? undefined : request.windowsPerStep,
    checkpoint_every: request.checkpointEvery ?? defaultInterval,
    ...setup.settings,
    engine: request.engine === 'auto' ? undefined : request.engine,
    cuda_device: request.cudaDevice,
    budget: request.budget,
  };
  return `${prettyJson(config)}\n`;
}

function outputFolder({ output, modelFolder, text, heldOut }: DistillRequest): string {
  const folder = pathIdentity(output);
  const refusal = (problem: string) => new TritiumError('input', `--output ${output} ${problem}`);
  if (entryExists(folder) && !statSync(folder).isDirectory()) throw refusal('is a file; name a folder');
  if (contains(pathIdentity(modelFolder), folder))
    throw refusal("lies inside the model's folder; choose one outside it");
  // The campaign's own files would be read as text when the command is repeated.
  const around = [text, heldOut].find((path) => path !== undefined && contains(pathIdentity(path), folder));
  if (around !== undefined) throw refusal(`lies inside the text ${around}; choose one outside it`);
  return folder;
}

/** Works out the folder's files, and checks them against those that are there. */
async function planWorkspace(request: DistillRequest, model: FloatModel, folder: string) {
  const setup = await (chooseQuantiser(request) === 'absmean' ? setUpAbsmean : setUpLadder)(request, model);
  const configText = buildConfigText(request, setup, folder);
  const config = parseCampaignConfig(configText, 'distill');

  const { split, teacher } = setup;
  const seed = request.seed ?? LADDER_DEFAULTS.seed;
  const samples = teacher === 'sparse' ? { entries: SPARSE_ENTRIES, seed } : undefined;
  const cache = teacher === 'live' ? undefined : buildCacheHeader(model, split.training, samples);
  const workspace = { folder, configText, config, split, cache };
  checkNoConflict(workspace);
  return { setup, workspace };
}

/** A folder whose corpus was tokenised by version 1 keeps those ids, so that its campaign resumes. */
async function planOrResume(request: DistillRequest, model: FloatModel, folder: string) {
  try {
    return await planWorkspace(request, model, folder);
  } catch (error) {
    if (!(error instanceof TritiumError && existsSync(join(folder, WORKSPACE_PATHS.corpus)))) throw error;
    return planWorkspace({ ...request, tokenizerVersion: 1 }, model, folder).catch(() => {
      throw error;
    });
  }
}

/** Returns the path of the campaign's config. Nothing is written until every check has passed. */
export async function setUpCampaign(
  engine: Engine,
  request: DistillRequest,
  observer: { onSetup(setup: DistillSetup): void; readonly onCached: OnProgress },
): Promise<string> {
  const folder = outputFolder(request);
  const frozen = request.fresh ? undefined : await frozenPlan(join(folder, WORKSPACE_PATHS.checkpoint_dir));
  const isFrozen = frozen && ((name: string) => frozen.inputs.some((input) => basename(input) === name));
  const source = readSource({ model_dir: request.modelFolder, growth: null }, isFrozen);
  const { model } = source;
  const { setup, workspace } = await planOrResume(request, model, folder);
  const { config, cache, split } = workspace;

  const output = join(folder, WORKSPACE_PATHS.teacher_cache);
  const isNeeded =
    !existsSync(output) && (request.fresh || !(await hasPrunedCache(join(folder, config.checkpoint_dir))));
  const missing = isNeeded ? cache : undefined;
  const needs = missing ? [cacheNeed(missing, output)] : [];
  if (!existsSync(join(folder, config.checkpoint_dir, SIDECAR_FILE))) {
    await checkStudentFits(engine, source, { params: config, samples: cache?.samples });
    needs.push(...diskNeeds(source, config, { run: folder, artifact: folder }));
  }
  const remedy =
    setup.teacher === 'dense' ? 'lower --steps, or use --teacher sparse' : 'choose another --output';
  checkDisk(needs, remedy);

  observer.onSetup(setup);
  writeMissingFiles(workspace);
  if (missing) {
    const job = { model, windows: split.training, header: missing, output };
    await writeTeacherCache(engine, job, observer.onCached);
  }
  return join(request.output, CONFIG_FILE);
}
