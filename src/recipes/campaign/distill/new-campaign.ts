/** Works out the config and corpora of a campaign whose folder has none yet. It writes nothing. */
import { relative } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { contains, pathIdentity } from '../../../platform/files/paths.js';
import { parseCampaignConfig } from '../config/schema.js';
import { stageNames } from '../config/submission.js';
import { wholeGeneralWindows } from '../data/general-text.js';
import { checkStudentFits } from '../engine/capacity.js';
import { readTokenizer } from '../model/tokenizer.js';
import { prettyJson } from '../rules/report/json-text.js';
import { quantiserKind } from '../rules/params.js';
import { stepsWithin } from './budget.js';
import { CALIBRATED_DEFAULTS, WORKSPACE_PATHS } from './defaults.js';
import { chooseMethod, defaultSchedule, type Circumstances, type Method } from './methods.js';
import { impliedShare, namedQuantiser } from './request.js';
import { timeCampaign } from './timing.js';
import { cacheHeader, checkNoConflict, checkNoResults, type Job, type Workspace } from './workspace.js';

function buildConfigText({ request, folder }: Job, { texts, teacher, settings }: Method): string {
  const model = pathIdentity(request.modelFolder);
  const config = {
    model_dir: contains(folder, model) ? relative(folder, model) : model,
    ...WORKSPACE_PATHS,
    ...(!texts.split.training && { corpus: undefined }),
    ...(!texts.split.heldOut && { evaluation_corpus: undefined }),
    ...(!texts.split.validation && { validation_corpus: undefined }),
    ...(teacher === 'live' && { teacher_cache: undefined, teacher }),
    seq_len: texts.seqLen,
    ...settings,
    engine: request.engine === 'auto' ? undefined : request.engine,
    cuda_device: request.cudaDevice,
    budget: request.budget,
  };
  return `${prettyJson(config)}\n`;
}

async function draftWorkspace(job: Job, circumstances: Circumstances): Promise<Workspace> {
  const { request, source, folder } = job;
  const method = await chooseMethod(request, source.model, circumstances);
  const { texts, teacher } = method;
  const configText = buildConfigText(job, method);
  const config = parseCampaignConfig(configText, 'distill');
  const cache = cacheHeader(source.model, texts.split.training, teacher, request.seed);
  return { folder, configText, config, texts, cache };
}

export function checkFits({ engine, source }: Job, { config, cache }: Workspace): Promise<void> {
  return checkStudentFits(engine, source, { params: config, samples: cache?.samples });
}

/** Trained codes take 12 bytes a weight, so the defaults freeze them in a model for which that is too much. */
async function mustFreezeCodes(job: Job, draft: Workspace): Promise<boolean> {
  const { quantiser } = draft.config;
  if (quantiser?.kind !== 'blocks' || !quantiser.train_codes) return false;
  try {
    await checkFits(job, draft);
    return false;
  } catch (error) {
    if (!(error instanceof TritiumError)) throw error;
    return true;
  }
}

/**
 * Settles what depends on the machine, on a draft that has no text of the user's. How much of a text is read
 * depends on the steps, and a pipe can be read only once.
 */
async function suitMachine(
  job: Job,
  share: number,
): Promise<{ circumstances: Circumstances; steps?: number }> {
  const { engine, request, source } = job;
  const { ranks, startMs: engineStartMs = 0 } = await engine.identify();
  const isOnGpu = Boolean(ranks?.[0]?.gpu);
  const device = isOnGpu ? 'gpu' : 'cpu';
  const withoutText = {
    text: undefined,
    heldOut: undefined,
    generatedShare: undefined,
  };
  const bare = { ...job, request: { ...request, ...withoutText } };
  const freezesCodes = await mustFreezeCodes(job, await draftWorkspace(bare, { device }));
  const circumstances = { device, freezesCodes } as const;

  const draft = await draftWorkspace(bare, circumstances);
  const { config } = draft;
  const budgetMs = config.budget?.wall_ms;
  if (request.steps !== undefined || !budgetMs) return { circumstances };
  await checkFits(job, draft);
  job.observer.onMeasure();
  const costing = {
    timings: await timeCampaign({ engine, isOnGpu, source, config }),
    stages: stageNames({ ...config, engine: ranks && { name: 'torch', device: isOnGpu ? 'cuda' : 'cpu' } })
      .length,
    engineStartMs,
    model: source.dimensions,
    config,
    schedule: defaultSchedule(source.model, device, quantiserKind(config)),
    share,
    heldOutTokens: request.heldOutTokens ?? CALIBRATED_DEFAULTS.heldOutTokens,
    checkpointEvery: request.checkpointEvery,
  };
  return { circumstances, steps: stepsWithin(budgetMs, costing) };
}

export async function newWorkspace(job: Job): Promise<Workspace> {
  const { request } = job;
  checkNoResults(job.folder);
  // A short text leaves nearly all to the teacher, so that is what is timed.
  const share = impliedShare(request, namedQuantiser(request) ?? 'ladder') ?? 1;
  const { circumstances, steps = request.steps } =
    share === 0 ? { circumstances: { device: 'cpu' } as const } : await suitMachine(job, share);
  const workspace = await draftWorkspace({ ...job, request: { ...request, steps } }, circumstances);
  checkNoConflict(workspace);
  const { source } = job;
  if (!workspace.texts.split.heldOut)
    await wholeGeneralWindows(source.model, readTokenizer(source.folder), workspace.config.seq_len);
  return workspace;
}
