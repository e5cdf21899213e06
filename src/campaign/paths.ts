/** Where a campaign's files are, and the rules that keep what it writes apart from what it reads. */
import { lstatSync, readdirSync, statSync } from 'node:fs';
import { basename, dirname, isAbsolute, join, relative, resolve } from 'node:path';
import { TritiumError } from '../events/errors.js';
import { contains, entryExists, joinUntidied, overlap, pathIdentity } from '../platform/paths.js';
import type { CampaignConfig } from './config.js';

export const INPUT_KEYS = ['model_dir', 'corpus', 'evaluation_corpus', 'teacher_cache'] as const;
const OUTPUT_KEYS = ['report', 'artifact'] as const;
const PATH_KEYS = [...INPUT_KEYS, ...OUTPUT_KEYS, 'checkpoint_dir'] as const;
export type PathKey = (typeof PATH_KEYS)[number];

export interface Place {
  /** As the config gives it. */
  readonly written: string;
  /** Absolute, with the links in it kept wherever that reaches the same file. */
  readonly path: string;
  /** Absolute, with every link resolved. */
  readonly identity: string;
}

export type Places = Readonly<Record<PathKey | 'config', Place>>;

export function placeOf(written: string, base = process.cwd()): Place {
  const identity = pathIdentity(written, base);
  const tidy = resolve(base, written);
  if (pathIdentity(tidy) === identity) return { written, path: tidy, identity };
  const parent = pathIdentity(dirname(joinUntidied(base, written)));
  return { written, path: join(parent, basename(written)), identity };
}

export function campaignPlaces(config: CampaignConfig, configPath: string): Places {
  const base = pathIdentity(dirname(configPath));
  const entries = PATH_KEYS.map((key) => [key, placeOf(config[key], base)]);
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

function* conflicts(places: Places): Generator<[PathKey, string]> {
  const files = [
    { name: 'the config itself', identity: places.config.identity },
    ...(['corpus', 'evaluation_corpus', 'teacher_cache'] as const).map((name) => ({ ...places[name], name })),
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
  if (places.corpus.identity === places.evaluation_corpus.identity) {
    yield ['evaluation_corpus', 'is the same file as corpus'];
  }
}

export function checkPlaces(places: Places, configPath: string): void {
  for (const [key, problem] of conflicts(places)) {
    const written = JSON.stringify(places[key].written);
    throw new TritiumError('input', `${configPath}: ${key} ${written} ${problem}; give it a path of its own`);
  }
}
