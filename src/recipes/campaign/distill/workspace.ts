/** The output folder of `distill`. Existing files are reused if they match the command, and never replaced. */
import { join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { shellPath } from '../../../formats/shell.js';
import { makeFolder, readTextIfPresent, writeDurably } from '../../../platform/files/durable.js';
import { entryExists } from '../../../platform/files/paths.js';
import { CORPUS_KEYS, entriesAt } from '../config/paths.js';
import type { CampaignConfig } from '../config/schema.js';
import { buildCacheHeader, type OnProgress } from '../data/teacher-cache.js';
import type { Windows } from '../data/windows.js';
import type { Engine } from '../engine/engine.js';
import { cacheMismatch, SPARSE_ENTRIES, type CacheHeader } from '../formats/teacher-cache.js';
import type { FloatModel, SourceModel } from '../model/folder.js';
import { CALIBRATED_DEFAULTS, CONFIG_FILE, WORKSPACE_PATHS, type TeacherKind } from './defaults.js';
import type { DistillRequest } from './request.js';
import type { Texts } from './texts.js';

export interface Workspace {
  readonly folder: string;
  /** Undefined if the folder has its config already. */
  readonly configText?: string;
  readonly config: CampaignConfig;
  readonly texts: Texts;
  /** Undefined for a live teacher. */
  readonly cache: CacheHeader | undefined;
}

export interface Job {
  readonly engine: Engine;
  readonly request: DistillRequest;
  readonly source: SourceModel;
  readonly folder: string;
  readonly observer: Observer;
}

export interface Observer {
  onMeasure(): void;
  onSetup(workspace: Workspace): void;
  readonly onCached: OnProgress;
}

export function cacheHeader(
  model: FloatModel,
  windows: Windows | undefined,
  teacher: TeacherKind,
  seed?: string,
): CacheHeader | undefined {
  const samples = { entries: SPARSE_ENTRIES, seed: seed ?? CALIBRATED_DEFAULTS.seed };
  if (teacher === 'live' || !windows) return undefined;
  return buildCacheHeader(model, windows, teacher === 'sparse' ? samples : undefined);
}

export function conflict(
  path: string,
  problem: string,
  remedy = 'repeat the command that made it',
): TritiumError {
  return new TritiumError('input', `${path} ${problem}; ${remedy}, or choose another --output`);
}

function corpusFiles({ folder, texts: { split } }: Workspace): [path: string, text: string][] {
  const corpora = {
    corpus: split.training,
    evaluation_corpus: split.heldOut,
    validation_corpus: split.validation,
  };
  return entriesAt(corpora, CORPUS_KEYS).map(([key, { tokens }]) => [
    join(folder, WORKSPACE_PATHS[key]),
    `[${tokens.join()}]\n`,
  ]);
}

/** Throws if a folder that has no config holds what a campaign would write. */
export function checkNoResults(folder: string): void {
  const { checkpoint_dir, report, artifact } = WORKSPACE_PATHS;
  const result = [checkpoint_dir, report, artifact].map((name) => join(folder, name)).find(entryExists);
  if (result !== undefined) throw conflict(result, 'already exists');
}

/** Throws if the folder holds a corpus or a cache that this command would not have written. */
export function checkNoConflict(workspace: Workspace): void {
  const at = (name: string) => join(workspace.folder, name);
  for (const [path, text] of corpusFiles(workspace)) {
    if ((readTextIfPresent(path) ?? text) === text) continue;
    const remedy = `resume with \`tritium campaign run --config ${shellPath(at(CONFIG_FILE))}\``;
    throw conflict(path, 'holds other tokens than this command would use', remedy);
  }
  const cache = at(WORKSPACE_PATHS.teacher_cache);
  const mismatch = workspace.cache && entryExists(cache) ? cacheMismatch(cache, workspace.cache) : undefined;
  if (mismatch !== undefined) throw conflict(cache, mismatch, 'delete it to have it made again');
}

/** The config comes first, so that a repeated command finds the settings that chose the corpora's windows. */
export function writeMissingFiles(workspace: Workspace): void {
  const { folder, configText } = workspace;
  makeFolder(folder);
  if (configText !== undefined) writeDurably(join(folder, CONFIG_FILE), configText);
  for (const [path, text] of corpusFiles(workspace)) {
    if (!entryExists(path)) writeDurably(path, text);
  }
}
