/** The two Python environments, where they are, and how they differ from the pinned requirements. */
import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { promisify } from 'node:util';
import { z } from 'zod';
import { TritiumError } from '../../../errors.js';
import { environmentVariable } from '../../../platform/home.js';
import { packagePath } from '../../../platform/installation.js';
import { environmentPython } from '../../../platform/python-environments.js';

export const ROLES = {
  trainer: {
    variable: 'TRITIUM_PYTHON',
    flag: '--python',
    minMinor: 11,
    needs: ['torch', 'transformers', 'trl', 'peft', 'accelerate', 'datasets'],
    help: "the trainer's Python (default: $TRITIUM_PYTHON, or the one that `tritium setup` made)",
  },
  gym: {
    variable: 'TRITIUM_GYM_PYTHON',
    flag: '--gym-python',
    minMinor: 12,
    needs: ['nemo-gym'],
    help: "the gym's Python (default: $TRITIUM_GYM_PYTHON, or the one that `tritium setup` made)",
  },
} as const;
export type Role = keyof typeof ROLES;

const PROBE = `import importlib.metadata as m, json, sys
found = [(d.metadata['Name'], d.version) for d in m.distributions() if d.metadata['Name']]
print(json.dumps({'executable': sys.executable, 'version': sys.version_info[:3], 'packages': found[::-1]}))`;
const probeOutput = z.object({
  executable: z.string(),
  version: z.tuple([z.int(), z.int(), z.int()]),
  packages: z.array(z.tuple([z.string(), z.string()])),
});

export interface Interpreter {
  /** An absolute path with its links unresolved, since the link is what selects a virtual environment. */
  readonly executable: string;
  readonly version: readonly [number, number, number];
  readonly packages: ReadonlyMap<string, string>;
}

interface Requirements {
  readonly minMinor: number;
  readonly needs: readonly string[];
}

export function defaultPython(role: Role): string {
  return environmentVariable(ROLES[role].variable) ?? environmentPython(role);
}

export function requirementsFile(role: Role): string {
  return packagePath(`python/requirements/${role}.txt`);
}

function canonicalName(name: string): string {
  return name.toLowerCase().replace(/[-_.]+/g, '-');
}

/** Asks a Python for its version and packages, without importing any. Returns undefined if it does not start. */
export async function probePython(command: string, role: Role): Promise<Interpreter | undefined> {
  // The gym is a service, and so never sees the submitter's PYTHONPATH.
  const env = role === 'gym' ? { ...process.env, PYTHONPATH: '' } : process.env;
  try {
    const { stdout } = await promisify(execFile)(command, ['-c', PROBE], { env });
    const { executable, version, packages } = probeOutput.parse(JSON.parse(stdout));
    return {
      executable: command.includes('/') ? resolve(command) : executable,
      version,
      packages: new Map(packages.map(([name, found]) => [canonicalName(name), found])),
    };
  } catch {
    return undefined;
  }
}

/** Says why a Python cannot be used, as the rest of a sentence about it. */
export function whyUnusable(
  found: Interpreter | undefined,
  { minMinor, needs }: Requirements,
): string | undefined {
  if (!found) return 'is not a Python that can be started';
  if (found.version[1] < minMinor) return `is Python ${found.version.join('.')}, older than 3.${minMinor}`;
  const missing = needs.filter((name) => !found.packages.has(name));
  return missing.length > 0 ? `lacks ${missing.join(', ')}` : undefined;
}

/** Describes each package that differs from its pinned version. Build tags such as +cpu are ignored. */
export function versionMismatches({ packages }: Interpreter, role: Role): string[] {
  const pins = readFileSync(requirementsFile(role), 'utf8').matchAll(/^([\w.-]+)==(\S+)$/gm);
  return [...pins].flatMap(([, name = '', pinned = '']) => {
    const found = packages.get(canonicalName(name))?.replace(/\+.*/, '');
    return found === undefined || found === pinned ? [] : [`${name} is ${found}, not ${pinned}`];
  });
}

async function requireUsable(
  role: Role,
  command: string,
  wanted: Requirements,
  otherwise = '',
): Promise<string> {
  const found = await probePython(command, role);
  const problem = whyUnusable(found, wanted);
  if (found && problem === undefined) return found.executable;
  throw new TritiumError(
    'input',
    `the ${role}'s Python, ${command}, ${String(problem)}; run \`tritium setup\`, or name another with ${ROLES[role].flag}${otherwise}`,
  );
}

export function requirePython(given: string | undefined): Promise<string> {
  return requireUsable('trainer', given ?? defaultPython('trainer'), ROLES.trainer);
}

export function requireGymPython(server: 'nemo' | 'plain', given: string | undefined): Promise<string> {
  const command = given ?? defaultPython('gym');
  if (server === 'plain') return requireUsable('gym', command, { ...ROLES.trainer, needs: [] });
  return requireUsable('gym', command, ROLES.gym, ', or do without NeMo Gym: --gym plain');
}
