/** Finds a Python that can run the torch engine. */
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { TritiumError } from '../../../../errors.js';
import { environmentPython } from '../../../../platform/python-environments.js';
import { variable } from '../../../../platform/variables.js';
import type { TorchChoice } from '../../rules/ranks.js';

const PYTHON_VARIABLE = 'TRITIUM_ENGINE_PYTHON';
const LEAST_MINOR = 11;

/** Each module, and the package that has it. */
type Needs = Readonly<Record<string, string>>;
const ANYWHERE: Needs = { torch: 'torch', numpy: 'numpy', blake3: 'blake3' };
const NEEDS: Readonly<Record<TorchChoice['device'], Needs>> = {
  cpu: ANYWHERE,
  cuda: { ...ANYWHERE, triton: 'triton', pynvml: 'nvidia-ml-py' },
};

/** It imports none of them, which would take seconds. */
const PROBE = `import importlib.util as u, json, sys
print(json.dumps([sys.version_info[1], [name for name in sys.argv[1:] if not u.find_spec(name)]]))`;

/** Why a Python will not do, or undefined if it will. */
export async function pythonProblem(command: string, needs: Needs): Promise<string | undefined> {
  try {
    const { stdout } = await promisify(execFile)(command, ['-c', PROBE, ...Object.keys(needs)]);
    const [minor, missing] = JSON.parse(stdout) as [number, string[]];
    if (minor < LEAST_MINOR) return `is older than Python 3.${LEAST_MINOR}`;
    return missing.length === 0 ? undefined : `lacks ${missing.map((name) => needs[name]).join(', ')}`;
  } catch {
    return 'is not a Python that can be started';
  }
}

/** The one that the variable names and no other, else the one that `setup` made, else the one on the path. */
export async function findPython(device: TorchChoice['device']): Promise<string> {
  const named = variable(PYTHON_VARIABLE);
  const candidates = named === undefined ? [environmentPython('engine'), 'python3'] : [named];
  let complaint = '';
  for (const command of candidates) {
    const problem = await pythonProblem(command, NEEDS[device]);
    if (problem === undefined) return command;
    complaint = `${command} ${problem}`;
  }
  const remedy =
    named === undefined
      ? `run \`tritium setup --engine\`, or name another in ${PYTHON_VARIABLE}`
      : `mend it, or unset ${PYTHON_VARIABLE} and run \`tritium setup --engine\``;
  throw new TritiumError('input', `the torch engine needs Python with PyTorch, and ${complaint}; ${remedy}`);
}
