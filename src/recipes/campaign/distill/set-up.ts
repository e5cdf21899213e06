/** Prepares a campaign's folder from a model and any text. Repeating it changes nothing. */
import { existsSync, statSync } from 'node:fs';
import { basename, join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { contains, entryExists, pathIdentity } from '../../../platform/files/paths.js';
import { frozenPlan, hasPrunedCache } from '../config/placement.js';
import { cacheNeed, writeTeacherCache } from '../data/teacher-cache.js';
import { diskNeeds } from '../engine/disk-needs.js';
import { checkDisk } from '../engine/disk.js';
import type { Engine } from '../engine/engine.js';
import { readSource } from '../model/folder.js';
import { SIDECAR_FILE } from '../rules/files.js';
import { CONFIG_FILE, WORKSPACE_PATHS } from './defaults.js';
import { checkFits, newWorkspace } from './new-campaign.js';
import type { DistillRequest } from './request.js';
import { resumedWorkspace } from './stored-campaign.js';
import { checkTextFlags } from './texts.js';
import { writeMissingFiles, type Observer } from './workspace.js';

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

/** Returns the path of the campaign's config. Nothing is written until every check has passed. */
export async function setUpCampaign(
  engine: Engine,
  request: DistillRequest,
  observer: Observer,
): Promise<string> {
  const folder = outputFolder(request);
  checkTextFlags(request);
  const runFolder = join(folder, WORKSPACE_PATHS.checkpoint_dir);
  const frozen = request.fresh ? undefined : await frozenPlan(runFolder);
  const isFrozen = frozen && ((name: string) => frozen.inputs.some((input) => basename(input) === name));
  const source = readSource({ model_dir: request.modelFolder, growth: null }, isFrozen);
  const job = { engine, request, source, folder, observer };
  const isNew = !entryExists(join(folder, CONFIG_FILE));
  const workspace = await (isNew ? newWorkspace : resumedWorkspace)(job);
  const { config, cache, texts } = workspace;

  const output = join(folder, WORKSPACE_PATHS.teacher_cache);
  const isNeeded = !existsSync(output) && (request.fresh || !(await hasPrunedCache(runFolder)));
  const missing = isNeeded ? cache : undefined;
  const needs = missing ? [cacheNeed(missing, output)] : [];
  if (!existsSync(join(runFolder, SIDECAR_FILE))) {
    await checkFits(job, workspace);
    needs.push(...diskNeeds(source, config, { run: folder, artifact: folder }));
  }
  checkDisk(
    needs,
    cache && !cache.samples ? 'lower --steps, or use --teacher sparse' : 'choose another --output',
  );

  observer.onSetup(workspace);
  writeMissingFiles(workspace);
  if (missing && texts.split.training) {
    const cacheJob = { model: source.model, windows: texts.split.training, header: missing, output };
    await writeTeacherCache(engine, cacheJob, observer.onCached);
  }
  return join(request.output, CONFIG_FILE);
}
