/** Finds a Python that can run the torch engine. */
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { TritiumError } from '../../../../errors.js';
import { environmentVariable } from '../../../../platform/home.js';
import { environmentPython } from '../../../../platform/python-environments.js';
import type { TorchChoice } from '../../rules/ranks.js';

const PYTHON_VARIABLE = 'TRITIUM_ENGINE_PYTHON';
const MIN_MINOR_VERSION = 11;

/** Maps each module to the package that provides it. */
type Needs = Readonly<Record<string, string>>;
const ANYWHERE: Needs = { torch: 'torch', numpy: 'numpy', blake3: 'blake3' };
const NEEDS: Readonly<Record<TorchChoice['device'], Needs>> = {
  cpu: ANYWHERE,
  cuda: { ...ANYWHERE, triton: 'triton', pynvml: 'nvidia-ml-py' },
};

/** Finds the modules without importing them, which would take seconds. */
const PROBE = `import importlib.util as u, json, sys
print(json.dumps([sys.version_info[1], [name for name in sys.argv[1:] if not u.find_spec(name)]]))`;

/** Says why a Python is unsuitable, or returns undefined. */
export async function pythonProblem(command: string, needs: Needs): Promise<string | undefined> {
  try {
    const { stdout } = await promisify(execFile)(command, ['-c', PROBE, ...Object.keys(needs)]);
    const [minor, missing] = JSON.parse(stdout) as [number, string[]];
    if (minor < MIN_MINOR_VERSION) return `is older than Python 3.${MIN_MINOR_VERSION}`;
    return missing.length === 0 ? undefined : `lacks ${missing.map((name) => needs[name]).join(', ')}`;
  } catch {
    return 'is not a Python that can be started';
  }
}

/** Uses $TRITIUM_ENGINE_PYTHON if it is set. Otherwise it tries the one that `setup` made, then `python3`. */
export async function findPython(device: TorchChoice['device']): Promise<string> {
  const named = environmentVariable(PYTHON_VARIABLE);
  const candidates = named === undefined ? [environmentPython('engine'), 'python3'] : [named];
  let lastProblem = '';
  for (const command of candidates) {
    const problem = await pythonProblem(command, NEEDS[device]);
    if (problem === undefined) return command;
    lastProblem = `${command} ${problem}`;
  }
  const remedy =
    named === undefined
      ? `run \`tritium setup --engine\`, or name another in ${PYTHON_VARIABLE}`
      : `fix it, or unset ${PYTHON_VARIABLE} and run \`tritium setup --engine\``;
  throw new TritiumError(
    'input',
    `the torch engine needs Python with PyTorch, and ${lastProblem}; ${remedy}`,
  );
}
