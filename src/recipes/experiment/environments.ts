/** The two Python environments, where they are, and how they differ from the pinned requirements. */
import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { promisify } from 'node:util';
import { z } from 'zod';
import { TritiumError } from '../../errors.js';
import { packagePath } from '../../platform/installation.js';
import { environmentPython } from '../../platform/python-environments.js';
import { variable } from '../../platform/variables.js';

export const ROLES = {
  trainer: {
    variable: 'TRITIUM_PYTHON',
    flag: '--python',
    leastMinor: 11,
    needs: ['torch', 'transformers', 'trl', 'peft', 'accelerate', 'datasets'],
  },
  gym: { variable: 'TRITIUM_GYM_PYTHON', flag: '--gym-python', leastMinor: 12, needs: ['nemo-gym'] },
} as const;
export type Role = keyof typeof ROLES;

const PROBE = `import importlib.metadata as m, json, sys
found = [(d.metadata['Name'], d.version) for d in m.distributions() if d.metadata['Name']]
print(json.dumps({'executable': sys.executable, 'version': sys.version_info[:3], 'packages': found[::-1]}))`;
const probeAnswer = z.object({
  executable: z.string(),
  version: z.tuple([z.int(), z.int(), z.int()]),
  packages: z.array(z.tuple([z.string(), z.string()])),
});

export interface Interpreter {
  /** Absolute, but with its links left alone: a virtual environment is known by the link. */
  readonly executable: string;
  readonly version: readonly [number, number, number];
  readonly packages: ReadonlyMap<string, string>;
}

interface Wanted {
  readonly leastMinor: number;
  readonly needs: readonly string[];
}

export function defaultPython(role: Role): string {
  return variable(ROLES[role].variable) ?? environmentPython(role);
}

export function requirementsFile(role: Role): string {
  return packagePath(`python/requirements/${role}.txt`);
}

function canonicalName(name: string): string {
  return name.toLowerCase().replace(/[-_.]+/g, '-');
}

/** Undefined unless it is a Python that starts. It imports none of the packages. */
export async function probePython(command: string, role: Role): Promise<Interpreter | undefined> {
  // The gym is a service, and so never sees the submitter's PYTHONPATH.
  const env = role === 'gym' ? { ...process.env, PYTHONPATH: '' } : process.env;
  try {
    const { stdout } = await promisify(execFile)(command, ['-c', PROBE], { env });
    const { executable, version, packages } = probeAnswer.parse(JSON.parse(stdout));
    return {
      executable: command.includes('/') ? resolve(command) : executable,
      version,
      packages: new Map(packages.map(([name, found]) => [canonicalName(name), found])),
    };
  } catch {
    return undefined;
  }
}

/** Why it cannot do the job at all, if so. */
export function unfitness(found: Interpreter | undefined, { leastMinor, needs }: Wanted): string | undefined {
  if (!found) return 'is not a Python that can be started';
  if (found.version[1] < leastMinor)
    return `is Python ${found.version.join('.')}, older than 3.${leastMinor}`;
  const missing = needs.filter((name) => !found.packages.has(name));
  return missing.length > 0 ? `lacks ${missing.join(', ')}` : undefined;
}

/** Each pinned package that is installed at another version. A build tag such as +cpu is no difference. */
export function driftOf({ packages }: Interpreter, role: Role): string[] {
  const pins = readFileSync(requirementsFile(role), 'utf8').matchAll(/^([\w.-]+)==(\S+)$/gm);
  return [...pins].flatMap(([, name = '', pinned = '']) => {
    const found = packages.get(canonicalName(name))?.replace(/\+.*/, '');
    return found === undefined || found === pinned ? [] : [`${name} is ${found}, not ${pinned}`];
  });
}

async function requireFit(role: Role, command: string, wanted: Wanted, otherwise = ''): Promise<string> {
  const found = await probePython(command, role);
  const problem = unfitness(found, wanted);
  if (found && problem === undefined) return found.executable;
  throw new TritiumError(
    'input',
    `the ${role}'s Python, ${command}, ${String(problem)}; run \`tritium setup\`, or name another with ${ROLES[role].flag}${otherwise}`,
  );
}

export function requirePython(given: string | undefined): Promise<string> {
  return requireFit('trainer', given ?? defaultPython('trainer'), ROLES.trainer);
}

export function requireGymPython(front: 'nemo' | 'plain', given: string | undefined): Promise<string> {
  const command = given ?? defaultPython('gym');
  if (front === 'plain') return requireFit('gym', command, { ...ROLES.trainer, needs: [] });
  return requireFit('gym', command, ROLES.gym, ', or do without NeMo Gym: --gym plain');
}
