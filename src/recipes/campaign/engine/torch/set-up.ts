/** Makes the torch engine's Python environment from its pinned requirements. Repeating it finishes or mends it. */
import { TritiumError } from '../../../../errors.js';
import { packagePath } from '../../../../platform/installation.js';
import {
  createEnvironment,
  environmentPython,
  installRequirements,
} from '../../../../platform/python-environments.js';
import { pythonProblem } from './python.js';

/** Not in python/requirements/, all of which an experiment freezes. */
const REQUIREMENTS = 'python/tritium_engine/requirements.txt';

/** Returns the environment's Python. */
export async function setUpEngine(base = 'python3'): Promise<string> {
  const python = environmentPython('engine');
  if ((await pythonProblem(python, { pip: 'pip' })) !== undefined) {
    const problem = await pythonProblem(base, {});
    if (problem !== undefined)
      throw new TritiumError('input', `${base} ${problem}; name another with --python`);
    await createEnvironment('engine', base);
  }
  await installRequirements('engine', packagePath(REQUIREMENTS));
  return python;
}
