/** Where a campaign's files are. */
import { lstatSync, readdirSync, statSync } from 'node:fs';
import { basename, dirname, isAbsolute, join, relative, resolve } from 'node:path';
import { TritiumError } from '../../errors.js';
import { contains, entryExists, joinUntidied, overlap, pathIdentity } from '../../platform/files/paths.js';
import type { CampaignConfig } from './config.js';
import type { CampaignParams } from './rules/params.js';

export const CORPUS_KEYS = ['corpus', 'evaluation_corpus', 'validation_corpus'] as const;
export const INPUT_KEYS = ['model_dir', ...CORPUS_KEYS, 'teacher_cache'] as const;
export const OUTPUT_KEYS = ['report', 'artifact'] as const;
const PATH_KEYS = [...INPUT_KEYS, ...OUTPUT_KEYS, 'checkpoint_dir'] as const;
export type PathKey = (typeof PATH_KEYS)[number];
export type CorpusKey = (typeof CORPUS_KEYS)[number];
type OptionalKey = 'validation_corpus' | 'teacher_cache';

export interface Place {
  /** As the config gives it. */
  readonly written: string;
  /** Absolute, with the links in it kept wherever that reaches the same file. */
  readonly path: string;
  /** Absolute, with every link resolved. */
  readonly identity: string;
}

export type Places = Readonly<
  Record<Exclude<PathKey, OptionalKey> | 'config', Place> & Partial<Record<OptionalKey, Place>>
>;

/** Each of these keys that is set, with its value. */
export function entriesAt<Values, Key extends keyof Values>(
  values: Values,
  keys: readonly Key[],
): [Key, NonNullable<Values[Key]>][] {
  return keys.flatMap((key) => {
    const value = values[key];
    return value === undefined || value === null ? [] : [[key, value]];
  });
}

/** How a plan names one of its paths, or a file inside it, among its inputs. */
export function inputPath(params: CampaignParams, key: CorpusKey | 'model_dir', name?: string): string {
  const path = params[key] ?? '';
  return name === undefined ? path : `${path}/${name}`;
}

/** The same params, with absolute paths that have no links in them. */
export function withPathsResolved(params: CampaignParams, folder?: string): CampaignParams {
  const paths = entriesAt(params, [...INPUT_KEYS, ...OUTPUT_KEYS]);
  return { ...params, ...Object.fromEntries(paths.map(([key, path]) => [key, pathIdentity(path, folder)])) };
}

export function placeOf(written: string, base = process.cwd()): Place {
  const identity = pathIdentity(written, base);
  const tidy = resolve(base, written);
  if (pathIdentity(tidy) === identity) return { written, path: tidy, identity };
  const parent = pathIdentity(dirname(joinUntidied(base, written)));
  return { written, path: join(parent, basename(written)), identity };
}

export function campaignPlaces(config: CampaignConfig, configPath: string): Places {
  const base = pathIdentity(dirname(configPath));
  const entries = entriesAt(config, PATH_KEYS).map(([key, written]) => [key, placeOf(written, base)]);
  return { ...Object.fromEntries(entries), config: placeOf(basename(configPath), base) } as Places;
}

/** A path that the config gives as relative stays so, which lets the campaign's folder move. */
export function pathFrom(folder: string, { written, path }: Place): string {
  return isAbsolute(written) ? path : relative(folder, path);
}

/** Relative to the config, except for an absolute path that leads out of the config's folder. */
export function pathFromConfig(places: Places, place: Place): string {
  const base = dirname(places.config.path);
  const inside = [place.path, place.identity].find((path) => contains(base, path));
  return inside === undefined ? pathFrom(base, place) : relative(base, inside);
}

/** Why a file cannot be written at this place, as the rest of a sentence about it. */
export function unwritable({ path }: Place): string | undefined {
  if (!entryExists(path)) return undefined;
  const stats = lstatSync(path);
  if (stats.isSymbolicLink()) return 'is a symbolic link';
  if (!stats.isFile()) return 'exists, but is not a regular file';
  return stats.nlink > 1 ? 'is hard-linked to another file' : undefined;
}

/** Where each entry of a model's folder really is. In a hub cache they are all links to files outside it. */
export function modelEntries({ identity }: Place): { name: string; identity: string }[] {
  const names = entryExists(identity) && statSync(identity).isDirectory() ? readdirSync(identity) : [];
  return names.map((name) => ({ name, identity: pathIdentity(name, identity) }));
}

export function lockBeside(output: string): string {
  return `${output}.campaign.lock`;
}

export const FOLDER_LOCK = 'campaign.lock';

export function lockPaths(places: Places): string[] {
  const beside = OUTPUT_KEYS.map((key) => lockBeside(places[key].identity));
  return [join(places.checkpoint_dir.identity, FOLDER_LOCK), ...beside].sort();
}

/** The rules that keep what a campaign writes apart from what it reads. */

function* conflicts(places: Places): Generator<[PathKey, string]> {
  const files = [
    { name: 'the config itself', identity: places.config.identity },
    ...entriesAt(places, [...CORPUS_KEYS, 'teacher_cache']).map(([name, place]) => ({ ...place, name })),
    ...modelEntries(places.model_dir).map(({ name, identity }) => ({
      name: `the model's ${name}`,
      identity,
    })),
  ];
  const folder = places.checkpoint_dir.identity;

  for (const key of OUTPUT_KEYS) {
    const { identity } = places[key];
    const aliased = files.find((input) => input.identity === identity);
    if (aliased) yield [key, `is the same file as ${aliased.name}`];
    const problem = unwritable(places[key]);
    if (problem !== undefined) yield [key, problem];
    if (contains(places.model_dir.identity, identity)) yield [key, 'lies inside model_dir'];
    if (overlap(identity, folder)) yield [key, 'overlaps checkpoint_dir'];
    if (lockPaths(places).includes(identity)) yield [key, "is one of the campaign's lock files"];
  }
  if (overlap(places.report.identity, places.artifact.identity)) yield ['report', 'overlaps artifact'];
  const parent = dirname(places.artifact.path);
  if (!entryExists(parent) || !lstatSync(parent).isDirectory()) {
    yield ['artifact', 'must lie in a folder that exists and is not a link'];
  }

  if (entryExists(folder) && !statSync(folder).isDirectory()) yield ['checkpoint_dir', 'is not a folder'];
  if (overlap(folder, places.model_dir.identity)) yield ['checkpoint_dir', 'overlaps model_dir'];
  const held = files.find((input) => contains(folder, input.identity));
  if (held) yield ['checkpoint_dir', `contains ${held.name}`];

  const corpora = entriesAt(places, CORPUS_KEYS);
  for (const [index, [name, { identity }]] of corpora.entries()) {
    for (const [key, place] of corpora.slice(index + 1)) {
      if (place.identity === identity) yield [key, `is the same file as ${name}`];
      else if (overlap(place.identity, identity)) yield [key, `overlaps ${name}`];
    }
    // All that is in a folder of text is frozen with it.
    for (const key of [...OUTPUT_KEYS, 'checkpoint_dir'] as const) {
      if (contains(identity, places[key].identity)) yield [key, `lies inside ${name}`];
    }
  }
}

export function checkPlaces(places: Places, configPath: string): void {
  for (const [key, problem] of conflicts(places)) {
    const written = JSON.stringify(places[key]?.written);
    throw new TritiumError('input', `${configPath}: ${key} ${written} ${problem}; give it a path of its own`);
  }
}
