/** Finds the folders in which git keeps copies of a file. The daemon runs this, so git must start no other program. */
import { dirname, join, relative, resolve } from 'node:path';
import { folderWith, headOf, realPath, statsOf } from './files.js';
import { git } from './git.js';

/** More paths might not fit on a command line. */
const MAX_PATHS = 500;

/** Yields the top of each repository around a path, from the innermost. The path may be such a top itself. */
function* repositoriesAround(path: string): Generator<string> {
  for (let top = folderWith('.git', path); top !== undefined;) {
    yield top;
    top = top === '/' ? undefined : folderWith('.git', dirname(top));
  }
}

/** Whether one of the paths is in the index, or in any commit that a ref or a reflog reaches. In doubt, it is. */
async function isOrWasTracked(top: string, paths: readonly string[]): Promise<boolean> {
  if (paths.length > MAX_PATHS) return true;
  // A stage can write .git/config, where a monitor or a partial clone's remote names a program.
  const variables = {
    GIT_DIR: join(top, '.git'),
    GIT_WORK_TREE: top,
    GIT_LITERAL_PATHSPECS: '1',
    GIT_ALLOW_PROTOCOL: '',
  };
  const names = paths.map((path) => relative(top, path) || '.');
  for (const question of [['ls-files'], ['rev-list', '-1', '--all', '--reflog', '--full-history']]) {
    const answer = await git(top, ['-c', 'core.fsmonitor=false', ...question, '--', ...names], variables);
    if (answer !== '') return true;
  }
  return false;
}

/** A submodule's or a linked worktree's .git is a file that names the real folder. */
function commonFolder(top: string): string {
  const named = /^gitdir: (.+)/.exec(headOf(join(top, '.git')) ?? '')?.[1];
  const own = resolve(top, named ?? '.git');
  return resolve(own, headOf(join(own, 'commondir'))?.trim() ?? '.');
}

/** Adds a folder of objects, and those from which it borrows, as a clone made with `--reference` does. */
function addObjects(found: Set<string>, folder: string): void {
  if (!statsOf(folder)?.isDirectory() || found.has(realPath(folder))) return;
  found.add(realPath(folder));
  for (const line of headOf(join(folder, 'info/alternates'))?.split('\n') ?? [])
    if (line !== '' && !line.startsWith('#')) addObjects(found, resolve(folder, line));
}

/**
 * Returns the object folders, Git LFS's included, of each repository that holds or has held one of these absolute
 * paths. A pack mixes a file's versions with all others, so nothing smaller can be hidden.
 */
export async function gitObjectsHolding(paths: readonly string[]): Promise<string[]> {
  const repositories = new Map<string, string[]>();
  for (const path of paths) {
    for (const top of repositoriesAround(path)) {
      const inside = repositories.get(top) ?? [];
      repositories.set(top, inside);
      inside.push(path);
    }
  }
  const found = new Set<string>();
  for (const [top, inside] of repositories) {
    if (!(await isOrWasTracked(top, inside))) continue;
    for (const name of ['objects', 'lfs/objects']) addObjects(found, join(commonFolder(top), name));
  }
  return [...found];
}
