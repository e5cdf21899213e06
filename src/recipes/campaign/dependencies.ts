/** `setup` and `doctor` for the torch engine's Python environment. Repeating `setup` completes or repairs it. */
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { Option } from 'commander';
import { errorMessage, TritiumError } from '../../errors.js';
import { packagePath } from '../../platform/installation.js';
import {
  createEnvironment,
  environmentPython,
  installRequirements,
} from '../../platform/python-environments.js';
import type { Diagnosis, RecipeDependencies } from '../recipe.js';
import { findPython, pythonProblem } from './engine/torch/python.js';

/** Kept out of python/requirements/, because an experiment freezes everything there. */
const REQUIREMENTS = 'python/tritium_engine/requirements.txt';

/** Returns the environment's Python. */
async function setUpEngine(base = 'python3'): Promise<string> {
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

/** Triton builds a small C module when it first runs. This prints what that build would lack. */
const TRITON_BUILD_PROBE = `import os, shutil, sysconfig
if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
    print("a C compiler (install gcc)")
scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")
if not os.path.exists(os.path.join(sysconfig.get_path("include", scheme), "Python.h")):
    print("Python.h (install python3-dev)")`;

/** Campaigns can run without the torch engine, so a problem is only a note. */
async function diagnoseEngine(): Promise<Diagnosis> {
  try {
    const python = await findPython('cuda');
    const { stdout } = await promisify(execFile)(python, ['-c', TRITON_BUILD_PROBE]);
    const detail = `${python} has the packages for campaigns on GPUs`;
    if (stdout === '') return { name: 'engine', state: 'ok', detail };
    const lacking = stdout.trim().replace('\n', ' and ');
    return { name: 'engine', state: 'note', detail: `${detail}, but Triton also needs ${lacking}` };
  } catch (error) {
    return { name: 'engine', state: 'note', detail: `only for campaigns on GPUs: ${errorMessage(error)}` };
  }
}

export const engineDependencies: RecipeDependencies<{ python?: string }> = {
  purpose: 'campaigns on GPUs',
  onlyWith: 'engine',
  setupOptions: [new Option('--engine', "make only the torch engine's environment, for campaigns on GPUs")],
  doctorOptions: [],
  async install(flags) {
    const python = await setUpEngine(flags.python);
    return { fields: { engine_python: python }, lines: [`engine: ${python}`] };
  },
  diagnose: async () => [await diagnoseEngine()],
};
