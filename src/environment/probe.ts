/** The one way in which the daemon looks at an environment. It runs no code that a stage could have written. */
import type { EnvironmentRecord, Program, Python } from '../events/environment.js';
import type { Command } from '../events/frozen-plan.js';
import { readCommands, type Use } from './commands.js';
import { readInstallation, type Installation } from './python.js';
import type { Shell } from './shell-state.js';

export { otherWorktrees } from './worktrees.js';
export { gitObjectsHolding } from './git-objects.js';
export { gitState } from './git.js';
export { describeMachine } from './machine.js';

/** A stage or a service, with its commands and the variables that they get. */
export interface Subject {
  readonly role: 'stage' | 'service';
  readonly name: string;
  readonly commands: readonly Command[];
  readonly variables: Readonly<Record<string, string>>;
  /** A recipe's own choice of Python. The first of these that exists is the one that the stage starts. */
  readonly candidates?: readonly string[];
}

export interface FoundPythons extends Pick<EnvironmentRecord, 'pythons' | 'commands'> {
  /** The wall time at which a package was last installed or removed. */
  readonly changedAt: number;
}

/** A sweep has thousands of stages with one Python, which is then read once. */
class Installations {
  readonly distinct: Python[] = [];
  changedAt = 0;
  private readonly indexes = new Map<string, number | undefined>();
  private readonly texts: string[] = [];

  indexOf(executable: string, shell: Shell): number | undefined {
    const { HOME, PYTHONPATH, PYTHONUSERBASE, PYTHONNOUSERSITE } = shell.variables;
    const key = [executable, shell.folder, HOME, PYTHONPATH, PYTHONUSERBASE, PYTHONNOUSERSITE].join('\0');
    if (!this.indexes.has(key)) {
      const installation = readInstallation(executable, shell);
      this.indexes.set(key, installation && this.add(installation));
    }
    return this.indexes.get(key);
  }

  private add({ python, changedAt }: Installation): number {
    const text = JSON.stringify(python);
    this.changedAt = Math.max(this.changedAt, changedAt);
    if (!this.texts.includes(text)) this.distinct[this.texts.push(text) - 1] = python;
    return this.texts.indexOf(text);
  }
}

function describeUse(use: Use, installations: Installations): Program {
  if (!('executable' in use)) return use;
  const { program, executable, shell } = use;
  const python = installations.indexOf(executable, shell);
  return python === undefined
    ? { program, unresolved: `${executable} has no standard library` }
    : { program, python };
}

function recipePython({ candidates = [] }: Subject, shell: Shell): Use[] {
  const uses = candidates.flatMap((candidate) => readCommands([[candidate]], shell).uses);
  const use = uses.find((each) => !('missing' in each)) ?? uses[0];
  return use ? [{ ...use, program: 'python' }] : [];
}

/** Finds the Pythons that the subjects start when they run in `folder`. */
export function findPythons(
  subjects: readonly Subject[],
  folder: string,
  copyOf?: Shell['copyOf'],
): FoundPythons {
  const installations = new Installations();
  const commands = subjects.flatMap((subject) => {
    const { role, name, variables } = subject;
    const read = readCommands(subject.commands, { folder, variables, copyOf });
    const uses = [...read.uses, ...recipePython(subject, { folder, variables })];
    const all = uses.map((use) => describeUse(use, installations));
    const programs = [...new Map(all.map((program) => [JSON.stringify(program), program])).values()];
    return programs.length > 0 || read.mayInstall
      ? [{ role, name, programs, installs: read.mayInstall }]
      : [];
  });
  return { pythons: installations.distinct, commands, changedAt: installations.changedAt };
}
