/** Makes a Python environment from its pinned requirements. Repeating it finishes or mends one. */
import { TritiumError } from '../../errors.js';
import {
  createEnvironment,
  environmentFolder,
  environmentPython,
  installRequirements,
} from '../../platform/python-environments.js';
import { probePython, requirementsFile, ROLES, unfitness, type Role } from './environments.js';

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

/** Finds all that is needed before anything is installed, and gives the work that installs it. */
export async function planEnvironment(role: Role, given: string | undefined): Promise<() => Promise<string>> {
  const [folder, python] = [environmentFolder(role), environmentPython(role)];
  const isUsable =
    unfitness(await probePython(python, role), { ...ROLES[role], needs: ['pip'] }) === undefined;
  const base = isUsable ? undefined : await findBase(role, given);
  return async () => {
    if (isUsable) console.error(`${folder} exists, and keeps its Python; delete it to use another`);
    if (base !== undefined) await createEnvironment(role, base);
    // The file lists every dependency, so nothing is left for pip to choose.
    await installRequirements(role, requirementsFile(role), ['--no-deps']);
    return python;
  };
}
