/** Reads a prepared experiment, and holds its files to the digests in its plan. */
import { existsSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import type { z } from 'zod';
import { TritiumError } from '../../errors.js';
import { conform, parseJson } from '../../formats/strict-json.js';
import { readTextIfPresent } from '../../platform/files/durable.js';
import { pathIdentity } from '../../platform/files/paths.js';
import { readUserText } from '../../platform/files/text.js';
import { isFolder } from '../../platform/run-folder.js';
import { altered, fileSha256 } from './files.js';
import { folderSha256 } from './merge-audit/folder-digest.js';
import {
  evaluationPlan,
  experimentPlan,
  trainingConfig,
  type ExperimentParams,
  type Pinned,
} from './rules/documents.js';
import { PLAN_DIGEST_FILE, PLAN_FILE } from './rules/layout.js';
import { checkSources } from './sources.js';

export interface Experiment {
  readonly folder: string;
  readonly planText: string;
  readonly params: ExperimentParams;
}

export async function checkPinned(folder: string, { path, sha256 }: Pinned): Promise<void> {
  const place = resolve(folder, path);
  if (!existsSync(place)) throw altered(`${place} is missing`);
  const found = await (isFolder(place) ? folderSha256(place) : fileSha256(place));
  if (found !== sha256) throw altered(`${place} was changed: its SHA-256 is ${found}, not ${sha256}`);
}

/** The small files that every stage depends on. The TEST sets are not among them. */
export function sharedFiles({ plan, plan_sha256, training, protocol }: ExperimentParams): Pinned[] {
  return [
    { path: PLAN_FILE, sha256: plan_sha256 },
    { path: plan.training_config, sha256: plan.training_config_sha256 },
    { path: plan.evaluation_plan, sha256: plan.evaluation_plan_sha256 },
    training.dataset,
    plan.resume_qualification.dataset,
    protocol.datasets.agent_dev,
    protocol.datasets.math_dev,
    ...(plan.budget_carry ? [plan.budget_carry] : []),
  ];
}

export function testFiles({ protocol }: ExperimentParams): Pinned[] {
  return [protocol.datasets.agent_test, protocol.datasets.math_test];
}

export function modelFolders({ protocol: { baseline, tokenizer } }: ExperimentParams): Pinned[] {
  return baseline.path === tokenizer.path ? [baseline] : [baseline, tokenizer];
}

async function readPinned<Value>(folder: string, file: Pinned, schema: z.ZodType<Value>): Promise<Value> {
  await checkPinned(folder, file);
  const path = join(folder, file.path);
  return conform(schema, parseJson(readUserText(path, 'frozen file'), path), path);
}

/** It checks everything but the models, which may take minutes to read. */
export async function readExperiment(given: string): Promise<Experiment> {
  const path = isFolder(given) ? join(given, PLAN_FILE) : given;
  const planText = readUserText(path, 'experiment plan');
  if (basename(path) !== PLAN_FILE)
    throw new TritiumError(
      'input',
      `${path} is not the ${PLAN_FILE} that \`tritium experiment prepare\` wrote`,
    );
  const folder = pathIdentity(dirname(path));
  const [plan_sha256] = /^[0-9a-f]{64}/.exec(readTextIfPresent(join(folder, PLAN_DIGEST_FILE)) ?? '') ?? [];
  if (plan_sha256 === undefined) throw altered(`${join(folder, PLAN_DIGEST_FILE)} is missing or damaged`);

  const plan = await readPinned(folder, { path: PLAN_FILE, sha256: plan_sha256 }, experimentPlan);
  const params: ExperimentParams = {
    version: 1,
    plan_sha256,
    plan,
    training: await readPinned(
      folder,
      { path: plan.training_config, sha256: plan.training_config_sha256 },
      trainingConfig,
    ),
    protocol: await readPinned(
      folder,
      { path: plan.evaluation_plan, sha256: plan.evaluation_plan_sha256 },
      evaluationPlan,
    ),
  };
  checkSources(folder, plan.source_sha256);
  for (const file of [...sharedFiles(params), ...testFiles(params)]) await checkPinned(folder, file);
  return { folder, planText, params };
}
