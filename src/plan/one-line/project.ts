/** Decides what a one-line run freezes of the current folder, and which folders there hold earlier results. */
import { existsSync, lstatSync } from 'node:fs';
import { basename, join, posix } from 'node:path';
import { TritiumError } from '../../errors.js';
import { CODE_EXTENSIONS } from '../../formats/code-names.js';
import { GitFiles } from '../../platform/files/git-files.js';
import { isReadable } from '../../platform/files/links.js';
import { isUtf8Path } from '../../platform/files/names.js';
import { contains, entryExists, namesIn, overlap, statIfPresent } from '../../platform/files/paths.js';
import { markedNamesIn } from '../../platform/files/walk.js';
import { isFolder, RUNS_FOLDER } from '../../platform/run-folder.js';
import { isInsideFolder } from '../../projections/run/rules.js';
import { tidyPath } from '../unroll.js';
import { argumentsOf } from './arguments.js';

const CODE = CODE_EXTENSIONS.join();
const SETTINGS = 'yaml,yml,toml,ini,cfg,gin,jsonnet';
/** What is frozen where git cannot say. */
const SOURCE_GLOBS = [
  `**/*.{${CODE},${SETTINGS}}`,
  '**/{*config*.json,*params*.json,*settings*.json,*args.json,requirements*.txt,Makefile}',
  '**/{conf,confs,config,configs,cfg,cfgs}/**/*.json',
];
const CODE_NAME = new RegExp(`\\.(${CODE.replaceAll(',', '|')})$`);
const SETTINGS_NAME = new RegExp(`\\.(${SETTINGS.replaceAll(',', '|')})$`);

/** Where scripts, trainers and trackers write unless they are told otherwise. */
const RESULT_FOLDER =
  /^(out(puts?)?|results?|checkpoints?|ckpts?|logs?|(lightning|tb|csv)_logs|tensorboard|saved_models|trainer_output|tmp_trainer|multirun|wandb|mlruns|ray_results)$/;
const OUTPUT_FLAG =
  /(^|[-_.])(out(put)?|save|log(ging)?|results?|work|default_root|hydra\.(run|sweep))[-_.]?(dir|path|folder|file)$|^(o|out|output)$/i;
/** Such a flag names a model to load about as often as a place to save one. */
const CHECKPOINT_FLAG = /(ckpt|checkpoints?)[-_.]?dir$/i;
const PLAIN_PATH = /^[\w./=,+-]{1,200}$/;
const PLACEHOLDER = /^(\.gitkeep|\.keep|\.gitignore|README.*)$/;

/** A larger file that the command names is data, and is frozen only on request. */
const MAX_NAMED_BYTES = 16 << 20;
/** A folder with this many entries, none of them code, is data, and is not searched for sources. */
const ENTRIES_OF_DATA = 500;
/** A top folder beyond either limit is no part of the project, as in a home folder. */
const TOP_FOLDER_LIMITS = { entries: 50_000, sources: 2000 };

export interface ProjectQuery {
  readonly command: readonly string[];
  /** The tidy paths of `--input`, and those of `--output` and `--keep`. */
  readonly inputs: readonly string[];
  readonly written: readonly string[];
}

export interface Project {
  readonly inputs: string[];
  readonly ignore: string[];
  readonly results: string[];
  /** The top folders that hold sources, but are too large to freeze unasked. */
  readonly tooLarge: string[];
}

interface NamedPath {
  readonly path: string;
  readonly isOutput: boolean;
}

/** Whether the folder is a virtual or conda environment. */
export function isEnvironment(folder: string): boolean {
  return ['pyvenv.cfg', 'conda-meta'].some((mark) => entryExists(join(folder, mark)));
}

/** The paths in the project that the command's arguments name. */
function namedPaths(folder: string, command: readonly string[]): NamedPath[] {
  return argumentsOf(command).flatMap(({ name = '', values }) =>
    values.flatMap((value) => {
      const path = tidyPath(value);
      if (contains('..', path) && (existsSync(join(folder, path)) || OUTPUT_FLAG.test(name)))
        throw new TritiumError(
          'input',
          `${value} would lead elsewhere from the run's own folder; give it as ${join(folder, path)}, or start from a folder that holds it`,
        );
      const isOutput = OUTPUT_FLAG.test(name) || (CHECKPOINT_FLAG.test(name) && RESULT_FOLDER.test(path));
      const isPath = existsSync(join(folder, path)) || (isOutput && PLAIN_PATH.test(path));
      return isInsideFolder(path) && isPath ? [{ path, isOutput }] : [];
    }),
  );
}

function isFolderWithoutCode(place: string): boolean {
  // transformers saves a chat template with each model.
  const isCode = (name: string) => CODE_NAME.test(name) && name !== 'chat_template.jinja';
  return isReadable(place) && isFolder(place) && !namesIn(place).some(isCode);
}

/** The project's top folders whose names say that they hold results, and that have no code at their top. */
export function usualResultFolders(folder: string): string[] {
  return namesIn(folder).filter(
    (name) => RESULT_FOLDER.test(name) && isFolderWithoutCode(join(folder, name)),
  );
}

/** A path that does not exist counts too, since the user may fill it before the run resumes. */
function findResults(folder: string, git: GitFiles, outputs: string[], inputs: string[]): string[] {
  const holdsOnlyResults = (path: string): boolean =>
    isFolderWithoutCode(join(folder, path)) &&
    git.trackedUnder(path).every((file) => PLACEHOLDER.test(basename(file)));
  return [...new Set([RUNS_FOLDER, ...usualResultFolders(folder), ...outputs])]
    .filter((path) => !existsSync(join(folder, path)) || holdsOnlyResults(path))
    .filter((path) => !inputs.some((input) => input !== '.' && contains(input, path)))
    .sort();
}

/** Lists the folders of data under a top folder, or returns undefined if that is beyond the limits. */
function dataFolders(project: string, top: string): string[] | undefined {
  const [data, count] = [[] as string[], { entries: 0, sources: 0 }];
  for (const folders = [top]; folders.length > 0;) {
    const folder = folders.pop() ?? top;
    const place = join(project, folder);
    const isOpaque = !isReadable(place) || /(^|\/)(\.[^/]*|node_modules|site-packages)$/.test(folder);
    const names = isOpaque ? [] : markedNamesIn(place);
    if (isOpaque || (names.length >= ENTRIES_OF_DATA && !names.some((name) => CODE_NAME.test(name)))) {
      data.push(folder);
    } else if (!isEnvironment(place)) {
      count.entries += names.length;
      count.sources += names.filter((name) => CODE_NAME.test(name) || SETTINGS_NAME.test(name)).length;
      folders.push(
        ...names.flatMap((name) => (name.endsWith('/') ? posix.join(folder, name.slice(0, -1)) : [])),
      );
    }
    if (count.entries > TOP_FOLDER_LIMITS.entries || count.sources > TOP_FOLDER_LIMITS.sources)
      return undefined;
  }
  return data;
}

/** Chooses the folders that the search for sources leaves out, so that it stays quick beside any amount of data. */
function unsearched(
  folder: string,
  results: string[],
  needed: string[],
): Pick<Project, 'ignore' | 'tooLarge'> {
  const tops = namesIn(folder).filter(
    (name) =>
      !results.includes(name) &&
      isReadable(join(folder, name)) &&
      statIfPresent(join(folder, name))?.isDirectory(),
  );
  const found = tops.map((top) => ({ top, data: dataFolders(folder, top) }));
  const mayIgnore = (path: string): boolean =>
    isUtf8Path(path) && !needed.some((each) => overlap(each, path));
  // A pattern with a final slash would not match a link to a folder.
  const patterns = found
    .flatMap(({ top, data }) => data ?? top)
    .filter(mayIgnore)
    .map((path) => `/${path.replace(/[\\*?[\] ]/g, '\\$&')}`);
  return {
    ignore: patterns.sort(),
    tooLarge: found.flatMap(({ top, data }) => (!data && mayIgnore(top) ? top : [])),
  };
}

export function surveyProject(folder: string, query: ProjectQuery): Project {
  const git = new GitFiles(folder);
  const named = namedPaths(folder, query.command).filter(
    ({ path }) => !query.written.some((each) => overlap(each, path)),
  );
  const paths = (isOutput: boolean): string[] =>
    named.flatMap((each) => (each.isOutput === isOutput ? each.path : []));
  const results = findResults(folder, git, paths(true), [
    ...query.inputs,
    ...paths(false).filter((path) => path !== RUNS_FOLDER),
  ]);
  const isWhole = git.isRepository || query.inputs.includes('.');
  // The run's folder shows nothing else of earlier results. And an edit to a script or config that git ignores must count.
  const needsFreezing = (path: string): boolean => {
    if (results.some((each) => contains(each, path))) return !results.includes(path);
    const stats = statIfPresent(join(folder, path), lstatSync);
    const isInstalled = path
      .split('/')
      .some((_, depth, names) => isEnvironment(join(folder, ...names.slice(0, depth))));
    if (!stats?.isFile() || stats.size > MAX_NAMED_BYTES || isInstalled) return false;
    return isWhole ? git.isIgnored(path, false, 0) : !CODE_NAME.test(path) && !SETTINGS_NAME.test(path);
  };
  const own = [...query.inputs, ...paths(false).filter(needsFreezing)];
  const scripts = paths(false).filter((path) => CODE_NAME.test(path) || SETTINGS_NAME.test(path));
  return {
    inputs: [...new Set([...(isWhole ? ['.'] : SOURCE_GLOBS), ...own])],
    results,
    ...(isWhole ? { ignore: [], tooLarge: [] } : unsearched(folder, results, [...own, ...scripts])),
  };
}
