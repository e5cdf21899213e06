/** Makes a Python environment from its pinned requirements. Repeating it finishes or mends one. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { TritiumError } from '../events/errors.js';
import {
  environmentFolder,
  probePython,
  requirementsFile,
  ROLES,
  unfitness,
  type Role,
} from './environments.js';

/** The pins were resolved for the oldest Python that each role allows, so the oldest comes first. */
const CANDIDATES = ['python3.11', 'python3.12', 'python3.13', 'python3'];

async function findBase(role: Role, given: string | undefined): Promise<string> {
  const { leastMinor, flag } = ROLES[role];
  let problem: string | undefined;
  for (const command of given === undefined ? CANDIDATES : [given]) {
    const found = await probePython(command, role);
    problem = unfitness(found, { leastMinor, needs: [] });
    if (found && problem === undefined) return found.executable;
  }
  const otherwise = role === 'gym' ? ', or leave NeMo Gym out with --no-gym' : '';
  throw new TritiumError(
    'input',
    `the ${role} needs Python 3.${leastMinor} or later, and ${given ?? 'python3'} ${String(problem)}; install one and name it with ${flag}${otherwise}`,
  );
}

async function step(remedy: string, command: string, ...words: string[]): Promise<void> {
  const child = spawn(command, words, { stdio: ['ignore', process.stderr, process.stderr] });
  const [status] = (await once(child, 'exit')) as [number | null];
  if (status !== 0)
    throw new TritiumError('unestablished', `\`${command} ${words.join(' ')}\` failed; ${remedy}`);
}

/** Finds all that is needed before anything is installed, and gives the work that installs it. */
export async function planEnvironment(role: Role, given: string | undefined): Promise<() => Promise<string>> {
  const folder = environmentFolder(role);
  const python = join(folder, 'bin/python');
  const isUsable =
    unfitness(await probePython(python, role), { ...ROLES[role], needs: ['pip'] }) === undefined;
  const base = isUsable ? undefined : await findBase(role, given);
  return async () => {
    if (isUsable) console.error(`${folder} exists, and keeps its Python; delete it to use another`);
    if (base !== undefined)
      await step("install Python's venv module (python3-venv on Debian)", base, '-m', 'venv', folder);
    // The file lists every dependency, so nothing is left for pip to choose.
    const install = ['install', '--no-deps', '--disable-pip-version-check', '-r', requirementsFile(role)];
    await step(
      'check the network and the free space, then repeat the command',
      python,
      '-m',
      'pip',
      ...install,
    );
    return python;
  };
}
