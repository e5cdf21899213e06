/** Turns a campaign config into a frozen plan. No model or corpus is loaded. */
import { existsSync, statSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import {
  stageWithDefaults,
  type FrozenPlan,
  type FrozenStage,
  type Submission,
} from '../../../events/frozen-plan.js';
import { chosenExecutors, type ChosenExecutor } from '../../../executors/index.js';
import { frozenWeightFiles } from '../../../models/weight-files.js';
import { NO_BUDGET } from '../../../plan/budget-schema.js';
import { makeFolder } from '../../../platform/files/durable.js';
import { isLocked } from '../../../platform/files/locks.js';
import { entryExists } from '../../../platform/files/paths.js';
import { checkTextField, isTextCorpus } from '../data/corpus.js';
import { removeTemporaries } from '../formats/large-files.js';
import { MODEL_CONFIG_FILE } from '../model/config.js';
import { TOKENIZER_FILE, tokenizerFilesIn } from '../model/tokenizer-files.js';
import { hasStage, SCORES_FLAG, type StageName } from '../rules/facts.js';
import {
  MANIFEST_FILE,
  SIDECAR_FILE,
  START_FILES,
  TEXT_DRAFT_FILE,
  TEXT_FILE,
  WINDOW_DIGESTS_FILE,
} from '../rules/files.js';
import { campaignParams, withoutUndefined, type CampaignParams } from '../rules/params.js';
import type { TorchChoice } from '../rules/ranks.js';
import {
  checkPaths,
  CORPUS_KEYS,
  entriesAt,
  FOLDER_LOCK,
  INPUT_KEYS,
  inputPath,
  lockBeside,
  lockPaths,
  OUTPUT_KEYS,
  pathFrom,
  pathFromConfig,
  type CampaignFile,
  type CampaignPaths,
} from './paths.js';
import { stageResources } from './placement.js';
import { refuseForeignFolder } from './run-folder.js';

const CORPUS_REMEDY =
  'name a JSON file of token ids, a text, JSONL, CSV or Parquet file, or a folder of those';
const INPUT_REMEDIES: Readonly<Record<(typeof INPUT_KEYS)[number], string>> = {
  model_dir: 'name a folder with config.json and safetensors weights',
  corpus: CORPUS_REMEDY,
  evaluation_corpus: CORPUS_REMEDY,
  validation_corpus: CORPUS_REMEDY,
  teacher_cache: 'make it with `tritium campaign teacher-cache`',
};

function needsTokenizer(
  paths: CampaignPaths,
  settings: Pick<CampaignParams, 'generated' | 'quantiser' | 'text_field'>,
): boolean {
  if (settings.generated || settings.quantiser?.kind === 'blocks') return true;
  return entriesAt(paths, CORPUS_KEYS).some(([, { path }]) => isTextCorpus(path, settings.text_field));
}

function checkInputsExist({ paths, config, configPath }: CampaignFile): void {
  function requireFile(key: (typeof INPUT_KEYS)[number], file: string, remedy = INPUT_REMEDIES[key]): void {
    const mayBeFolder = key.endsWith('corpus');
    if (existsSync(file) && (mayBeFolder || statSync(file).isFile())) return;
    const setting = `${key} ${JSON.stringify(paths[key]?.written)}`;
    throw new TritiumError('input', `${configPath}: ${setting}: there is no file ${file}; ${remedy}`);
  }
  for (const [key, { path }] of entriesAt(paths, INPUT_KEYS))
    requireFile(key, key === 'model_dir' ? join(path, MODEL_CONFIG_FILE) : path);
  const corpora = entriesAt(paths, CORPUS_KEYS).map(([, { path }]) => path);
  checkTextField(`${configPath}: text_field`, config.text_field, corpora);
  if (!needsTokenizer(paths, config)) return;
  const tokenizer = join(paths.model_dir.path, TOKENIZER_FILE);
  const otherwise = config.generated ? ', or remove "generated"' : ', or give token ids';
  const rest = config.quantiser?.kind === 'blocks' ? ', which llama.cpp needs' : otherwise;
  requireFile('model_dir', tokenizer, `add the model's tokenizer${rest}`);
}

/**
 * Lists the files to freeze. Other programs may add to a model's folder, so its files are listed one by one, and
 * weights and tokenizer files that appeared after the run was `frozen` are left out.
 */
function listInputs(params: CampaignParams, paths: CampaignPaths, frozen: readonly string[] = []): string[] {
  const folder = paths.model_dir.identity;
  const inputOf = (name: string) => inputPath(params, 'model_dir', name);
  const isFrozen = (name: string) => frozen.includes(inputOf(name));
  const tokenizerFiles = tokenizerFilesIn(folder).filter(
    (name) => isFrozen(name) || !isFrozen(TOKENIZER_FILE),
  );
  // A ladder's artifact carries the tokenizer, if the model has one.
  const readsTokenizer =
    needsTokenizer(paths, params) || (params.quantiser && existsSync(join(folder, TOKENIZER_FILE)));
  const modelFiles = new Set([
    MODEL_CONFIG_FILE,
    ...(existsSync(folder) ? frozenWeightFiles(folder, isFrozen) : []),
    ...(readsTokenizer ? [TOKENIZER_FILE, ...tokenizerFiles] : []),
  ]);
  return [
    ...[...modelFiles].map(inputOf),
    ...entriesAt(params, [...CORPUS_KEYS, 'teacher_cache']).map(([, path]) => path),
  ];
}

/** Returns the config's settings as the frozen plan holds them, with paths that start from the run's folder. */
function buildParams({ config, paths }: CampaignFile, engine: TorchChoice | undefined): CampaignParams {
  const settings = Object.entries(config).filter(([key]) => key in campaignParams.shape);
  const files = entriesAt(paths, [...INPUT_KEYS, ...OUTPUT_KEYS]);
  return withoutUndefined({
    ...Object.fromEntries(settings),
    ...Object.fromEntries(files.map(([key, file]) => [key, pathFrom(paths.checkpoint_dir.identity, file)])),
    version: 1,
    from_config: withoutUndefined({
      evaluation_corpus: paths.evaluation_corpus && pathFromConfig(paths, paths.evaluation_corpus),
      artifact: pathFromConfig(paths, paths.artifact),
    }),
    validate_every: paths.validation_corpus && (config.validate_every ?? config.checkpoint_every),
    engine,
  }) as CampaignParams;
}

type Shape = Pick<CampaignParams, 'quantiser' | 'generated' | 'growth' | 'engine'>;

/** Lists a campaign's stages. A `frozen` run keeps its own, or its unchanged config would count as an amendment. */
export function stageNames(
  { quantiser, generated, growth, engine }: Shape,
  frozen?: FrozenPlan,
): StageName[] {
  const had = (name: StageName) => frozen && hasStage(frozen, name);
  // Starting the torch engine takes longer than scoring on it, so `compare` makes those scores.
  const scoresApart = !quantiser || !engine || had('score-source');
  const isPlanned: Record<StageName, unknown> = {
    prepare: true,
    'generate-text': generated,
    'score-source': scoresApart,
    'score-grown': scoresApart && growth,
    'score-naive': !quantiser || (quantiser.kind === 'ladder' && had('score-naive')),
    calibrate: quantiser,
    'score-calibrated': scoresApart && quantiser,
    train: true,
    export: true,
    'score-artifact': true,
    compare: had('compare') ?? true,
  };
  return (Object.keys(isPlanned) as StageName[]).filter((name) => isPlanned[name]);
}

function buildStages(
  params: CampaignParams,
  inputs: string[],
  executor: ChosenExecutor | undefined,
  frozen: FrozenPlan | undefined,
): FrozenStage[] {
  const names = stageNames(params, frozen);
  const prepared = [SIDECAR_FILE, ...(params.teacher_cache === undefined ? [] : [WINDOW_DIGESTS_FILE])];
  const started = params.quantiser ? [START_FILES[params.quantiser.kind]] : [];
  const outputs = (paths: string[]) => paths.map((path) => ({ path, atomic: false }));
  const commandOf = (name: StageName) => ['{{tritium}}', 'campaign', 'stage', name];
  const compared = ['prepare', 'export', 'score-artifact'];
  const particulars: Partial<Record<StageName, Partial<FrozenStage>>> = {
    prepare: { outputs: outputs(prepared) },
    'generate-text': { outputs: outputs([TEXT_FILE]), keep: [TEXT_DRAFT_FILE] },
    calibrate: { outputs: outputs(started) },
    train: { keep: [MANIFEST_FILE], keep_checkpoints: params.keep_checkpoints },
    export: { outputs: [{ path: params.artifact, atomic: true }] },
    compare: names.includes('score-source')
      ? { needs: compared }
      : { needs: [...compared, 'calibrate'], run: [...commandOf('compare'), SCORES_FLAG] },
  };
  return names.map((name, index) => {
    const previous = names[index - 1];
    const start = params.quantiser && ['train', 'export'].includes(name) ? ['calibrate'] : [];
    const text = params.generated && ['calibrate', 'train'].includes(name) ? ['generate-text'] : [];
    const needs = previous === undefined ? [] : [...new Set(['prepare', ...text, ...start, previous])];
    const resources = stageResources(name, params.engine, executor);
    return stageWithDefaults({
      name,
      run: commandOf(name),
      needs,
      inputs,
      ...resources,
      ...particulars[name],
    });
  });
}

interface SubmissionOptions {
  readonly fresh?: boolean;
  /** The result of `selectCampaignEngine`. */
  readonly engine?: TorchChoice;
  /** The plan of the run that is being resumed. */
  readonly frozen?: FrozenPlan;
}

export function campaignSubmission(
  campaign: CampaignFile,
  { fresh = false, engine, frozen }: SubmissionOptions = {},
): Submission {
  const { configPath, config, paths } = campaign;
  const folder = paths.checkpoint_dir.identity;
  const hasStarted = entryExists(join(folder, SIDECAR_FILE));
  // A kill while the artifact is published can leave it hard-linked to its temporary file.
  if (hasStarted && !isLocked(join(folder, FOLDER_LOCK))) removeTemporaries(paths.artifact.path);
  checkPaths(paths, configPath);
  refuseForeignFolder(folder, configPath);
  // In the other cases the daemon gives the better error: that an input was altered, or that a lock is held.
  if ((fresh || !hasStarted) && !lockPaths(paths).some(isLocked)) checkInputsExist(campaign);

  const params = buildParams(campaign, engine);
  const inputs = listInputs(params, paths, frozen?.inputs);
  makeFolder(folder);
  makeFolder(dirname(paths.report.identity));
  return {
    folder,
    key: 'campaign',
    source: pathFrom(folder, { ...paths.config, written: basename(configPath) }),
    source_text: campaign.text,
    plan: {
      version: 1,
      name: basename(dirname(paths.config.path)) || 'campaign',
      recipe: 'campaign',
      params,
      budget: config.budget ?? NO_BUDGET,
      amendable: true,
      parallel: 1,
      inputs,
      ignore: [],
      claims: [params.report],
      locks: [FOLDER_LOCK, lockBeside(params.report), lockBeside(params.artifact)],
      isolation: 'auto',
      services: [],
      stages: buildStages(params, inputs, chosenExecutors(config)[0], frozen),
    },
  };
}
