/** How the parameters, plans, environments and results of two runs differ. */
import type { EnvironmentRecord } from '../../events/environment.js';
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { Json } from '../../events/values.js';
import { headlineMetrics } from '../reported/headline.js';
import { agreedEnvironment, environmentStatus } from '../run/environment.js';
import type { BlobLookup } from '../run/rules.js';
import type { RunState } from '../run/state.js';
import { flattened, isSameParam, type Param } from './params.js';
import type { RunRow } from './rows.js';

/** A side is absent if that run has no such value. */
export interface Change {
  readonly name: string;
  readonly from?: Param;
  readonly to?: Param;
}

/** Why a file has no patch, the most important reason first. */
export const NO_PATCH_REASONS = [
  'secret',
  'holdout',
  'damaged',
  'uncopied',
  'large',
  'binary',
  'data',
] as const;
export type NoPatchReason = (typeof NO_PATCH_REASONS)[number];

export interface SourceChange {
  readonly path: string;
  readonly change: 'added' | 'removed' | 'changed';
  /** Digests. A secret file has none, since a short secret could be guessed from it. */
  readonly from?: string;
  readonly to?: string;
  /** A unified diff. Without one, `reason` says why. */
  readonly patch?: string;
  readonly reason?: NoPatchReason;
}

export interface RunDiff {
  readonly runs: readonly [RunRow, RunRow];
  readonly params: readonly Change[];
  readonly plan: readonly Change[];
  /** Null unless it was recorded for both runs, as is `packages` unless both have a known Python. */
  readonly environment: readonly Change[] | null;
  readonly packages: readonly Change[] | null;
  readonly metrics: readonly Change[];
  readonly outputs: readonly Change[];
  readonly sources: readonly SourceChange[];
}

export type Values = ReadonlyMap<string, Param>;

/** What says nothing of the work, or is compared as a parameter or a source. */
const PLAN_KEYS_LEFT_OUT = new Set([
  ...['version', 'name', 'params', 'parameters', 'overridden', 'own_folder', 'one_line', 'origins'],
  ...['claims', 'locks', 'filters', 'stages', 'services'],
]);

export function changesBetween(before: Values, after: Values): Change[] {
  return [...new Set([...before.keys(), ...after.keys()])].flatMap((name) => {
    const [from, to] = [before.get(name), after.get(name)];
    if (isSameParam(from, to)) return [];
    return [{ name, ...(from !== undefined && { from }), ...(to !== undefined && { to }) }];
  });
}

/** Those that the user gave come first. */
export function paramChanges(before: RunRow, after: RunRow): Change[] {
  const isGiven = ({ name }: Change): number => Number(before.given.has(name) || after.given.has(name));
  return changesBetween(before.params, after.params).sort((left, right) => isGiven(right) - isGiven(left));
}

export function metricChanges(before: RunRow, after: RunRow): Change[] {
  const changes = new Map(changesBetween(before.metrics, after.metrics).map((each) => [each.name, each]));
  return headlineMetrics(changes.keys()).flatMap((name) => changes.get(name) ?? []);
}

/** Quotes only the words that would otherwise read as several. */
function commandText(command: string | readonly string[]): string {
  const quoted = (word: string): string => (/^$|[\s"']/.test(word) ? JSON.stringify(word) : word);
  const text = typeof command === 'string' ? command : command.map(quoted).join(' ');
  return text.replaceAll('{{{{', '{{');
}

/** A stage or service that `other` lacks is given by its command alone. */
export function planValues(plan: FrozenPlan, other: FrozenPlan): Values {
  const shared = new Set([...other.stages, ...other.services].map(({ name }) => name));
  const own = Object.entries(plan).filter(([key]) => !PLAN_KEYS_LEFT_OUT.has(key));
  const commands = [...plan.stages, ...plan.services].flatMap(({ name, run, ...rest }) => {
    const settings = { ...rest, parameters: null, inputs: null, select: null };
    const select = 'select' in rest &&
      rest.select && { goal: rest.select.goal, provided: rest.select.provided };
    const details = shared.has(name) ? { ...settings, select: select || null } : {};
    return flattened(name, { run: commandText(run), ...details });
  });
  const all = [...commands, ...flattened('', Object.fromEntries(own) as Json)];
  return new Map(all.filter(([, value]) => value !== '[]'));
}

/** The environment that the run last worked in, if one was recorded. A run with no known Python has no `packages`. */
export function environmentOf(
  run: RunState,
  blob: BlobLookup,
): { facts: Values; packages: Values | undefined } | undefined {
  const [recorded, attempt] = [agreedEnvironment(run), run.attempts.at(-1)];
  if (!recorded) return undefined;
  const { pythons, os, kernel, gpu_driver, git: lastGit } = blob(recorded.environment) as EnvironmentRecord;
  const git = environmentStatus(run)?.frozen_git ?? lastGit;
  const ordinal = (index: number): string => (index === 0 ? '' : ` (Python ${index + 1})`);
  const facts = flattened('', {
    commit: git?.commit ?? null,
    branch: git?.branch ?? null,
    'uncommitted changes': git?.dirty ?? null,
    ...Object.fromEntries(
      pythons.map(({ version, prefix }, index) => [
        `Python${index === 0 ? '' : ` ${index + 1}`}`,
        `${version} in ${prefix}`,
      ]),
    ),
    OS: os,
    kernel,
    'GPU driver': gpu_driver,
    host: attempt?.host ?? null,
    processor: attempt?.processor ?? null,
    tritium: attempt?.version ?? null,
  });
  const packages = pythons.flatMap(({ packages: versions, editable }, index) =>
    Object.entries(versions).map(([name, version]): [string, string] => [
      name + ordinal(index),
      editable.includes(name) ? `${version} (editable)` : version,
    ]),
  );
  return { facts: new Map(facts), packages: pythons.length > 0 ? new Map(packages) : undefined };
}

/** The digest of each sealed output. */
export function outputDigests({ stages }: RunState): Values {
  const sealed = [...stages.values()].filter(({ state }) => state === 'sealed');
  return new Map(sealed.flatMap(({ outputs }) => outputs.map(({ path, digest }) => [path, digest])));
}
