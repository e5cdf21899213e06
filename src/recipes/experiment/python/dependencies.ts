/** The experiment's part of `setup` and `doctor`. Repeating `setup` finishes or repairs an environment. */
import { Option } from 'commander';
import { TritiumError } from '../../../errors.js';
import { visibleGpus } from '../../../platform/hardware.js';
import {
  createEnvironment,
  environmentFolder,
  environmentPython,
  installRequirements,
} from '../../../platform/python-environments.js';
import { counted } from '../../../views/format.js';
import type { Diagnosis, RecipeDependencies } from '../../recipe.js';
import {
  defaultPython,
  probePython,
  requirementsFile,
  ROLES,
  versionMismatches,
  whyUnusable,
  type Role,
} from './environments.js';

/** The pins were resolved for the oldest Python that each role allows, so the oldest comes first. */
const CANDIDATES = ['python3.11', 'python3.12', 'python3.13', 'python3'];

async function findBasePython(role: Role, given: string | undefined): Promise<string> {
  const { minMinor, flag } = ROLES[role];
  let problem: string | undefined;
  for (const command of given === undefined ? CANDIDATES : [given]) {
    const found = await probePython(command, role);
    problem = whyUnusable(found, { minMinor, needs: [] });
    if (found && problem === undefined) return found.executable;
  }
  const otherwise = role === 'gym' ? ', or leave NeMo Gym out with --no-gym' : '';
  throw new TritiumError(
    'input',
    `the ${role} needs Python 3.${minMinor} or later, and ${given ?? 'python3'} ${String(problem)}; install one and name it with ${flag}${otherwise}`,
  );
}

/** Checks the prerequisites, and returns a function that installs. A missing Python then fails before any download. */
async function planEnvironment(role: Role, given: string | undefined): Promise<() => Promise<string>> {
  const [folder, python] = [environmentFolder(role), environmentPython(role)];
  const isUsable =
    whyUnusable(await probePython(python, role), { ...ROLES[role], needs: ['pip'] }) === undefined;
  const base = isUsable ? undefined : await findBasePython(role, given);
  return async () => {
    if (isUsable) console.error(`${folder} exists, and keeps its Python; delete it to use another`);
    if (base !== undefined) await createEnvironment(role, base);
    // The file lists every dependency, so nothing is left for pip to choose.
    await installRequirements(role, requirementsFile(role), ['--no-deps']);
    return python;
  };
}

async function diagnosePython(name: Role, given: string | undefined): Promise<Diagnosis> {
  const command = given ?? defaultPython(name);
  const found = await probePython(command, name);
  const problem = whyUnusable(found, ROLES[name]);
  if (!found || problem !== undefined) {
    const need =
      name === 'gym' ? 'experiments need it unless run with --gym plain' : 'only experiments need it';
    return {
      name,
      state: 'missing',
      detail: `${command} ${String(problem)}; ${need}: run \`tritium setup\``,
    };
  }
  const mismatches = versionMismatches(found, name);
  if (mismatches.length > 0)
    return { name, state: 'note', detail: `${command} differs from the pins: ${mismatches.join('; ')}` };
  return { name, state: 'ok', detail: `${command}, Python ${found.version.join('.')}` };
}

async function diagnoseGpus(): Promise<Diagnosis> {
  const { length } = await visibleGpus(process.env as Record<string, string>);
  if (length > 0) return { name: 'gpu', state: 'ok', detail: `${counted(length, 'GPU')} can be seen` };
  return { name: 'gpu', state: 'note', detail: 'none can be seen; prepare experiments with --device cpu' };
}

export const experimentDependencies: RecipeDependencies<{
  python?: string;
  gymPython?: string;
  gym?: boolean;
}> = {
  purpose: 'experiments',
  setupOptions: [
    new Option('--gym-python <path>', "the Python to make NeMo Gym's environment from, 3.12 or later"),
    new Option('--no-gym', 'leave NeMo Gym out'),
  ],
  doctorOptions: [
    new Option('--python <path>', ROLES.trainer.help),
    new Option('--gym-python <path>', ROLES.gym.help),
  ],
  async install(flags) {
    const installTrainer = await planEnvironment('trainer', flags.python);
    const installGym = flags.gym ? await planEnvironment('gym', flags.gymPython) : undefined;
    const fields = { python: await installTrainer(), gym_python: (await installGym?.()) ?? null };
    const gym = fields.gym_python ?? 'left out; run experiments with --gym plain';
    return { fields, lines: [`trainer: ${fields.python}`, `gym:     ${gym}`] };
  },
  diagnose: (flags) =>
    Promise.all([
      diagnosePython('trainer', flags.python),
      diagnosePython('gym', flags.gymPython),
      diagnoseGpus(),
    ]),
};
