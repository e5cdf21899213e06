/** How two environments differ, and which differences the user has to accept before a run goes on. */
import type { EnvironmentRecord, EnvironmentSummary, Program, Python } from '../events/environment.js';

const MAX_LINES = 20;
const SHORT_COMMIT = 12;

export type Pythons = Pick<EnvironmentRecord, 'folder' | 'pythons' | 'commands'>;
export type Machine = Omit<EnvironmentRecord, keyof Pythons>;
export type CommandRecord = Pythons['commands'][number];

/** An `added` package seldom changes what other packages do, and a `harmless` difference never stops a run. */
export interface Difference {
  readonly kind: 'changed' | 'added' | 'harmless';
  readonly text: string;
}

const KINDS: readonly Difference['kind'][] = ['changed', 'added', 'harmless'];

export function commandKey({ role, name }: Pick<CommandRecord, 'role' | 'name'>): string {
  return `${role} ${name}`;
}

function pythonText({ version, prefix }: Python): string {
  return `Python ${version}${prefix && ` in ${prefix}`}`;
}

function packageDifferences(before: Python, after: Python): Difference[] {
  const [old, now] = [new Map(Object.entries(before.packages)), new Map(Object.entries(after.packages))];
  return [...new Set([...old.keys(), ...now.keys()])].sort().flatMap((name): Difference[] => {
    const [from, to] = [old.get(name), now.get(name)];
    const [wasEditable, isEditable] = [before.editable.includes(name), after.editable.includes(name)];
    if (from === undefined) return [{ kind: 'added', text: `${name} ${String(to)} added` }];
    if (to === undefined) return [{ kind: 'changed', text: `${name} ${from} removed` }];
    if (from === to && wasEditable === isEditable) return [];
    const text = `${name} ${from}${wasEditable ? ' (editable)' : ''} → ${to}${isEditable ? ' (editable)' : ''}`;
    return [{ kind: wasEditable && isEditable ? 'harmless' : 'changed', text }];
  });
}

/** An installation without its headers shows only `3.11`, which agrees with any `3.11.x`. */
function isSameVersion(left: string, right: string): boolean {
  return `${left}.`.startsWith(`${right}.`) || `${right}.`.startsWith(`${left}.`);
}

/** One absolute path as seen from another, in a form that is only compared. */
function pathFrom(folder: string, path: string): string {
  const [from, to] = [`${folder}/`.split('/'), path.split('/')];
  const shared = from.findIndex((name, index) => name !== to[index]);
  return `${from.length - shared} ${to.slice(shared).join('/')}`;
}

class Comparison {
  readonly found = new Map<string, Difference>();
  private readonly compared = new Set<string>();

  constructor(
    private readonly before: Pythons,
    private readonly after: Pythons,
  ) {}

  programs(old: Program, now: Program, { installs }: CommandRecord): void {
    const from = 'python' in old ? this.before.pythons[old.python] : undefined;
    const to = 'python' in now ? this.after.pythons[now.python] : undefined;
    if (from && to)
      return this.pythons(from, to, `${this.before.pythons.indexOf(from)} ${this.after.pythons.indexOf(to)}`);
    if (to) {
      const kind = 'missing' in old ? 'harmless' : 'changed';
      this.add({ kind, text: `${now.program} is now ${pythonText(to)}` });
    } else if (from && 'unresolved' in now) {
      // A stage that makes its own environment may find it gone, as when that is one of its outputs.
      const isRebuilt = installs && now.missing && from.prefix.startsWith(`${this.before.folder}/`);
      const text = `${now.program} was ${pythonText(from)}, but now ${now.unresolved}`;
      this.add({ kind: isRebuilt ? 'harmless' : 'changed', text });
    }
  }

  private pythons(from: Python, to: Python, pair: string): void {
    if (this.compared.has(pair)) return;
    this.compared.add(pair);
    const hasMoved = pathFrom(this.before.folder, from.prefix) === pathFrom(this.after.folder, to.prefix);
    const isSame = (from.prefix === to.prefix || hasMoved) && isSameVersion(from.version, to.version);
    if (pythonText(from) !== pythonText(to))
      this.add({ kind: isSame ? 'harmless' : 'changed', text: `${pythonText(from)} → ${pythonText(to)}` });
    for (const difference of packageDifferences(from, to)) this.add(difference);
  }

  private add(difference: Difference): void {
    this.found.set(difference.text, difference);
  }
}

/** Compares the Pythons of the programs that both records have. An amendment is the record of a changed command. */
export function pythonDifferences(before: Pythons, after: Pythons): Difference[] {
  const earlier = new Map(before.commands.map((command) => [commandKey(command), command.programs]));
  const comparison = new Comparison(before, after);
  for (const command of after.commands) {
    for (const now of command.programs) {
      // One name may stand for several Pythons in a script, which are then compared in order.
      const hasName = ({ program }: Program): boolean => program === now.program;
      const matches = earlier.get(commandKey(command))?.filter(hasName) ?? [];
      const old = matches[command.programs.filter(hasName).indexOf(now)] ?? matches.at(-1);
      if (old) comparison.programs(old, now, command);
    }
  }
  return [...comparison.found.values()].sort(
    (left, right) => KINDS.indexOf(left.kind) - KINDS.indexOf(right.kind),
  );
}

export function machineDifferences(before: Machine, after: Machine): Difference[] {
  const facts: Record<string, (machine: Machine) => string | null | undefined> = {
    commit: ({ git }) => git?.commit.slice(0, SHORT_COMMIT),
    branch: ({ git }) => git?.branch,
    OS: ({ os }) => os,
    kernel: ({ kernel }) => kernel,
    'GPU driver': ({ gpu_driver }) => gpu_driver,
  };
  return Object.entries(facts).flatMap(([name, read]): Difference[] => {
    const [from, to] = [read(before) ?? 'none', read(after) ?? 'none'];
    return from === to ? [] : [{ kind: 'harmless', text: `${name} ${from} → ${to}` }];
  });
}

/** The differences that can change a result. Where a Python is installed cannot. */
export function softwareDifferences(before: EnvironmentRecord, after: EnvironmentRecord): string[] {
  const anywhere = (record: Pythons): Pythons => ({
    ...record,
    pythons: record.pythons.map((python) => ({ ...python, prefix: '' })),
  });
  const driver = machineDifferences(before, { ...before, gpu_driver: after.gpu_driver });
  const pythons = pythonDifferences(anywhere(before), anywhere(after)).filter(
    ({ kind }) => kind !== 'harmless',
  );
  return [...pythons, ...driver].map(({ text }) => text);
}

/** What a run has to lose, among the stages that use Python. */
export interface SavedWork {
  readonly hasSealed: boolean;
  /** A stage is running, was interrupted, or has failed after it saved something. */
  readonly hasUnfinished: boolean;
}

/** The differences that the user must accept. Adding a package matters only to a stage that is half done. */
export function needingAcceptance(differences: readonly Difference[], work: SavedWork): Difference[] {
  const binding = differences.filter(({ kind }) => kind !== 'harmless');
  const matters = work.hasUnfinished || (work.hasSealed && binding.some(({ kind }) => kind === 'changed'));
  return matters ? binding : [];
}

/** Bounds a list for an event or a message. The blobs hold the whole of it. */
export function atMostLines(lines: readonly string[]): string[] {
  const more = lines.length - MAX_LINES;
  return more > 1 ? [...lines.slice(0, MAX_LINES), `and ${more} more`] : [...lines];
}

export function summarize({
  git,
  os,
  kernel,
  gpu_driver,
  pythons,
  commands,
}: EnvironmentRecord): EnvironmentSummary {
  const unresolved = commands.flatMap(({ programs }) =>
    programs.flatMap((each) => ('unresolved' in each ? `${each.program}: ${each.unresolved}` : [])),
  );
  return {
    git,
    os,
    kernel,
    gpu_driver,
    pythons: pythons
      .slice(0, MAX_LINES)
      .map(({ prefix, version, packages }) => ({ prefix, version, packages: Object.keys(packages).length })),
    unresolved: atMostLines([...new Set(unresolved)]),
  };
}
