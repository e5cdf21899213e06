/**
 * Looks for the ways in which a launch could read a working tree although its imports are redirected. It reads the
 * command, the scripts that the command names, and the run's code and config files.
 */
import { existsSync } from 'node:fs';
import { basename, delimiter, dirname, join, posix, relative } from 'node:path';
import { readTextIfPresent } from '../../platform/files/durable.js';
import { isReadable } from '../../platform/files/links.js';
import { displayPath } from '../../platform/files/names.js';
import { contains, namesIn } from '../../platform/files/paths.js';
import { isFolder } from '../../platform/run-folder.js';
import type { Environment } from '../../protocol/environment.js';
import { ContentStore } from '../../store/content-store.js';
import { isCodeOrConfigFile, storedSources, type StoredSources } from '../../store/manifest.js';
import type { RunContext } from '../context.js';
import { copiedPaths } from './imports.js';
import {
  MAX_TEXT_BYTES,
  readCode,
  scriptsOf,
  withoutComments,
  type LaunchCommand,
  type Script,
} from './scripts.js';

const PACKAGING_FILES = ['pyproject.toml', 'setup.py', 'setup.cfg'];
const ASSIGNMENT = /\bPYTHONPATH(?:=| *:= *)((?:"[^"\n]*"|\$\([^)\n]*\)|[^\s;"])*)/g;
const CURRENT_FOLDER = /^(\$PWD|\$\{PWD\}|\$\(pwd\)|`pwd`)/;
/** After any of these, Python starts without tritium's sitecustomize. */
const DROPS_REDIRECTION = {
  'clears PYTHONPATH':
    /\b(unset( +\w+)*|env +(-u|--unset=)) *PYTHONPATH\b|\benv +(-i?|--ignore-environment) /,
  'starts a command with other variables':
    /\bsrun\b.* --export[= ](?!["']?ALL)|(?<![\w./-])(sudo|ssh|pdsh|tox) /,
  'runs Python with -I, -E or -S':
    /(python[\d.]*|\bPYTHON\w*[})]?|sys\.executable\}?)(["', ]+(-[WX]["', ]*[\w:=.]+|-[bBdOPqsuv]+))*["', ]+-[bBdOPqsuv]*[IES]/,
};
/** What comes before a path that is only added to Python's search path, where it is redirected. */
const SEARCH_PATH = /sys\.path|addsitedir|PYTHONPATH=\S*$/;
const STARTS_PROGRAMS = /subprocess|os\.(system|popen|exec)/;
const RESOLVES_OWN_PATH =
  /^(?!.*sys\.path).*(__file__.*\.resolve\(|realpath.*(__file__|\$\{?(0|BASH_SOURCE))|readlink -[fem])/m;

/** What some texts say about one working tree. */
interface Findings {
  /** Where one names a copied source by its path in the tree. */
  names?: string;
  /** Where one starts Python without the redirection. */
  drops?: string;
  /** Whether one puts the tree on Python's search path. */
  searches?: boolean;
}

/** Matches a path in `tree`, however the user's home is spelt, and captures the part below the tree. */
function pathPattern(tree: string, { HOME }: Environment): RegExp {
  const homes = HOME && contains(HOME, dirname(tree)) ? ['~', '$HOME', '${HOME}', '"$HOME"'] : [];
  const spellings = [tree, ...homes.map((home) => `${home}/${relative(HOME ?? '', tree)}`)];
  const escaped = spellings.map((each) => each.replace(/[^\w/]/g, '\\$&'));
  return new RegExp(`(?<![\\w.}])(?:${escaped.join('|')})(/[\\w./+@-]*)?(?![\\w.+@-])`, 'g');
}

function notePaths(
  found: Findings,
  { name, text }: Script,
  pattern: RegExp,
  copied: ReadonlySet<string>,
): void {
  for (const { 0: path, 1: below = '', index } of text.matchAll(pattern)) {
    if (!copied.has(posix.join('.', below).replace(/\/$/, ''))) continue;
    if (SEARCH_PATH.test(text.slice(text.lastIndexOf('\n', index) + 1, index))) found.searches = true;
    else found.names ??= `${displayPath(name)} names ${path}`;
  }
}

/** Whether these entries lead to the copies of all the project's packages, ahead of any install. */
function holdsEveryPackage(entries: readonly string[], copied: ReadonlySet<string>): boolean {
  const folders = entries.map((entry) => posix.join(entry.replace(CURRENT_FOLDER, '.'), '.'));
  const packages = [...copied]
    .flatMap((path) => (basename(path) === '__init__.py' ? [dirname(path)] : []))
    .filter((path) => !copied.has(join(path, '../__init__.py')) && !/(^|\/)tests?(\/|$)/.test(path));
  return packages.length > 0 && packages.every((path) => folders.includes(dirname(path)));
}

/** Says how a script starts Python without the redirection. `mayMend` excuses a PYTHONPATH that does the same job. */
function howDropped(
  { name, text }: Script,
  copied: ReadonlySet<string>,
  mayMend: boolean,
): string | undefined {
  const [how] = Object.entries(DROPS_REDIRECTION).find(([, pattern]) => pattern.test(text)) ?? [];
  if (how !== undefined) return `${displayPath(name)} ${how}`;
  for (const [, value = ''] of text.matchAll(ASSIGNMENT)) {
    const entries = value.replace(/["']/g, '').split(delimiter);
    const kept = entries.findIndex((entry) => /\$[{(]?PYTHONPATH/.test(entry));
    const isShadowed = kept > 0 && [...copied].some((path) => basename(path) === 'sitecustomize.py');
    if ((kept >= 0 && !isShadowed) || (mayMend && holdsEveryPackage(entries, copied))) continue;
    return `${displayPath(name)} ${isShadowed ? 'may put another sitecustomize.py first on' : 'replaces'} PYTHONPATH`;
  }
  return undefined;
}

const storedFindings = new WeakMap<StoredSources, Map<string, Findings>>();

/** Searches the stored code and config files, once for each run and tree. */
function searchSources(sources: StoredSources, store: ContentStore, tree: string, pattern: RegExp): Findings {
  const byPattern = storedFindings.get(sources) ?? new Map<string, Findings>();
  storedFindings.set(sources, byPattern);
  const known = byPattern.get(pattern.source);
  if (known) return known;
  const [found, copied]: [Findings, ReadonlySet<string>] = [{}, copiedPaths(sources)];
  for (const { path, digest, bytes, holdout } of sources.manifest.files) {
    // A notebook's outputs are full of paths.
    if (holdout || bytes > MAX_TEXT_BYTES || !isCodeOrConfigFile(path) || /\.(ipynb|so)$/.test(path))
      continue;
    const text = readTextIfPresent(store.pathOf(digest)) ?? '';
    if (!text.includes(basename(tree)) && !STARTS_PROGRAMS.test(text)) continue;
    const file: Script = { name: path, text: withoutComments(text), kind: 'frozen' };
    notePaths(found, file, pattern, copied);
    // A child inherits the redirection, unless its own command line drops it.
    if (path.endsWith('.py') && STARTS_PROGRAMS.test(text)) found.drops ??= howDropped(file, copied, false);
  }
  byPattern.set(pattern.source, found);
  return found;
}

/** The .pth files of the environments on PATH and in the project. */
function pthFiles(tree: string, { PATH = '', HOME = '/' }: Environment): string[] {
  const inside = (folder: string): string[] =>
    isReadable(folder) && existsSync(folder) && isFolder(folder)
      ? namesIn(folder).map((name) => join(folder, name))
      : [];
  const prefixes = [...PATH.split(delimiter).map(dirname), join(HOME, '.local'), ...inside(tree)];
  return [...new Set(prefixes)]
    .flatMap((prefix) => inside(join(prefix, 'lib')))
    .filter((folder) => basename(folder).startsWith('python'))
    .flatMap((folder) => inside(join(folder, 'site-packages')))
    .filter((path) => path.endsWith('.pth'));
}

/** A command can choose any environment, so a project that can be installed counts as installed. */
function mayBeInstalled(tree: string, copied: ReadonlySet<string>, variables: Environment): boolean {
  const folders = new Set([...copied].map(dirname));
  return (
    [...copied].some((path) => PACKAGING_FILES.includes(basename(path))) ||
    [...folders].some((folder) => PACKAGING_FILES.some((name) => existsSync(join(tree, folder, name)))) ||
    pthFiles(tree, variables).some((path) => readCode(path)?.includes(tree))
  );
}

/**
 * Says how a launch could read the sources in `tree` that it has copies of, if it could.
 * With `isMountedOver` the tree's own path leads to the copies, and only the links in the run's folder lead back.
 */
export function findBypass(
  context: RunContext,
  launch: LaunchCommand,
  { tree, isMountedOver }: { tree: string; isMountedOver: boolean },
): string | undefined {
  const { run, ledger } = context;
  const sources = storedSources(run, ledger.store.blobs.json);
  if (!sources) return undefined;
  const [copied, scripts] = [copiedPaths(sources), scriptsOf(context, launch)];
  const own = scripts.filter(({ kind }) => kind !== 'installed');
  const dropped = (mayMend: boolean): string | undefined =>
    own.map((script) => howDropped(script, copied, mayMend)).find(Boolean);
  for (const { name, text, kind } of context.plan.origins?.includes(tree) ? [] : own) {
    const leadsBack = RESOLVES_OWN_PATH.test(text) || (name.endsWith('.py') && dropped(false) !== undefined);
    if (kind === 'linked' && leadsBack)
      return `${displayPath(name)} is no input, and works from its real folder`;
  }
  if (isMountedOver) return undefined;

  const pattern = pathPattern(tree, launch.variables);
  const found = { ...searchSources(sources, new ContentStore(ledger.home.store), tree, pattern) };
  for (const script of scripts) notePaths(found, script, pattern, copied);
  if (found.names !== undefined) return found.names;
  const staysInFolder = !own.some(({ text }) => /\b(cd|pushd|chdir)\b/.test(text));
  const drops = dropped(staysInFolder && !found.searches) ?? found.drops;
  return drops && (found.searches || mayBeInstalled(tree, copied, launch.variables)) ? drops : undefined;
}
