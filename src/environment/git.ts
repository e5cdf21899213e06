/** The commit, branch and state of a working tree. Nothing is read about remotes, whose URLs may hold credentials. */
import { execFile } from 'node:child_process';
import { mkdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import type { GitState } from '../events/environment.js';
import { folderWith, headOf, listFolder } from './files.js';

const TIMEOUT_MS = 5000;
/** The settings that say how to compare a file with the index. None of them names a program. */
const COMPARISON_SETTINGS =
  /^\s*(?:filemode|symlinks|ignorecase|autocrlf|eol|trustctime|checkstat)\s*=\s*\w+$/gim;

/** Returns git's output, or undefined if it fails. The daemon's PATH comes last, since it may start with a project's. */
export function git(folder: string, args: readonly string[], variables = {}): Promise<string | undefined> {
  const PATH = `/usr/local/bin:/usr/bin:/bin:${process.env.PATH ?? ''}`;
  const env = { PATH, GIT_CONFIG_NOSYSTEM: '1', GIT_OPTIONAL_LOCKS: '0', ...variables };
  return new Promise((resolve) => {
    execFile('git', args, { cwd: folder, env, timeout: TIMEOUT_MS, maxBuffer: Infinity }, (error, output) =>
      resolve(error ? undefined : output),
    );
  });
}

interface Repository {
  readonly top: string;
  readonly commit: string;
  /** The folders of the index, and of the objects and config. They differ in a linked worktree. */
  readonly own: string;
  readonly common: string;
}

/**
 * `git status` runs the fsmonitor and the filters that .git/config names, and a stage can write that file. So git is
 * given a repository in `scratch`, which has the real one's index and objects but not its config.
 */
async function isDirty({ top, commit, own, common }: Repository, scratch: string): Promise<boolean | null> {
  const settings = headOf(join(common, 'config'))?.match(COMPARISON_SETTINGS) ?? [];
  const format =
    commit.length > 40 ? ['repositoryformatversion=1', '[extensions]', 'objectformat=sha256'] : [];
  const remove = (): void => rmSync(scratch, { recursive: true, force: true });
  remove();
  try {
    mkdirSync(join(scratch, 'refs'), { recursive: true, mode: 0o700 });
    writeFileSync(join(scratch, 'HEAD'), commit);
    writeFileSync(join(scratch, 'config'), ['[core]', ...settings, ...format, ''].join('\n'));
    const indexes = listFolder(own).filter((name) => /^(index$|sharedindex\.)/.test(name));
    for (const path of [join(common, 'objects'), ...indexes.map((name) => join(own, name))])
      symlinkSync(path, join(scratch, basename(path)));
    // Looking inside a submodule would start git with that one's config.
    const status = [
      'status',
      '--porcelain',
      '--untracked-files=no',
      '--no-renames',
      '--ignore-submodules=dirty',
    ];
    const changes = await git(top, status, { GIT_DIR: scratch, GIT_WORK_TREE: top });
    return changes === undefined ? null : changes !== '';
  } finally {
    remove();
  }
}

/** Returns null outside a repository, before its first commit, and without git. `scratch` is a private path to use. */
export async function gitState(folder: string, scratch: string): Promise<GitState | null> {
  const top = folderWith('.git', folder);
  if (top === undefined) return null;
  const questions = ['--absolute-git-dir', '--git-common-dir', 'HEAD', '--symbolic-full-name', 'HEAD'];
  const answers = await git(top, ['rev-parse', ...questions], { GIT_DIR: join(top, '.git') });
  const [own, common, commit, reference] = answers?.split('\n') ?? [];
  if (!own || !common || !commit || !/^[0-9a-f]{40,64}$/.test(commit)) return null;
  const branch = /^refs\/heads\/(.+)/.exec(reference ?? '')?.[1] ?? null;
  return { commit, branch, dirty: await isDirty({ top, commit, own, common }, scratch) };
}
