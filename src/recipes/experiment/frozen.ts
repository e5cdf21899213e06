/** Freezes an experiment's Python, and reads a prepared experiment, checking its files against its plan. */
import { existsSync, readFileSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import { z } from 'zod';
import { TritiumError } from '../../errors.js';
import { conform } from '../../formats/schema.js';
import { parseJson } from '../../formats/strict-json.js';
import { readTextIfPresent } from '../../platform/files/durable.js';
import { entryExists, pathIdentity } from '../../platform/files/paths.js';
import { readUserText } from '../../platform/files/text.js';
import { buildVersion, packagePath } from '../../platform/installation.js';
import { isFolder } from '../../platform/run-folder.js';
import { SELECTION_RULE_VERSION } from '../../projections/run/selection.js';
import { altered, filesIn, fileSha256, folderSha256, sha256Of, writeFile } from './files.js';
import { PYTHON_PROTOCOL_VERSION } from './python/process.js';
import {
  evaluationPlan,
  experimentPlan,
  trainingConfig,
  type ExperimentParams,
  type Pinned,
} from './rules/documents.js';
import { PLAN_DIGEST_FILE, PLAN_FILE, SOURCES_FOLDER } from './rules/layout.js';

export interface Experiment {
  readonly folder: string;
  readonly planText: string;
  readonly params: ExperimentParams;
}

export async function checkPinned(folder: string, pinned: Pinned): Promise<void> {
  const path = resolve(folder, pinned.path);
  if (!existsSync(path)) throw altered(`${path} is missing`);
  const found = await (isFolder(path) ? folderSha256(path) : fileSha256(path));
  if (found !== pinned.sha256)
    throw altered(`${path} was changed: its SHA-256 is ${found}, not ${pinned.sha256}`);
}

/** Copies the Python and its pinned requirements into the experiment's folder, and returns their digests by path. */
export function freezeSources(folder: string): Record<string, string> {
  const paths = ['python/tritium_experiment', 'python/requirements']
    .flatMap((root) => filesIn(packagePath(root)).map(({ path }) => `${root}/${path}`))
    .filter((path) => /\.(py|jinja|txt)$/.test(path));
  const copy = (path: string) =>
    writeFile(join(folder, SOURCES_FOLDER, path), readFileSync(packagePath(path)));
  return Object.fromEntries(paths.map((path) => [path, copy(path)]));
}

/** Checks the copies that the stages run. The installation may differ from them. */
export function checkSources(folder: string, frozen: Readonly<Record<string, string>>): void {
  const copies = join(folder, SOURCES_FOLDER);
  const found = new Map(
    filesIn(copies).map(({ path }) => [path, sha256Of(readFileSync(join(copies, path)))]),
  );
  const changed = [...Object.keys(frozen), ...found.keys()].find((path) => found.get(path) !== frozen[path]);
  if (changed !== undefined)
    throw altered(`the source file ${join(copies, changed)} is not as it was frozen`);
  // No digest covers bytecode, and Python would prefer it to the source.
  const caches = Object.keys(frozen).map((path) => join(copies, path, '../__pycache__'));
  const cache = caches.find(entryExists);
  if (cache !== undefined)
    throw new TritiumError('altered', `${cache} could stand in for the frozen sources; delete it`);
}

/** The part of a plan that every tritium can read. A plan that names no version has version 1. */
const frozenVersions = z.object({
  prepared_by: z.string().optional(),
  python_protocol: z.int().default(1),
  selection: z.object({ rule_version: z.int().default(1) }),
});

/** Refuses a plan that this tritium would not carry out as it was preregistered. That is bad input, not tampering. */
export function checkVersions(plan: unknown): void {
  const { prepared_by, python_protocol, selection } = conform(frozenVersions, plan, PLAN_FILE);
  for (const [what, frozen, supported] of [
    ['the selection rule', selection.rule_version, SELECTION_RULE_VERSION],
    ['the protocol between tritium and its Python', python_protocol, PYTHON_PROTOCOL_VERSION],
  ] as const) {
    if (frozen === supported) continue;
    throw new TritiumError(
      'input',
      `the experiment froze version ${frozen} of ${what}, but tritium ${buildVersion()} has version ${supported}; run it with tritium ${prepared_by ?? '0.1.0'}, which prepared it, or prepare a new experiment`,
    );
  }
}

/** Returns the small files that every stage depends on, which excludes the TEST sets. */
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

/** Reads an experiment, and checks all of its files but the models, which may take minutes to hash. */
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

  async function read<Value>(name: string, sha256: string, schema: z.ZodType<Value>): Promise<Value> {
    await checkPinned(folder, { path: name, sha256 });
    const file = join(folder, name);
    return conform(schema, parseJson(readUserText(file, 'frozen file'), file), file);
  }
  // Versions come first, since a plan of another version may have keys that this tritium does not know.
  checkVersions(await read(PLAN_FILE, plan_sha256, z.unknown()));
  const plan = await read(PLAN_FILE, plan_sha256, experimentPlan);
  const training = await read(plan.training_config, plan.training_config_sha256, trainingConfig);
  const protocol = await read(plan.evaluation_plan, plan.evaluation_plan_sha256, evaluationPlan);
  const params: ExperimentParams = { version: 1, plan_sha256, plan, training, protocol };
  checkSources(folder, plan.source_sha256);
  for (const file of [...sharedFiles(params), ...testFiles(params)]) await checkPinned(folder, file);
  return { folder, planText, params };
}
