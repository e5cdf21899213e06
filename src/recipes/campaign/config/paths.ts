/** Reads a campaign config, resolves its paths, and checks that its outputs are apart from its inputs. */
import { lstatSync, readdirSync, statSync } from 'node:fs';
import { basename, dirname, isAbsolute, join, relative } from 'node:path';
import { TritiumError } from '../../../errors.js';
import {
  contains,
  entryExists,
  overlap,
  pathIdentity,
  resolveUserPath,
  whyUnwritable,
  type ResolvedPath,
} from '../../../platform/files/paths.js';
import { readSettings } from '../../../platform/files/text.js';
import type { CampaignParams } from '../rules/params.js';
import { parseCampaignConfig, type CampaignConfig } from './schema.js';

export const CORPUS_KEYS = ['corpus', 'evaluation_corpus', 'validation_corpus'] as const;
export const INPUT_KEYS = ['model_dir', ...CORPUS_KEYS, 'teacher_cache'] as const;
export const OUTPUT_KEYS = ['report', 'artifact'] as const;
const PATH_KEYS = [...INPUT_KEYS, ...OUTPUT_KEYS, 'checkpoint_dir'] as const;
type PathKey = (typeof PATH_KEYS)[number];
export type CorpusKey = (typeof CORPUS_KEYS)[number];
type OptionalKey = CorpusKey | 'teacher_cache';

export type CampaignPaths = Readonly<
  Record<Exclude<PathKey, OptionalKey> | 'config', ResolvedPath> & Partial<Record<OptionalKey, ResolvedPath>>
>;

/** Returns the entries of those keys that are set. */
export function entriesAt<Values, Key extends keyof Values>(
  values: Values,
  keys: readonly Key[],
): [Key, NonNullable<Values[Key]>][] {
  return keys.flatMap((key) => {
    const value = values[key];
    return value === undefined || value === null ? [] : [[key, value]];
  });
}

/** Returns the name by which the plan's inputs list a path, or a file inside it. */
export function inputPath(params: CampaignParams, key: CorpusKey | 'model_dir', name?: string): string {
  const path = params[key] ?? '';
  return name === undefined ? path : `${path}/${name}`;
}

/** Returns the params with absolute paths and no links in them. */
export function withPathsResolved(params: CampaignParams, folder?: string): CampaignParams {
  const entries = entriesAt(params, [...INPUT_KEYS, ...OUTPUT_KEYS]);
  return {
    ...params,
    ...Object.fromEntries(entries.map(([key, path]) => [key, pathIdentity(path, folder)])),
  };
}

export interface CampaignFile {
  readonly configPath: string;
  readonly text: string;
  readonly config: CampaignConfig;
  readonly paths: CampaignPaths;
}

/** Reads a config, and resolves its paths from the folder that it is in. */
export function readCampaign(configPath: string): CampaignFile {
  const text = readSettings(configPath, 'campaign config');
  const config = parseCampaignConfig(text, configPath);
  const base = pathIdentity(dirname(configPath));
  const written = [...entriesAt(config, PATH_KEYS), ['config', basename(configPath)] as const];
  const paths = Object.fromEntries(written.map(([key, path]) => [key, resolveUserPath(path, base)]));
  return { configPath, text, config, paths: paths as CampaignPaths };
}

/** A path that is relative in the config stays relative, so that the campaign's folder can move. */
export function pathFrom(folder: string, { written, path }: ResolvedPath): string {
  return isAbsolute(written) ? path : relative(folder, path);
}

/** Returns a path relative to the config, unless it is absolute and leads out of the config's folder. */
export function pathFromConfig(paths: CampaignPaths, resolved: ResolvedPath): string {
  const base = dirname(paths.config.path);
  const inside = [resolved.path, resolved.identity].find((path) => contains(base, path));
  return inside === undefined ? pathFrom(base, resolved) : relative(base, inside);
}

/** Resolves each entry of a model folder. In a hub cache they are all links to files outside it. */
export function modelEntries({ identity }: ResolvedPath): { name: string; identity: string }[] {
  const names = entryExists(identity) && statSync(identity).isDirectory() ? readdirSync(identity) : [];
  return names.map((name) => ({ name, identity: pathIdentity(name, identity) }));
}

export function lockBeside(output: string): string {
  return `${output}.campaign.lock`;
}

export const FOLDER_LOCK = 'campaign.lock';

export function lockPaths(paths: CampaignPaths): string[] {
  const beside = OUTPUT_KEYS.map((key) => lockBeside(paths[key].identity));
  return [join(paths.checkpoint_dir.identity, FOLDER_LOCK), ...beside].sort();
}

function* conflicts(paths: CampaignPaths): Generator<[PathKey, string]> {
  const files = [
    { name: 'the config itself', identity: paths.config.identity },
    ...entriesAt(paths, [...CORPUS_KEYS, 'teacher_cache']).map(([name, resolved]) => ({ ...resolved, name })),
    ...modelEntries(paths.model_dir).map(({ name, identity }) => ({
      name: `the model's ${name}`,
      identity,
    })),
  ];
  const folder = paths.checkpoint_dir.identity;

  for (const key of OUTPUT_KEYS) {
    const { identity } = paths[key];
    const aliased = files.find((input) => input.identity === identity);
    if (aliased) yield [key, `is the same file as ${aliased.name}`];
    const problem = whyUnwritable(paths[key].path);
    if (problem !== undefined) yield [key, problem];
    if (contains(paths.model_dir.identity, identity)) yield [key, 'lies inside model_dir'];
    if (overlap(identity, folder)) yield [key, 'overlaps checkpoint_dir'];
    if (lockPaths(paths).includes(identity)) yield [key, "is one of the campaign's lock files"];
  }
  if (overlap(paths.report.identity, paths.artifact.identity)) yield ['report', 'overlaps artifact'];
  const parent = dirname(paths.artifact.path);
  if (!entryExists(parent) || !lstatSync(parent).isDirectory()) {
    yield ['artifact', 'must lie in a folder that exists and is not a link'];
  }

  if (entryExists(folder) && !statSync(folder).isDirectory()) yield ['checkpoint_dir', 'is not a folder'];
  if (overlap(folder, paths.model_dir.identity)) yield ['checkpoint_dir', 'overlaps model_dir'];
  const held = files.find((input) => contains(folder, input.identity));
  if (held) yield ['checkpoint_dir', `contains ${held.name}`];

  const corpora = entriesAt(paths, CORPUS_KEYS);
  for (const [index, [name, { identity }]] of corpora.entries()) {
    for (const [key, resolved] of corpora.slice(index + 1)) {
      if (resolved.identity === identity) yield [key, `is the same file as ${name}`];
      else if (overlap(resolved.identity, identity)) yield [key, `overlaps ${name}`];
    }
    // Everything in a folder of text is frozen as an input, so no output may lie there.
    for (const key of [...OUTPUT_KEYS, 'checkpoint_dir'] as const) {
      if (contains(identity, paths[key].identity)) yield [key, `lies inside ${name}`];
    }
  }
}

export function checkPaths(paths: CampaignPaths, configPath: string): void {
  for (const [key, problem] of conflicts(paths)) {
    const written = JSON.stringify(paths[key]?.written);
    throw new TritiumError('input', `${configPath}: ${key} ${written} ${problem}; give it a path of its own`);
  }
}
