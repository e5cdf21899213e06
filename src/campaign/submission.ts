/** The recipe: a config file in, a frozen plan out. It reads no model and no corpus. */
import { existsSync, statSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import type { CampaignParams } from '../events/campaign/params.js';
import { TritiumError } from '../events/errors.js';
import { stageOf, type FrozenStage, type Submission } from '../events/frozen-plan.js';
import { MANIFEST_FILE } from '../formats/checkpoint.js';
import { weightFiles } from '../formats/safetensors.js';
import { NO_BUDGET } from '../plan/budget-schema.js';
import { makeFolder } from '../platform/durable-files.js';
import { isLocked } from '../platform/locks.js';
import { entryExists } from '../platform/paths.js';
import { readUserText } from '../platform/text-files.js';
import type { StageName } from '../projections/campaign/facts.js';
import { parseCampaignConfig, type CampaignConfig } from './config.js';
import { MODEL_CONFIG_FILE } from './model/config.js';
import {
  campaignPlaces,
  checkPlaces,
  FOLDER_LOCK,
  INPUT_KEYS,
  lockBeside,
  lockPaths,
  pathFrom,
  pathFromConfig,
  type PathKey,
  type Places,
} from './paths.js';
import { refuseForeignFolder, SIDECAR_FILE, WINDOW_DIGESTS_FILE } from './run-folder.js';
import { removeTemporaries } from './temporaries.js';

export interface Campaign {
  readonly configPath: string;
  readonly text: string;
  readonly config: CampaignConfig;
  readonly places: Places;
}

export function readCampaign(configPath: string): Campaign {
  const text = readUserText(configPath, 'campaign config');
  const config = parseCampaignConfig(text, configPath);
  return { configPath, text, config, places: campaignPlaces(config, configPath) };
}

function paramsOf({ config, places }: Campaign): CampaignParams {
  const at = (key: PathKey) => pathFrom(places.checkpoint_dir.identity, places[key]);
  return {
    version: 1,
    model_dir: at('model_dir'),
    corpus: at('corpus'),
    evaluation_corpus: at('evaluation_corpus'),
    teacher_cache: at('teacher_cache'),
    report: at('report'),
    artifact: at('artifact'),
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
  };
}

function stagesOf(params: CampaignParams, inputs: string[]): FrozenStage[] {
  const stages: (Partial<FrozenStage> & { name: StageName })[] = [
    {
      name: 'prepare',
      outputs: [SIDECAR_FILE, WINDOW_DIGESTS_FILE].map((path) => ({ path, atomic: false })),
    },
    { name: 'score-source' },
    ...(params.growth ? [{ name: 'score-grown' as const }] : []),
    { name: 'score-naive' },
    { name: 'train', keep: [MANIFEST_FILE], keep_checkpoints: params.keep_checkpoints },
    { name: 'export', outputs: [{ path: params.artifact, atomic: true }] },
    { name: 'score-artifact' },
  ];
  return stages.map((stage, index) => {
    const previous = stages[index - 1]?.name;
    const needs = previous === undefined ? [] : [...new Set(['prepare', previous])];
    return stageOf({ run: ['{{tritium}}', 'campaign', 'stage', stage.name], needs, inputs, ...stage });
  });
}

const INPUT_REMEDIES: Readonly<Record<(typeof INPUT_KEYS)[number], string>> = {
  model_dir: 'name a folder with config.json and safetensors weights',
  corpus: 'name a JSON file of token ids',
  evaluation_corpus: 'name a JSON file of token ids',
  teacher_cache: 'make it with `tritium campaign teacher-cache`',
};

function checkInputsExist({ configPath, places }: Campaign): void {
  for (const key of INPUT_KEYS) {
    const { path, written } = places[key];
    const file = key === 'model_dir' ? join(path, MODEL_CONFIG_FILE) : path;
    if (existsSync(file) && statSync(file).isFile()) continue;
    throw new TritiumError(
      'input',
      `${configPath}: ${key} ${JSON.stringify(written)}: there is no file ${file}; ${INPUT_REMEDIES[key]}`,
    );
  }
}

/** The inputs are the model's files and not its folder, which other programs may add to. */
function modelFiles(folder: string): string[] {
  return [MODEL_CONFIG_FILE, ...(existsSync(folder) ? weightFiles(folder) : [])];
}

export function campaignSubmission(configPath: string, { fresh = false } = {}): Submission {
  const campaign = readCampaign(configPath);
  const { config, places } = campaign;
  const folder = places.checkpoint_dir.identity;
  const hasBegun = entryExists(join(folder, SIDECAR_FILE));
  // A kill while the artifact is published can leave it hard-linked to its own temporary.
  if (hasBegun && !isLocked(join(folder, FOLDER_LOCK))) removeTemporaries(places.artifact.path);
  checkPlaces(places, configPath);
  refuseForeignFolder(folder, configPath);
  // Otherwise the daemon has the better answer: that an input was altered, or that a lock is held.
  if ((fresh || !hasBegun) && !lockPaths(places).some(isLocked)) checkInputsExist(campaign);

  const params = paramsOf(campaign);
  const inputs = [
    ...modelFiles(places.model_dir.identity).map((name) => `${params.model_dir}/${name}`),
    params.corpus,
    params.evaluation_corpus,
    params.teacher_cache,
  ];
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
      stages: stagesOf(params, inputs),
    },
  };
}
