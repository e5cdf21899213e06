/** The files that a campaign reads, which the daemon freezes. */
import { existsSync, statSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { stageOf, type FrozenStage, type Submission } from '../../../events/frozen-plan.js';
import { chosenExecutors, type ChosenExecutor } from '../../../executors/index.js';
import { weightFiles } from '../../../formats/safetensors.js';
import { NO_BUDGET } from '../../../plan/budget-schema.js';
import { makeFolder } from '../../../platform/files/durable.js';
import { isLocked } from '../../../platform/files/locks.js';
import { entryExists } from '../../../platform/files/paths.js';
import { readSettings } from '../../../platform/files/text.js';
import { parseCampaignConfig, type CampaignConfig } from '../config.js';
import { isTextCorpus } from '../corpus.js';
import { MANIFEST_FILE } from '../formats/checkpoint.js';
import { removeTemporaries } from '../formats/large-files.js';
import { MODEL_CONFIG_FILE } from '../model/config.js';
import { TOKENIZER_FILE, tokenizerFilesIn } from '../model/tokenizer-files.js';
import {
  campaignPlaces,
  checkPlaces,
  CORPUS_KEYS,
  entriesAt,
  FOLDER_LOCK,
  INPUT_KEYS,
  inputPath,
  lockBeside,
  lockPaths,
  pathFrom,
  pathFromConfig,
  type Place,
  type Places,
} from '../paths.js';
import type { StageName } from '../rules/facts.js';
import { withoutUndefined, type CampaignParams } from '../rules/params.js';
import type { TorchChoice } from '../rules/ranks.js';
import { resourcesOf } from './placement.js';
import { refuseForeignFolder, SIDECAR_FILE, START_FILE, WINDOW_DIGESTS_FILE } from './run-folder.js';

const CORPUS_REMEDY = 'name a JSON file of token ids, a .txt, .md or .jsonl file, or a folder of those';
const INPUT_REMEDIES: Readonly<Record<(typeof INPUT_KEYS)[number], string>> = {
  model_dir: 'name a folder with config.json and safetensors weights',
  corpus: CORPUS_REMEDY,
  evaluation_corpus: CORPUS_REMEDY,
  validation_corpus: CORPUS_REMEDY,
  teacher_cache: 'make it with `tritium campaign teacher-cache`',
};

function needsTokenizer(places: Places): boolean {
  return entriesAt(places, CORPUS_KEYS).some(([, { path }]) => isTextCorpus(path));
}

export function checkInputsExist(places: Places, configPath: string): void {
  function demand(key: string, written: string, file: string, remedy: string, mayBeFolder = false): void {
    if (existsSync(file) && (mayBeFolder || statSync(file).isFile())) return;
    throw new TritiumError(
      'input',
      `${configPath}: ${key} ${JSON.stringify(written)}: there is no file ${file}; ${remedy}`,
    );
  }
  for (const [key, { path, written }] of entriesAt(places, INPUT_KEYS)) {
    const file = key === 'model_dir' ? join(path, MODEL_CONFIG_FILE) : path;
    demand(key, written, file, INPUT_REMEDIES[key], key.endsWith('corpus'));
  }
  if (!needsTokenizer(places)) return;
  const { path, written } = places.model_dir;
  demand('model_dir', written, join(path, TOKENIZER_FILE), "add the model's tokenizer, or give token ids");
}

/**
 * The inputs are the model's files and not its folder, which other programs may add to. For the same reason,
 * a run that has `frozen` this tokenizer goes on without those of its files that have appeared since.
 */
export function inputsOf(params: CampaignParams, places: Places, frozen: readonly string[] = []): string[] {
  const folder = places.model_dir.identity;
  const inputOf = (name: string) => inputPath(params, 'model_dir', name);
  const isFrozen = (name: string) => frozen.includes(inputOf(name));
  const tokenizerFiles = tokenizerFilesIn(folder).filter(
    (name) => isFrozen(name) || !isFrozen(TOKENIZER_FILE),
  );
  // A ladder's artifact carries the tokenizer, if the model has one.
  const readsTokenizer =
    needsTokenizer(places) || (params.quantiser && existsSync(join(folder, TOKENIZER_FILE)));
  const modelFiles = new Set([
    MODEL_CONFIG_FILE,
    ...(existsSync(folder) ? weightFiles(folder) : []),
    ...(readsTokenizer ? [TOKENIZER_FILE, ...tokenizerFiles] : []),
  ]);
  return [
    ...[...modelFiles].map(inputOf),
    ...entriesAt(params, [...CORPUS_KEYS, 'teacher_cache']).map(([, path]) => path),
  ];
}

/** The recipe: a config file in, a frozen plan out. It loads no model and no corpus. */

export interface Campaign {
  readonly configPath: string;
  readonly text: string;
  readonly config: CampaignConfig;
  readonly places: Places;
}

export function readCampaign(configPath: string): Campaign {
  const text = readSettings(configPath, 'campaign config');
  const config = parseCampaignConfig(text, configPath);
  return { configPath, text, config, places: campaignPlaces(config, configPath) };
}

function paramsOf({ config, places }: Campaign, engine: TorchChoice | undefined): CampaignParams {
  const at = (place: Place) => pathFrom(places.checkpoint_dir.identity, place);
  return withoutUndefined({
    version: 1,
    model_dir: at(places.model_dir),
    corpus: at(places.corpus),
    evaluation_corpus: at(places.evaluation_corpus),
    teacher_cache: places.teacher_cache && at(places.teacher_cache),
    report: at(places.report),
    artifact: at(places.artifact),
    from_config: {
      evaluation_corpus: pathFromConfig(places, places.evaluation_corpus),
      artifact: pathFromConfig(places, places.artifact),
    },
    seq_len: config.seq_len,
    steps: config.steps,
    salt_planes: config.salt_planes,
    state_policy: config.state_policy,
    packed_compute: config.packed_compute,
    recompute_activations: config.recompute_activations,
    checkpoint_every: config.checkpoint_every,
    checkpoint_shards: config.checkpoint_shards,
    keep_checkpoints: config.keep_checkpoints,
    timing_warmup_steps: config.timing_warmup_steps,
    adam: config.adam,
    growth: config.growth,
    quantiser: config.quantiser,
    schedule: config.schedule,
    clip_norm: config.clip_norm,
    windows_per_step: config.windows_per_step,
    shuffle_seed: config.shuffle_seed,
    validation_corpus: places.validation_corpus && at(places.validation_corpus),
    validate_every: places.validation_corpus && (config.validate_every ?? config.checkpoint_every),
    text_field: config.text_field,
    engine,
  });
}

type Stage = Partial<FrozenStage> & { name: StageName };

const CALIBRATION: readonly Stage[] = [
  { name: 'calibrate', outputs: [{ path: START_FILE, atomic: false }] },
  { name: 'score-calibrated' },
];

function stagesOf(
  params: CampaignParams,
  inputs: string[],
  executor: ChosenExecutor | undefined,
): FrozenStage[] {
  const prepared = [SIDECAR_FILE, ...(params.teacher_cache === undefined ? [] : [WINDOW_DIGESTS_FILE])];
  const stages: Stage[] = [
    { name: 'prepare', outputs: prepared.map((path) => ({ path, atomic: false })) },
    { name: 'score-source' },
    ...(params.growth ? [{ name: 'score-grown' as const }] : []),
    { name: 'score-naive' },
    ...(params.quantiser ? CALIBRATION : []),
    { name: 'train', keep: [MANIFEST_FILE], keep_checkpoints: params.keep_checkpoints },
    { name: 'export', outputs: [{ path: params.artifact, atomic: true }] },
    { name: 'score-artifact' },
  ];
  return stages.map((stage, index) => {
    const previous = stages[index - 1]?.name;
    const start = params.quantiser && ['train', 'export'].includes(stage.name) ? ['calibrate'] : [];
    const needs = previous === undefined ? [] : [...new Set(['prepare', ...start, previous])];
    const run = ['{{tritium}}', 'campaign', 'stage', stage.name];
    return stageOf({ run, needs, inputs, ...resourcesOf(stage.name, params.engine, executor), ...stage });
  });
}

interface Circumstances {
  readonly fresh?: boolean;
  /** What `placeCampaign` chose. */
  readonly engine?: TorchChoice;
  /** Those of the run that this goes on with. */
  readonly frozenInputs?: readonly string[];
}

export function campaignSubmission(
  campaign: Campaign,
  { fresh = false, engine, frozenInputs }: Circumstances = {},
): Submission {
  const { configPath, config, places } = campaign;
  const folder = places.checkpoint_dir.identity;
  const hasBegun = entryExists(join(folder, SIDECAR_FILE));
  // A kill while the artifact is published can leave it hard-linked to its own temporary.
  if (hasBegun && !isLocked(join(folder, FOLDER_LOCK))) removeTemporaries(places.artifact.path);
  checkPlaces(places, configPath);
  refuseForeignFolder(folder, configPath);
  // Otherwise the daemon has the better answer: that an input was altered, or that a lock is held.
  if ((fresh || !hasBegun) && !lockPaths(places).some(isLocked)) checkInputsExist(places, configPath);

  const params = paramsOf(campaign, engine);
  const inputs = inputsOf(params, places, frozenInputs);
  makeFolder(folder);
  makeFolder(dirname(places.report.identity));
  return {
    folder,
    key: 'campaign',
    source: pathFrom(folder, { ...places.config, written: basename(configPath) }),
    source_text: campaign.text,
    plan: {
      version: 1,
      name: basename(dirname(places.config.path)) || 'campaign',
      recipe: 'campaign',
      params,
      budget: config.budget ?? NO_BUDGET,
      amendable: true,
      parallel: 1,
      inputs,
      ignore: [],
      claims: [params.report],
      locks: [FOLDER_LOCK, lockBeside(params.report), lockBeside(params.artifact)],
      services: [],
      stages: stagesOf(params, inputs, chosenExecutors(config)[0]),
    },
  };
}
