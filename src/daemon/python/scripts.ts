/** Finds the scripts that a launch's command names, directly or through other shell scripts. */
import { existsSync, readFileSync } from 'node:fs';
import { delimiter, dirname, posix, relative, resolve } from 'node:path';
import { errorCode } from '../../errors.js';
import { isReadable } from '../../platform/files/links.js';
import { contains, statIfPresent } from '../../platform/files/paths.js';
import { workingTree } from '../../platform/run-folder.js';
import type { Environment } from '../../protocol/environment.js';
import { ContentStore } from '../../store/content-store.js';
import { storedSources } from '../../store/manifest.js';
import type { RunContext } from '../context.js';

export const MAX_TEXT_BYTES = 1 << 20;
const MAX_SCRIPTS = 200;
const SCRIPT_NAME = /\.(py|(ba|z)?sh|mk)$|(^|\/)Makefile$/;

export interface LaunchCommand {
  readonly command: string;
  readonly variables: Environment;
}

export interface Script {
  /** What a message calls it. */
  readonly name: string;
  /** Without its comment lines. */
  readonly text: string;
  /** A `linked` script is the project's but no input. An `installed` one is in an environment, or outside the project. */
  readonly kind: 'frozen' | 'linked' | 'installed';
}

export function withoutComments(text: string): string {
  return text.replace(/^[ \t]*#(?!!).*$/gm, '');
}

/** Returns a file's text without its comment lines, or undefined if it is not a small text file that can be read. */
export function readCode(path: string): string | undefined {
  const stats = existsSync(path) && isReadable(path) ? statIfPresent(path) : undefined;
  if (!stats?.isFile() || stats.size > MAX_TEXT_BYTES) return undefined;
  // A command may name a file in /proc or /sys. Reading one may fail, or block if it claims to be empty.
  if (Number(stats.size) === 0) return '';
  try {
    const bytes = readFileSync(path);
    return bytes.includes(0) ? undefined : withoutComments(bytes.toString());
  } catch (error) {
    if (errorCode(error) === undefined) throw error;
    return undefined;
  }
}

/** The command itself comes first. */
export function scriptsOf(
  { run, plan, ledger }: RunContext,
  { command, variables }: LaunchCommand,
): Script[] {
  const [store, sources] = [new ContentStore(ledger.home.store), storedSources(run, ledger.store.blobs.json)];
  const project = workingTree(run, plan);
  const programFolders = (variables.PATH ?? '').split(delimiter).map((folder) => resolve(project, folder));
  const inProject = (path: string): string => (contains(project, path) ? relative(project, path) : path);
  const open = (name: string): Script | undefined => {
    const stored = sources?.files.get(name);
    const text = readCode(stored ? store.pathOf(stored.digest) : resolve(project, name));
    if (text === undefined || !(SCRIPT_NAME.test(name) || text.startsWith('#!'))) return undefined;
    const isInstalled = posix.isAbsolute(name) || existsSync(resolve(project, name, '../../pyvenv.cfg'));
    return { name, text, kind: stored ? 'frozen' : isInstalled ? 'installed' : 'linked' };
  };
  const meanings = (word: string, caller: string): string[] => {
    const programs = word.includes('/') ? [] : programFolders.map((folder) => resolve(folder, word));
    // A script may call one beside it, as "$(dirname "$0")/next.sh".
    const paths = [word === 'make' ? 'Makefile' : word, `./${word}`, `${dirname(caller)}/${word}`];
    return [...paths, programs.find((path) => existsSync(path)) ?? word].map((path) =>
      inProject(resolve(project, path)),
    );
  };
  const scripts: Script[] = [{ name: 'its command', text: command, kind: 'frozen' }];
  const seen = new Set<string>();
  for (const { name, text, kind } of scripts) {
    if (kind === 'installed' || name.endsWith('.py')) continue;
    for (const path of [...new Set(text.match(/[\w.+/-]{2,255}/g))].flatMap((word) => meanings(word, name))) {
      const script = seen.size < seen.add(path).size && scripts.length < MAX_SCRIPTS ? open(path) : undefined;
      if (script) scripts.push(script);
    }
  }
  return scripts;
}
