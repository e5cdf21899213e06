/** The Python virtual environments that `tritium setup` makes for recipes, each under a name. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { TritiumError } from '../errors.js';
import { environmentVariable } from './home.js';

export function environmentFolder(name: string, variables = process.env): string {
  const data = environmentVariable('XDG_DATA_HOME', variables) ?? join(homedir(), '.local/share');
  return resolve(environmentVariable('TRITIUM_ENVIRONMENTS', variables) ?? join(data, 'tritium'), name);
}

export function environmentPython(name: string, variables = process.env): string {
  return join(environmentFolder(name, variables), 'bin/python');
}

async function runWithOutput(command: string, args: readonly string[], remedy: string): Promise<void> {
  const child = spawn(command, args, { stdio: ['ignore', process.stderr, process.stderr] });
  const [status] = (await once(child, 'exit')) as [number | null];
  if (status !== 0)
    throw new TritiumError('unestablished', `\`${command} ${args.join(' ')}\` failed; ${remedy}`);
}

export function createEnvironment(name: string, basePython: string): Promise<void> {
  const remedy = "install Python's venv module (python3-venv on Debian)";
  return runWithOutput(basePython, ['-m', 'venv', environmentFolder(name)], remedy);
}

export function installRequirements(
  name: string,
  file: string,
  pipFlags: readonly string[] = [],
): Promise<void> {
  const install = ['-m', 'pip', 'install', ...pipFlags, '--disable-pip-version-check', '-r', file];
  return runWithOutput(
    environmentPython(name),
    install,
    'check the network and the free space, then repeat the command',
  );
}
