/** Where uv, conda, Poetry, pixi and pyenv keep their environments, by their documented defaults. */
import { basename, dirname, join, resolve } from 'node:path';
import { folderWith, headOf, isExecutable, listFolder, statsOf } from './files.js';
import type { Shell } from './shell-state.js';

/** Orders names such as 3.9.18 and 3.12.1 by their numbers. */
function byVersion(left: string, right: string): number {
  const padded = (name: string): string => name.replace(/\d+/g, (digits) => digits.padStart(8, '0'));
  return padded(left) < padded(right) ? -1 : 1;
}

/** The value of an option, written as `--name value` or `--name=value`. */
function option(words: readonly string[], ...names: string[]): string | undefined {
  const at = words.findIndex((word) => names.includes(word.replace(/=.*/, '')));
  return at < 0 ? undefined : (/=(.*)/.exec(words[at] ?? '')?.[1] ?? words[at + 1]);
}

/** The folder of the conda environment with this name or path. */
export function condaPrefix(name: string, { folder, variables }: Shell): string | undefined {
  if (name.includes('/')) return resolve(folder, name);
  const { HOME = '/', CONDA_EXE, CONDA_ENVS_PATH = '', MAMBA_ROOT_PREFIX, PATH = '' } = variables;
  const programs = [CONDA_EXE ?? [], PATH.split(':').map((entry) => join(entry, 'conda'))].flat();
  const roots = [
    ...programs.filter(isExecutable).map((program) => dirname(dirname(program))),
    ...(MAMBA_ROOT_PREFIX ? [MAMBA_ROOT_PREFIX] : []),
    ...['.conda', 'micromamba', '.local/share/mamba'].map((root) => join(HOME, root)),
  ];
  const registered = headOf(join(HOME, '.conda/environments.txt'))?.split('\n') ?? [];
  const named = [
    ...CONDA_ENVS_PATH.split(':').flatMap((envs) => (envs === '' ? [] : join(envs, name))),
    ...roots.map((root) => join(root, 'envs', name)),
    ...registered.filter((path) => basename(path) === name),
  ];
  return (name === 'base' ? roots : named).find((path) => statsOf(join(path, 'conda-meta')));
}

function uvPrefix(options: readonly string[], { folder, variables }: Shell): string | undefined {
  if (options.some((word) => /^--(with|isolated|script)/.test(word))) return undefined;
  if (options.includes('--active') && variables.VIRTUAL_ENV) return variables.VIRTUAL_ENV;
  const start = resolve(folder, option(options, '--directory') ?? '', option(options, '--project') ?? '');
  // The members of a workspace share the environment beside its lock file.
  const project = options.includes('--no-project')
    ? undefined
    : (folderWith('uv.lock', start) ?? folderWith('pyproject.toml', start));
  if (project !== undefined) return resolve(project, variables.UV_PROJECT_ENVIRONMENT ?? '.venv');
  return variables.VIRTUAL_ENV ?? join(folderWith('.venv', start) ?? start, '.venv');
}

/** The environment in which `MANAGER run OPTIONS` starts a program, or undefined if only the manager can tell. */
export function managedPrefix(manager: string, options: readonly string[], shell: Shell): string | undefined {
  const { folder, variables } = shell;
  if (manager === 'uv') return uvPrefix(options, shell);
  if (manager === 'pixi') {
    const project = folderWith('.pixi', folder) ?? folder;
    return join(project, '.pixi/envs', option(options, '-e', '--environment') ?? 'default');
  }
  if (!/conda|mamba/.test(manager)) {
    const project = folderWith('.venv', folder);
    return variables.VIRTUAL_ENV ?? (project && join(project, '.venv'));
  }
  const path = option(options, '-p', '--prefix');
  if (path !== undefined) return resolve(folder, path);
  return condaPrefix(option(options, '-n', '--name') ?? variables.CONDA_PREFIX ?? 'base', shell);
}

/** The program that a pyenv shim starts, or undefined if it passes on to the rest of the PATH. */
export function pyenvProgram(shim: string, { folder, variables }: Shell): string | undefined {
  const root = dirname(dirname(shim));
  const local = folderWith('.python-version', folder);
  const chosen =
    variables.PYENV_VERSION ?? headOf(local ? join(local, '.python-version') : join(root, 'version'));
  const installed = listFolder(join(root, 'versions')).sort(byVersion);
  // `3.12` stands for the newest 3.12.x.
  const complete = (version: string): string | undefined =>
    installed.includes(version) ? version : installed.findLast((name) => name.startsWith(`${version}.`));
  return (chosen?.split(/[\s:]+/) ?? [])
    .flatMap((version) => complete(version) ?? [])
    .map((version) => join(root, 'versions', version, 'bin', basename(shim)))
    .find(isExecutable);
}
