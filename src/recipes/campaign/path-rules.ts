/** The rules that keep what a campaign writes apart from what it reads. */
import { lstatSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import { TritiumError } from '../../errors.js';
import { contains, entryExists, overlap } from '../../platform/files/paths.js';
import {
  CORPUS_KEYS,
  entriesAt,
  lockPaths,
  modelEntries,
  OUTPUT_KEYS,
  unwritable,
  type PathKey,
  type Places,
} from './paths.js';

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
