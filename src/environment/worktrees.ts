/** Finds a project's place in the other worktrees of its git repository. It reads git's files, and starts no program. */
import { basename, dirname, join, relative, resolve } from 'node:path';
import { folderWith, headOf, listFolder, realPath } from './files.js';

/** Reads a file that holds a path, which may be relative to the file's folder. */
function pathIn(file: string): string | undefined {
  const text = headOf(file)
    ?.replace(/^gitdir: /, '')
    .trimEnd();
  return text ? realPath(resolve(dirname(file), text)) : undefined;
}

export function otherWorktrees(project: string): string[] {
  const top = folderWith('.git', project);
  if (top === undefined) return [];
  const own = pathIn(join(top, '.git')) ?? join(top, '.git');
  const common = pathIn(join(own, 'commondir')) ?? own;
  const linked = listFolder(join(common, 'worktrees')).flatMap(
    (name) => pathIn(join(common, 'worktrees', name, 'gitdir')) ?? [],
  );
  return [...(basename(common) === '.git' ? [common] : []), ...linked]
    .map(dirname)
    .filter((other) => other !== top)
    .map((other) => join(other, relative(top, project)));
}
