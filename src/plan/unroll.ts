/** Turns each written stage into one frozen stage for every combination of its `each` values. */
import { posix } from 'node:path';
import type { FrozenStage } from '../events/frozen-plan.js';
import { contains } from '../platform/paths.js';
import { problemAt, suggest, type Place } from './problems.js';
import type { WrittenPlan } from './schema.js';
import { fill, fillCommand, TemplateError, type Lookup } from './templates.js';

export const MOST_STAGES = 10_000;

/** A frozen stage whose `needs` may still name whole groups, with where it was written. */
export interface Unrolled {
  readonly stage: FrozenStage;
  readonly group: string;
  readonly place: Place;
}

/** Drops `./` and final slashes. A `..` stays, since it may follow a symlink. */
export function tidyPath(path: string): string {
  const names = path.split('/').filter((name) => name !== '' && name !== '.');
  return (posix.isAbsolute(path) ? '/' : '') + names.join('/') || '.';
}

export function fillingAt<Result>(place: Place, filling: () => Result): Result {
  try {
    return filling();
  } catch (error) {
    throw error instanceof TemplateError ? problemAt(place, error.message) : error;
  }
}

/** Fills `values`, leaves the names that are known only at launch, and refuses any other. */
export function lookupOf(values: ReadonlyMap<string, string>, atLaunch: readonly string[]): Lookup {
  return (name) => {
    if (values.has(name) || atLaunch.includes(name)) return values.get(name);
    const remedy = suggest(name, [...values.keys(), ...atLaunch]);
    throw new TemplateError(
      `{{${name}}} is not an \`each\` name or a service in \`uses\` that can stand here; ${remedy}`,
    );
  };
}

export function fillEnvironment(
  env: Record<string, string>,
  lookup: Lookup,
  place: Place,
): Record<string, string> {
  return Object.fromEntries(
    Object.entries(env).map(([key, value]) => [
      key,
      fillingAt([...place, 'env', key], () => fill(value, lookup, { last: false })),
    ]),
  );
}

function combinations(each: Record<string, string[]>, place: Place): Map<string, string>[] {
  const count = Object.values(each).reduce((product, values) => product * values.length, 1);
  if (count > MOST_STAGES)
    throw problemAt([...place, 'each'], `makes ${count} stages; a plan may have ${MOST_STAGES}`);
  return Object.entries(each).reduce(
    (partial, [key, values]) =>
      partial.flatMap((before) => values.map((value) => new Map(before).set(key, value))),
    [new Map<string, string>()],
  );
}

/** A stage's own input narrows a plan input that holds it. The plan's other inputs still bear on it. */
function bearingInputs(shared: readonly string[], own: readonly string[]): string[] {
  const narrowed = (folder: string): boolean =>
    own.some((path) => contains(folder, path) || (folder === '.' && !/^(\/|\.\.)/.test(path)));
  return [...new Set([...shared.filter((path) => !narrowed(path)), ...own])];
}

export function unroll(plan: WrittenPlan, sharedInputs: readonly string[], index: number): Unrolled[] {
  const written = plan.stages[index];
  if (!written) return [];
  const { place, name: group } = written;
  const above = plan.stages[index - 1]?.name;
  const atLaunch = ['tritium', ...written.uses.flatMap((service) => [service, `${service}.port`])];
  const clash = Object.keys(written.each).find((key) => atLaunch.includes(key));
  if (clash !== undefined)
    throw problemAt([...place, 'each', clash], `{{${clash}}} is already taken; rename it`);
  if (written.parallel !== undefined && Object.keys(written.each).length === 0) {
    throw problemAt(
      [...place, 'parallel'],
      'in a stage this goes with `each`; to run different stages at once, set it for the plan',
    );
  }

  let previous: string | undefined;
  return combinations(written.each, place).map((values) => {
    const lookup = lookupOf(values, atLaunch);
    const settled = (key: string, texts: readonly string[]): string[] =>
      texts.map((text, item) =>
        fillingAt([...place, key, item], () => fill(text, lookupOf(values, []), { last: true })),
      );
    const paths = (key: string, texts: readonly string[]): string[] => settled(key, texts).map(tidyPath);
    const { run, check } = written;
    const name = values.size === 0 ? group : `${group}[${[...values.values()].join(',')}]`;
    const needs = settled('needs', written.needs ?? (above === undefined ? [] : [above]));
    if (previous !== undefined && written.parallel === undefined) needs.push(previous);
    previous = name;
    const outputs = paths(
      'outputs',
      written.outputs.map(({ path }) => path),
    );
    const stage: FrozenStage = {
      name,
      run: fillingAt([...place, 'run'], () => fillCommand(run, lookup, false)),
      check:
        check === undefined ? null : fillingAt([...place, 'check'], () => fillCommand(check, lookup, false)),
      env: {
        ...fillEnvironment(plan.env, lookupOf(new Map(), []), []),
        ...fillEnvironment(written.env, lookup, place),
      },
      needs,
      uses: [...new Set(written.uses)],
      inputs: bearingInputs(sharedInputs, paths('inputs', written.inputs)),
      outputs: outputs.map((path, item) => ({ path, atomic: written.outputs[item]?.atomic ?? false })),
      keep: paths('keep', written.keep),
      keep_checkpoints: written.keep_checkpoints ?? null,
      limit_ms: written.limit ?? null,
      reserve_ms: written.reserve ?? 0,
      retries: written.retries,
      gpus: written.gpus ?? null,
      every_attempt: written.every_attempt,
      deterministic: written.deterministic,
      lane: written.parallel === undefined ? null : { name: group, width: written.parallel },
    };
    return { stage, group, place };
  });
}
