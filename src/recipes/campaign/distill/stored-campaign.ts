/** A repeated `distill` keeps the settings of its folder's config, and those that it names must agree with them. */
import { existsSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { TritiumError } from '../../../errors.js';
import { chosenExecutors } from '../../../executors/index.js';
import { conform } from '../../../formats/schema.js';
import { shellPath } from '../../../formats/shell.js';
import { budgetSchema } from '../../../plan/budget-schema.js';
import { entryExists, pathIdentity } from '../../../platform/files/paths.js';
import type { EngineRequest } from '../config/engine-keys.js';
import { entriesAt, readCampaign, type CampaignFile } from '../config/paths.js';
import { frozenPlan } from '../config/placement.js';
import type { CampaignConfig } from '../config/schema.js';
import { readCorpus } from '../data/corpus.js';
import { partialPath } from '../formats/large-files.js';
import { readSampleSettings } from '../formats/teacher-cache.js';
import type { FloatModel } from '../model/folder.js';
import { defaultBlockBits } from '../rules/blocks/sizes.js';
import { quantiserKind } from '../rules/params.js';
import type { Dimensions } from '../rules/records.js';
import { CONFIG_FILE, WORKSPACE_PATHS, type TeacherKind } from './defaults.js';
import { namedQuantiser, type DistillRequest } from './request.js';
import { absmeanTexts, sampledTexts, type Texts } from './texts.js';
import { cacheHeader, checkNoConflict, conflict, type Job, type Workspace } from './workspace.js';

const f32 = (value: number | undefined) => (value === undefined ? undefined : Math.fround(value));
const isSet = (flag: unknown) => (flag === undefined ? undefined : true);

/** Returns the engine to ask for: that of the flags, else that of a run that has started, else that of the config. */
export async function engineRequestFor(
  { output, fresh }: Pick<DistillRequest, 'output' | 'fresh'>,
  named: EngineRequest,
): Promise<EngineRequest> {
  if (!entryExists(join(output, CONFIG_FILE))) return named;
  const { config, configPath, paths } = readCampaign(join(output, CONFIG_FILE));
  const key = config.distributed ? 'distributed' : chosenExecutors(config)[0]?.key;
  if (key !== undefined) {
    const remedy = `run it with \`tritium campaign run --config ${shellPath(configPath)}\``;
    throw conflict(configPath, `has ${key}, which distill does not take`, remedy);
  }
  const isNamed = named.engine !== undefined || named.cuda_device !== undefined;
  if (isNamed || (!fresh && (await frozenPlan(paths.checkpoint_dir.identity)))) return named;
  return { engine: config.engine, cuda_device: config.cuda_device };
}

/** Lists the config's keys, each with its value and what the command asks for. The first to differ is reported. */
function comparisons(request: DistillRequest, { config, paths }: CampaignFile, model: Dimensions) {
  const { quantiser, generated } = config;
  const size = quantiser?.kind === 'blocks' ? quantiser.size : undefined;
  const bits = quantiser && size === undefined ? (quantiser.bits ?? defaultBlockBits(model)) : undefined;
  const ownPaths = entriesAt(config, Object.keys(WORKSPACE_PATHS) as (keyof typeof WORKSPACE_PATHS)[]);
  const rows: [key: keyof CampaignConfig, found: unknown, wanted: unknown][] = [
    ['quantiser', quantiserKind(config), namedQuantiser(request)],
    ['quantiser', f32(bits), f32(request.bits)],
    ['quantiser', size, request.size],
    ['model_dir', paths.model_dir.identity, pathIdentity(request.modelFolder)],
    ...ownPaths.map(([key, path]): (typeof rows)[number] => [key, path, WORKSPACE_PATHS[key]]),
    ['generated', generated?.share ?? 0, request.generatedShare],
    ['teacher', config.teacher === 'live', request.teacher && request.teacher === 'live'],
    ['evaluation_corpus', isSet(config.evaluation_corpus), isSet(request.text ?? request.heldOut)],
    // With a share of 1, a text is only validated and scored on.
    [
      'corpus',
      isSet(config.corpus ?? config.validation_corpus),
      request.generatedShare === 1 ? undefined : isSet(request.text),
    ],
    ['seq_len', config.seq_len, request.seqLen],
    ['steps', config.steps, request.steps],
    ['windows_per_step', config.windows_per_step ?? 1, request.windowsPerStep],
    ['checkpoint_every', config.checkpoint_every, request.checkpointEvery],
    ['salt_planes', config.salt_planes, request.planes],
    ['adam', f32(config.adam.lr), f32(request.lr)],
    ['shuffle_seed', config.shuffle_seed, request.seed],
  ];
  return rows;
}

/** Throws if the command names a setting that the config has otherwise. The engine is the run's to check. */
function checkAgainstStored(request: DistillRequest, stored: CampaignFile, model: Dimensions): void {
  const { config, configPath } = stored;
  for (const [key, found, wanted] of comparisons(request, stored, model)) {
    if (wanted === undefined || found === wanted) continue;
    const has = config[key] === undefined ? `no ${key}` : `${key} ${JSON.stringify(config[key])}`;
    throw conflict(configPath, `has ${has}, which is not what this command asks for`);
  }
  // Without --budget the campaign keeps its own, which may have been amended since.
  if (request.budget === undefined) return;
  const { budget } = conform(z.object({ budget: budgetSchema }), { budget: request.budget }, 'distill');
  if (isDeepStrictEqual(config.budget, budget)) return;
  throw new TritiumError(
    'input',
    `${configPath} has another budget; leave out --budget, or edit that file and run \`tritium amend\``,
  );
}

/** Returns the windows that the command's texts give under the stored settings, to compare with the folder's. */
function textsAsStored(request: DistillRequest, model: FloatModel, { config }: CampaignFile): Promise<Texts> {
  const { seq_len: seqLen, steps, windows_per_step: perStep = 1, generated, shuffle_seed: seed } = config;
  const turns = steps * perStep;
  if (!config.quantiser && request.text !== undefined)
    return absmeanTexts({ ...request, seqLen }, model, turns);
  return sampledTexts({ ...request, seed }, model, {
    turns,
    share: generated?.share ?? 0,
    storedSeqLen: seqLen,
  });
}

/** A config does not say which kind its cache is, so without the cache, or a start of it, the default applies. */
function storedTeacher({ config, paths }: CampaignFile): TeacherKind {
  if (!paths.teacher_cache) return 'live';
  const cache = [paths.teacher_cache.path, partialPath(paths.teacher_cache.path)].find(
    (path) => statSync(path, { throwIfNoEntry: false })?.size,
  );
  return (cache === undefined ? config.quantiser : readSampleSettings(cache)) ? 'sparse' : 'dense';
}

async function storedWorkspace(
  { request, source: { model }, folder }: Job,
  stored: CampaignFile,
): Promise<Workspace> {
  const { config, paths } = stored;
  let texts = await textsAsStored(request, model, stored);
  const teacher = request.teacher ?? storedTeacher(stored);
  if (teacher !== 'live' && paths.corpus && !texts.split.training) {
    const corpus = { path: paths.corpus.path, seqLen: config.seq_len, key: 'corpus' };
    const training = await readCorpus(model, { ...corpus, modelFolder: request.modelFolder });
    texts = { ...texts, split: { ...texts.split, training } };
  }
  const cache = cacheHeader(model, texts.split.training, teacher, config.shuffle_seed);
  const workspace = { folder, config, texts, cache };
  checkNoConflict(workspace);
  return workspace;
}

/** A folder whose corpus was tokenised by version 1 keeps those ids, so that its campaign resumes. */
export async function resumedWorkspace(job: Job): Promise<Workspace> {
  const { request, source, folder } = job;
  const stored = readCampaign(join(folder, CONFIG_FILE));
  checkAgainstStored(request, stored, source.model.dimensions);
  try {
    return await storedWorkspace(job, stored);
  } catch (error) {
    if (!(error instanceof TritiumError && existsSync(join(folder, WORKSPACE_PATHS.corpus)))) throw error;
    return storedWorkspace({ ...job, request: { ...request, tokenizerVersion: 1 } }, stored).catch(() => {
      throw error;
    });
  }
}
