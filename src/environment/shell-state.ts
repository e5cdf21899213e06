/** The part of a shell's state that decides which Python a command starts, and the builtins that change it. */
import { dirname, join, resolve } from 'node:path';
import { isExecutable } from './files.js';
import { condaPrefix } from './managers.js';

export interface Shell {
  readonly folder: string;
  readonly variables: Readonly<Record<string, string | undefined>>;
  /** Set once a command has changed the PATH in a way that cannot be followed: the reason. */
  readonly lost?: string;
  /** Where to read a script, if the launch gets a stored copy of it. */
  readonly copyOf?: (path: string) => string | undefined;
}

/** Stands for the part of a word that only running the command would give. No path or variable holds it. */
export const UNKNOWN = '\0';
export const ASSIGNMENT = /^(\w+)=(.*)$/s;

/** How a script names its own folder. */
const SCRIPT_FOLDER = /\$\(dirname "?\$(?:0|\{BASH_SOURCE(?:\[0\])?\})"?\)/g;
const VARIABLE = /\\(.)|\$(\w+)|\$\{(\w+)(?::?-([^{}]*))?\}|\$\(pwd\)|\$[({].*|`.*/gs;

function substitute(text: string, shell: Shell): string {
  return text.replace(
    VARIABLE,
    (all, escaped?: string, bare?: string, braced?: string, fallback?: string) => {
      const name = all === '$(pwd)' ? 'PWD' : (bare ?? braced);
      if (name === undefined) return escaped ?? UNKNOWN;
      const value = name === 'PWD' ? shell.folder : (shell.variables[name] ?? '');
      return value === '' && fallback !== undefined ? substitute(fallback, shell) : value;
    },
  );
}

/** Removes a word's quotes and fills in its variables. A word that is one unquoted variable may give several. */
export function expand(word: string, shell: Shell): string[] {
  const text = word
    .replace(SCRIPT_FOLDER, () => dirname(shell.variables[0] ?? `${UNKNOWN}/.`))
    .replace(/^(\w+=)?~(?=\/|$)/, '$1${HOME}')
    .replace(
      /'([^']*)'|"((?:[^"\\]|\\.)*)"|(?:[^'"\\]|\\.)+/gs,
      (bare, single?: string, double?: string) => single ?? substitute(double ?? bare, shell),
    );
  return /^\$(\w+|\{.*\})$/.test(word) ? text.split(/\s+/).filter((each) => each !== '') : [text];
}

export function assign(shell: Shell, words: readonly string[]): Shell {
  const pairs = words.flatMap((word) => {
    const [, name, value] = ASSIGNMENT.exec(word) ?? [];
    return name === undefined ? [] : [[name, value] as const];
  });
  if (pairs.length === 0) return shell;
  return { ...shell, variables: { ...shell.variables, ...Object.fromEntries(pairs) } };
}

export function activate(shell: Shell, prefix: string): Shell {
  const PATH = `${join(prefix, 'bin')}:${shell.variables.PATH ?? ''}`;
  return { folder: shell.folder, variables: { ...shell.variables, PATH } };
}

export function findProgram(name: string, { folder, variables }: Shell): string | undefined {
  const folders = name.includes('/') ? [''] : (variables.PATH ?? '/usr/local/bin:/usr/bin:/bin').split(':');
  for (const entry of folders) {
    const path = resolve(folder, entry, name);
    if (path.includes(UNKNOWN) || isExecutable(path)) return path;
  }
  return undefined;
}

function activateConda(shell: Shell, name: string): Shell {
  const prefix = condaPrefix(name, shell);
  return prefix === undefined
    ? { ...shell, lost: 'its conda environment was not found' }
    : activate(shell, prefix);
}

/** Returns the shell after a command that changes it, or undefined for any other command. */
export function afterBuiltin([program, ...args]: readonly string[], shell: Shell): Shell | undefined {
  const [first = '', second] = args.filter((word) => !/^(-|\d?[<>])/.test(word));
  switch (program) {
    case 'cd':
    case 'pushd':
      return { ...shell, folder: resolve(shell.folder, first) };
    case 'export':
      return assign(shell, args);
    case 'source':
    case '.':
      if (!/(^|\/)activate$/.test(first)) return undefined;
      if (second !== undefined && !/^\d+$/.test(second)) return activateConda(shell, second);
      return activate(shell, dirname(dirname(resolve(shell.folder, first))));
    case 'conda':
    case 'mamba':
    case 'micromamba':
      return first === 'activate' ? activateConda(shell, second ?? 'base') : undefined;
    case 'module':
    case 'ml':
      if (!args.some((word) => /python|conda|mamba|torch|tensorflow|jax/i.test(word))) return shell;
      return { ...shell, lost: '`module` chooses it when the command runs' };
    default:
      return undefined;
  }
}
