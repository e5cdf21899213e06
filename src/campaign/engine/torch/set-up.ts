/** Makes the torch engine's Python environment from its pinned requirements. Repeating it finishes or mends it. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { TritiumError } from '../../../events/errors.js';
import { packagePath } from '../../../platform/installation.js';
import { engineEnvironment, pythonProblem } from './python.js';

/** Not in python/requirements/, all of which an experiment freezes. */
const REQUIREMENTS = 'python/tritium_engine/requirements.txt';

async function run(words: [string, ...string[]], remedy: string): Promise<void> {
  const child = spawn(words[0], words.slice(1), { stdio: ['ignore', process.stderr, process.stderr] });
  const [status] = (await once(child, 'exit')) as [number | null];
  if (status !== 0) throw new TritiumError('unestablished', `\`${words.join(' ')}\` failed; ${remedy}`);
}

/** Returns the environment's Python. */
export async function setUpEngine(base = 'python3'): Promise<string> {
  const folder = engineEnvironment();
  const python = join(folder, 'bin/python');
  if ((await pythonProblem(python, { pip: 'pip' })) !== undefined) {
    const problem = await pythonProblem(base, {});
    if (problem !== undefined)
      throw new TritiumError('input', `${base} ${problem}; name another with --python`);
    await run([base, '-m', 'venv', folder], "install Python's venv module (python3-venv on Debian)");
  }
  await run(
    [python, '-m', 'pip', 'install', '--disable-pip-version-check', '-r', packagePath(REQUIREMENTS)],
    'check the network and the free space, then repeat the command',
  );
  return python;
}
