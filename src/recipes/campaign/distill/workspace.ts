/** The output folder of `distill`. Existing files are reused if they match the command, and never replaced. */
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { TritiumError } from '../../../errors.js';
import { shellPath } from '../../../formats/shell.js';
import { makeFolder, readTextIfPresent, writeDurably } from '../../../platform/files/durable.js';
import { entryExists } from '../../../platform/files/paths.js';
import { readSettings } from '../../../platform/files/text.js';
import { CORPUS_KEYS, entriesAt } from '../config/paths.js';
import { parseCampaignConfig, type CampaignConfig } from '../config/schema.js';
import { cacheMismatch, type CacheHeader } from '../formats/teacher-cache.js';
import { CONFIG_FILE, WORKSPACE_PATHS } from './defaults.js';
import type { Split } from './split.js';

/** The budget is checked separately. The run itself keeps its engine, and the GPU may change. */
const MAY_DIFFER: readonly (keyof CampaignConfig)[] = ['budget', 'engine', 'cuda_device'];

interface Workspace {
  readonly folder: string;
  readonly configText: string;
  readonly config: CampaignConfig;
  readonly split: Split;
  /** Undefined for a live teacher. */
  readonly cache: CacheHeader | undefined;
}

function corpusFiles({ folder, split }: Workspace): [path: string, text: string][] {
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

function conflict(path: string, problem: string, remedy = 'repeat the command that made it'): TritiumError {
  return new TritiumError('input', `${path} ${problem}; ${remedy}, or choose another --output`);
}

function checkConfig(path: string, wanted: CampaignConfig): void {
  const found = parseCampaignConfig(readSettings(path, 'campaign config'), path);
  const keys = Object.keys({ ...found, ...wanted }) as (keyof CampaignConfig)[];
  // An executor's key that is set to false means the same as no key.
  const differs = (has: unknown, wants: unknown) => has !== false && !isDeepStrictEqual(has, wants);
  // The method comes first, since it explains the other differences.
  const changed = ['quantiser' as const, ...keys].find(
    (key) => !MAY_DIFFER.includes(key) && differs(found[key], wanted[key]),
  );
  if (changed) {
    const has =
      found[changed] === undefined ? `no ${changed}` : `${changed} ${JSON.stringify(found[changed])}`;
    throw conflict(path, `has ${has}, which is not what this command asks for`);
  }
  // Without --budget the campaign keeps its own, which may have been amended since.
  if (wanted.budget && !isDeepStrictEqual(found.budget, wanted.budget)) {
    throw new TritiumError(
      'input',
      `${path} has another budget; leave out --budget, or edit that file and run \`tritium amend\``,
    );
  }
}

/** Throws if the folder holds anything that this command would not have written. It changes nothing. */
export function checkNoConflict(workspace: Workspace): void {
  const at = (name: string) => join(workspace.folder, name);
  if (entryExists(at(CONFIG_FILE))) {
    checkConfig(at(CONFIG_FILE), workspace.config);
  } else {
    const { checkpoint_dir, report, artifact } = WORKSPACE_PATHS;
    const result = [checkpoint_dir, report, artifact].map(at).find(entryExists);
    if (result !== undefined) throw conflict(result, 'already exists');
  }
  for (const [path, text] of corpusFiles(workspace)) {
    if ((readTextIfPresent(path) ?? text) === text) continue;
    const remedy = `resume with \`tritium campaign run --config ${shellPath(at(CONFIG_FILE))}\``;
    throw conflict(path, 'holds other tokens than this command would use', remedy);
  }
  const cache = at(WORKSPACE_PATHS.teacher_cache);
  const mismatch = workspace.cache && entryExists(cache) ? cacheMismatch(cache, workspace.cache) : undefined;
  if (mismatch !== undefined) throw conflict(cache, mismatch, 'delete it to have it made again');
}

export function writeMissingFiles(workspace: Workspace): void {
  makeFolder(workspace.folder);
  const config = [join(workspace.folder, CONFIG_FILE), workspace.configText] as const;
  for (const [path, text] of [...corpusFiles(workspace), config]) {
    if (!entryExists(path)) writeDurably(path, text);
  }
}
