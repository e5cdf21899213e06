/** The virtual environments that `tritium setup` makes: the torch engine's, the trainer's and the gym's. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { TritiumError } from '../errors.js';
import { variable } from './variables.js';

type EnvironmentName = 'engine' | 'trainer' | 'gym';

export function environmentFolder(name: EnvironmentName): string {
  const data = variable('XDG_DATA_HOME') ?? join(homedir(), '.local/share');
  return resolve(variable('TRITIUM_ENVIRONMENTS') ?? join(data, 'tritium'), name);
}

export function environmentPython(name: EnvironmentName): string {
  return join(environmentFolder(name), 'bin/python');
}

async function runAloud(command: string, words: readonly string[], remedy: string): Promise<void> {
  const child = spawn(command, words, { stdio: ['ignore', process.stderr, process.stderr] });
  const [status] = (await once(child, 'exit')) as [number | null];
  if (status !== 0)
    throw new TritiumError('unestablished', `\`${command} ${words.join(' ')}\` failed; ${remedy}`);
}

export function createEnvironment(name: EnvironmentName, basePython: string): Promise<void> {
  const remedy = "install Python's venv module (python3-venv on Debian)";
  return runAloud(basePython, ['-m', 'venv', environmentFolder(name)], remedy);
}

export function installRequirements(
  name: EnvironmentName,
  file: string,
  pipFlags: readonly string[] = [],
): Promise<void> {
  const install = ['-m', 'pip', 'install', ...pipFlags, '--disable-pip-version-check', '-r', file];
  return runAloud(
    environmentPython(name),
    install,
    'check the network and the free space, then repeat the command',
  );
}
