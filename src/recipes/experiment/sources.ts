/** The code that an experiment is frozen with. A copy lies in its folder, and the Python runs from there. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { TritiumError } from '../../errors.js';
import { entryExists } from '../../platform/files/paths.js';
import { visibleEntries } from '../../platform/files/walk.js';
import { packagePath } from '../../platform/installation.js';
import { altered, sha256Of, writeFile } from './files.js';
import { SOURCES_FOLDER } from './rules/layout.js';

const ROOTS = ['python/tritium_experiment', 'python/requirements', 'dist/recipes/experiment'];
/** What else decides the result: the selection rule, the reading of its figures, and of the weights in an audit. */
const SINGLE_FILES = [
  'dist/projections/run/selection.js',
  'dist/daemon/run/actions/select.js',
  'dist/evidence/figures.js',
  'dist/formats/safetensors.js',
  'dist/formats/float-arrays.js',
  'dist/formats/half.js',
];
const SOURCE = /\.(py|jinja|txt|js)$/;

type Digests = Record<string, string>;

function filesIn(folder: string): string[] {
  return visibleEntries(folder)
    .filter(({ kind }) => kind === 'file')
    .map(({ path }) => path);
}

function installedSources(): string[] {
  const paths = ROOTS.flatMap((root) => filesIn(packagePath(root)).map((path) => `${root}/${path}`));
  return [...paths.filter((path) => SOURCE.test(path)), ...SINGLE_FILES];
}

export function freezeSources(folder: string): Digests {
  const copy = (path: string) =>
    writeFile(join(folder, SOURCES_FOLDER, path), readFileSync(packagePath(path)));
  return Object.fromEntries(installedSources().map((path) => [path, copy(path)]));
}

function firstChanged(base: string, paths: readonly string[], frozen: Digests): string | undefined {
  const found = new Map(paths.map((path) => [path, sha256Of(readFileSync(join(base, path)))]));
  const path = [...Object.keys(frozen), ...paths].find((each) => found.get(each) !== frozen[each]);
  return path && join(base, path);
}

export function checkSources(folder: string, frozen: Digests): void {
  const copies = join(folder, SOURCES_FOLDER);
  const copy = firstChanged(copies, filesIn(copies), frozen);
  if (copy !== undefined) throw altered(`the source file ${copy} is not as it was frozen`);
  // No digest covers bytecode, and Python would prefer it to the source.
  const caches = Object.keys(frozen).map((path) => join(copies, path, '../__pycache__'));
  const cache = caches.find(entryExists);
  if (cache !== undefined)
    throw new TritiumError('altered', `${cache} could stand in for the frozen sources; delete it`);
  const installed = firstChanged(packagePath(''), installedSources(), frozen);
  if (installed === undefined) return;
  throw new TritiumError(
    'altered',
    `the source file ${installed} is not as it was when the experiment was prepared; run it with that version of tritium, or prepare a new experiment`,
  );
}
