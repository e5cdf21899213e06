/** Works out which Pythons a command starts, by reading it and the scripts that it names. */
import { basename, dirname, join, resolve } from 'node:path';
import type { Command } from '../events/frozen-plan.js';
import { simpleCommands } from '../plan/shell/script.js';
import { statsOf } from './files.js';
import { managedPrefix, pyenvProgram } from './managers.js';
import { commandsIn, headerOf } from './scripts.js';
import {
  activate,
  afterBuiltin,
  assign,
  ASSIGNMENT,
  expand,
  findProgram,
  UNKNOWN,
  type Shell,
} from './shell-state.js';

const PYTHON = /^(python|pypy)[\d.]*t?$/;
const SHELLS = /^(ba|da|z|k)?sh$/;
/** Each of these starts the program that follows its own options. */
const WRAPPERS =
  /^(env|exec|command|time|timeout|nice|ionice|nohup|setsid|stdbuf|taskset|numactl|sudo|xargs|xvfb-run|srun|mpirun|mpiexec)$/;
const MANAGERS = /^(uv|conda|mamba|micromamba|pixi|poetry|pdm|pipenv)$/;
/** The options of a manager's `run` that take a value. */
const TAKES_VALUE =
  /^(-[npe]|--(name|prefix|cwd|environment|project|directory|python|package|extra|group|env-file|index|with(-\w+)?))$/;
const ELSEWHERE = /^(docker|podman|apptainer|singularity|enroot|ssh|sbatch|kubectl|uvx|pipx)$/;
const TASK_RUNNERS = /^(make|just)$/;
/** The system's shell scripts, such as `zcat` and `which`, start no Python. */
const SYSTEM_FOLDER = /^(\/usr)?\/s?bin\//;
const INSTALLER =
  /\b(pip[\d.]*|conda|(micro)?mamba|poetry|pdm|pipenv|pixi)\b[^\n;&|]*\s((un)?install|add|remove|update|sync|create)\b|\b(uv|pixi) (run|sync|add)\b|\bsetup\.py (install|develop)\b|(-m|\buv) venv\b|\bvirtualenv\s/;
const MAX_DEPTH = 12;
/** Scripts that call each other must not keep the daemon busy. */
const MAX_COMMANDS = 2000;

/** `shell` is the state in which the Python starts, and `missing` means that there is nothing to start. */
type Target = { executable: string; shell: Shell } | { unresolved: string; missing?: true };

/** `program` is the name under which the command starts it. */
export type Use = Target & { readonly program: string };

class Reader {
  readonly uses: Use[] = [];
  mayInstall = false;
  private commandsRead = 0;

  constructor(private readonly start: Shell) {}

  text(text: string, shell: Shell, depth: number, label?: string): void {
    const commands = simpleCommands(text);
    if (commands) this.script(commands, shell, depth, label);
    else this.assumePath(label ?? 'the script', shell, depth);
  }

  /** Returns the shell as the commands leave it. */
  private script(commands: readonly string[][], initial: Shell, depth: number, label?: string): Shell {
    let shell = initial;
    for (const written of commands) {
      if (++this.commandsRead > MAX_COMMANDS || depth > MAX_DEPTH) break;
      const words = written.flatMap((word) => expand(word, shell));
      // The written word is the label, since a variable such as $PYTHON may lead elsewhere in the next attempt.
      const program = label ?? written.find((word) => !ASSIGNMENT.test(word));
      const onlyAssigns = words.every((word) => ASSIGNMENT.test(word));
      const changed = onlyAssigns ? assign(shell, words) : afterBuiltin(words, shell);
      if (changed) shell = changed;
      else if (words[0] === 'source' || words[0] === '.')
        shell = this.sourced(words[1] ?? '', shell, depth + 1);
      else this.command(words, shell, depth, program);
    }
    return shell;
  }

  /** Only the project's files are read. Others, such as .bashrc, define functions whose bodies would mislead. */
  private sourced(path: string, shell: Shell, depth: number): Shell {
    const file = resolve(shell.folder, path);
    const commands = file.startsWith(`${this.start.folder}/`) ? commandsIn(this.copyOf(file)) : undefined;
    return this.script(commands ?? [], shell, depth, basename(path));
  }

  command(words: readonly string[], outer: Shell, depth: number, label?: string): void {
    const at = words.findIndex((word) => !ASSIGNMENT.test(word));
    const [name, ...args] = words.slice(at);
    if (at < 0 || !name || /^(echo|printf)$/.test(name) || depth > MAX_DEPTH) return;
    this.mayInstall ||= INSTALLER.test(words.join(' '));
    const [program, base, shell] = [label ?? name, basename(name), assign(outer, words.slice(0, at))];
    const add = (target: Target): void => void this.uses.push({ program, ...target });
    if (ELSEWHERE.test(base)) return add({ unresolved: 'it runs its program in another environment' });
    if (WRAPPERS.test(base)) return this.wrapped(args, shell, depth + 1, program);
    if (MANAGERS.test(base)) return this.managed(base, args, shell, depth + 1, program);
    if (SHELLS.test(base)) return this.shell(args, shell, depth + 1, program);
    if (TASK_RUNNERS.test(base)) return this.assumePath(program, shell, depth + 1);

    // A `cd` may have been in a subshell.
    const path = findProgram(name, shell) ?? findProgram(name, { ...shell, folder: this.start.folder });
    if (path === undefined || path.includes(UNKNOWN)) {
      if (path !== undefined && (PYTHON.test(base) || name.includes(UNKNOWN)))
        add({ unresolved: 'its path is computed when the command runs' });
      else if (PYTHON.test(base)) add({ unresolved: 'it was not found', missing: true });
    } else if (shell.lost !== undefined && !name.includes('/')) {
      if (PYTHON.test(base) || !SYSTEM_FOLDER.test(path)) add({ unresolved: shell.lost });
    } else {
      this.file(path, shell, depth + 1, program);
    }
  }

  /** A program that was found: Python itself, a script, or a binary that is taken to start no Python. */
  private file(path: string, shell: Shell, depth: number, program: string): void {
    const name = basename(path);
    const { interpreter, isPyenvShim } = headerOf(this.copyOf(path)) ?? {};
    if (isPyenvShim) {
      const PATH = shell.variables.PATH?.split(':').filter((entry) => resolve(entry) !== dirname(path));
      const chosen = pyenvProgram(path, shell);
      const rest =
        chosen === undefined
          ? assign(shell, [`PATH=${PATH?.join(':') ?? ''}`])
          : activate(shell, dirname(dirname(chosen)));
      return this.command([name], rest, depth, program);
    }
    if (PYTHON.test(name)) {
      const isShim = interpreter !== undefined || basename(dirname(path)) === 'shims';
      this.uses.push({
        program,
        ...(isShim ? { unresolved: `${path} chooses it when it runs` } : { executable: path, shell }),
      });
      return;
    }
    if (!interpreter) return;
    if (!interpreter.some((word) => SHELLS.test(basename(word))))
      this.command(interpreter, shell, depth, program);
    else if (!SYSTEM_FOLDER.test(path)) this.scriptFile(path, shell, depth, program);
  }

  private copyOf(path: string): string {
    return this.start.copyOf?.(path) ?? path;
  }

  private scriptFile(path: string, shell: Shell, depth: number, program: string): void {
    const known = this.uses.length;
    this.script(commandsIn(this.copyOf(path)) ?? [], assign(shell, [`0=${path}`]), depth, program);
    if (this.uses.length === known) this.assumePath(program, shell, depth);
  }

  /** The wrapped program is the first word that names one, unless it follows an option and starts no Python. */
  private wrapped(args: readonly string[], outer: Shell, depth: number, wrapper: string): void {
    const known = this.uses.length;
    for (const [at, word] of args.entries()) {
      const shell = assign(outer, args.slice(0, at));
      if (word.startsWith('-') || ASSIGNMENT.test(word)) continue;
      if (!PYTHON.test(basename(word)) && findProgram(word, shell) === undefined) continue;
      if (++this.commandsRead > MAX_COMMANDS) return;
      this.command(args.slice(at), shell, depth, wrapper);
      if (this.uses.length > known || !args[at - 1]?.startsWith('-')) return;
    }
  }

  private managed(
    manager: string,
    args: readonly string[],
    shell: Shell,
    depth: number,
    program: string,
  ): void {
    const run = args.indexOf('run');
    if (run < 0) return;
    const at = args.findIndex(
      (word, index) => index > run && !word.startsWith('-') && !TAKES_VALUE.test(args[index - 1] ?? ''),
    );
    const prefix = managedPrefix(manager, args.slice(0, at), shell);
    if (prefix === undefined || prefix.includes(UNKNOWN))
      this.uses.push({ program, unresolved: `only ${manager} knows which environment it uses` });
    else if (statsOf(prefix))
      this.command([join(prefix, 'bin/python')], activate(shell, prefix), depth, program);
    else this.uses.push({ program, unresolved: `${prefix} does not exist`, missing: true });
  }

  private shell(args: readonly string[], shell: Shell, depth: number, program: string): void {
    const at = args.findIndex((word) => /^-\w*c\w*$/.test(word));
    if (at >= 0) return this.text(args[at + 1] ?? '', shell, depth, program);
    const script = args.find((word) => statsOf(this.copyOf(resolve(shell.folder, word)))?.isFile());
    if (script === undefined) this.assumePath(program, shell, depth);
    else this.scriptFile(resolve(shell.folder, script), shell, depth, program);
  }

  /** A makefile, or a script in which no Python was seen, is taken to start the PATH's, if there is one. */
  private assumePath(program: string, shell: Shell, depth: number): void {
    const name = ['python', 'python3'].find((each) => findProgram(each, shell) !== undefined);
    if (name !== undefined) this.command([name], shell, depth, program);
  }
}

/** `mayInstall` says whether a command, or a script that it names, calls an installer such as pip. */
export function readCommands(
  commands: readonly Command[],
  shell: Shell,
): { uses: Use[]; mayInstall: boolean } {
  const reader = new Reader(shell);
  for (const command of commands) {
    if (typeof command === 'string') reader.text(command, shell, 0);
    else reader.command(command, shell, 0);
  }
  return reader;
}
