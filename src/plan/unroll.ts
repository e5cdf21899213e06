/** Turns each written stage into one frozen stage for every combination of its `each` values. */
import { posix } from 'node:path';
import type { Command, FrozenStage } from '../events/frozen-plan.js';
import { SELECT_COMMAND } from '../events/selection.js';
import { chosenExecutors, placementProblem } from '../executors/index.js';
import { suggest } from '../formats/suggest.js';
import type { InputReader } from './inputs.js';
import { problemAt, type KeyPath } from './problems.js';
import type { WrittenPlan, WrittenStage } from './schema.js';
import { fill, fillCommand, mentions, TemplateError, type Lookup } from './templates.js';
import { combinations, eachNames, memberName } from './variants/combinations.js';
import { defaultNeeds } from './variants/sweeps.js';

/** A frozen stage whose `needs` may still name whole groups, with the stage as it was written. */
export interface Unrolled {
  readonly stage: FrozenStage;
  readonly group: string;
  readonly values: ReadonlyMap<string, string>;
  /** Those values and the plan's `params`. */
  readonly known: ReadonlyMap<string, string>;
  readonly written: WrittenStage;
  readonly place: KeyPath;
}

/** Drops `./` and final slashes. A `..` stays, since it may follow a symlink. */
export function tidyPath(path: string): string {
  const names = path.split('/').filter((name) => name !== '' && name !== '.');
  return (posix.isAbsolute(path) ? '/' : '') + names.join('/') || '.';
}

function fillingAt<Result>(place: KeyPath, filling: () => Result): Result {
  try {
    return filling();
  } catch (error) {
    throw error instanceof TemplateError ? problemAt(place, error.message) : error;
  }
}

/** Fills `values`, leaves the names that are known only at launch, and refuses any other. */
export function templateLookup(values: ReadonlyMap<string, string>, atLaunch: readonly string[]): Lookup {
  return (name) => {
    if (values.has(name) || atLaunch.includes(name)) return values.get(name);
    const remedy = suggest(name, [...values.keys(), ...atLaunch]);
    throw new TemplateError(
      `{{${name}}} is not a parameter, an \`each\` name, a service in \`uses\` or a choice that can stand here; ${remedy}`,
    );
  };
}

/** Fills a path or a name, in which nothing is left for the launch. */
export function fillText(text: string, place: KeyPath, values: Unrolled['values']): string {
  return fillingAt(place, () => fill(text, templateLookup(values, []), { last: true }));
}

export function fillCommandAt(command: Command, lookup: Lookup, place: KeyPath): Command {
  return fillingAt(place, () => fillCommand(command, lookup, false));
}

export function fillEnvironment(env: FrozenStage['env'], lookup: Lookup, place: KeyPath): FrozenStage['env'] {
  return Object.fromEntries(
    Object.entries(env).map(([key, value]) => [
      key,
      fillingAt([...place, 'env', key], () => fill(value, lookup, { last: false })),
    ]),
  );
}

function stageCommand(written: WrittenStage): Command {
  const { run, select, optional, deterministic, name, place } = written;
  if (!select && run === undefined)
    throw problemAt([...place, 'run'], 'is missing; give a shell command, or a list of words');
  if (!select) return run ?? '';
  if (run !== undefined || deterministic || eachNames(written).length > 0)
    throw problemAt(place, 'a `select` stage has no `run`, `each` or `deterministic`; remove it');
  if (optional)
    throw problemAt(
      [...place, 'optional'],
      'a `select` stage cannot be optional; put this in the stage of its candidates',
    );
  if (!/^[A-Za-z_][\w-]*$/.test(name) || name === 'tritium')
    throw problemAt(place, `this name cannot stand in \`{{…}}\`; rename it, say to choose`);
  return SELECT_COMMAND;
}

/** Returns the frozen keys that say where a stage runs. The daemon itself makes a choice, so `select` stays local. */
function freezePlacement(plan: WrittenPlan, written: WrittenStage): Partial<FrozenStage> {
  const { place } = written;
  const [chosen, other] = chosenExecutors(written.select ? {} : plan, written);
  if (chosen && written.select)
    throw problemAt([...place, chosen.key], 'a `select` stage runs no job; remove it');
  if (chosen && other) throw problemAt(place, `has both \`${chosen.key}\` and \`${other.key}\`; keep one`);
  return chosen?.freeze() ?? {};
}

/** What is worked out once for all of a plan's stages. */
export interface PlanFacts {
  readonly reader: InputReader;
  /** The inputs of the whole plan, as written. */
  readonly shared: readonly string[];
  readonly holdouts: readonly string[];
  readonly parameters: ReadonlyMap<string, string>;
  /** See `dispensableGroups`. */
  readonly dispensable: ReadonlySet<string>;
}

/** Yields the stages one at a time, so that the caller can stop a plan that grows too large. */
export function* unroll(plan: WrittenPlan, facts: PlanFacts, index: number): Generator<Unrolled> {
  const written = plan.stages[index];
  if (!written) return;
  const { place, name: group } = written;
  const { parameters, dispensable } = facts;
  const atLaunch = ['tritium', ...written.uses.flatMap((service) => [service, `${service}.port`])];
  const selects = plan.stages.filter(({ select }) => select).map(({ name }) => name);
  const run = stageCommand(written);
  const clash = eachNames(written).find((key) => atLaunch.includes(key) || selects.includes(key));
  if (clash !== undefined)
    throw problemAt([...place, 'each', clash], `{{${clash}}} is already taken; rename it`);
  if (written.parallel !== undefined && eachNames(written).length === 0) {
    throw problemAt(
      [...place, 'parallel'],
      'in a stage this goes with `each`; to run different stages at once, set it for the plan',
    );
  }

  const needsByDefault = defaultNeeds(written, plan.stages[index - 1], dispensable);
  // Members that must not need each other still run one at a time, in a lane of their own.
  const width = written.parallel ?? (dispensable.has(group) && eachNames(written).length > 0 ? 1 : undefined);
  let previous: string | undefined;
  for (const values of combinations(written)) {
    const known = new Map([...parameters, ...values]);
    const valueOf = templateLookup(known, atLaunch);
    // What a choice has to offer is checked once every candidate is known.
    const lookup: Lookup = (name) => (selects.includes(name.split('.')[0] ?? '') ? undefined : valueOf(name));
    const filled = (key: string, texts: readonly string[]): string[] =>
      texts.map((text, item) => fillText(text, [...place, key, item], known));
    const { check } = written;
    const name = memberName(group, values);
    const implied = written.needs ? undefined : needsByDefault(values);
    const needs = [...(implied?.needs ?? filled('needs', written.needs ?? []))];
    if (previous !== undefined && width === undefined) needs.push(previous);
    previous = name;
    const outputs = written.outputs.map(({ path, atomic }, item) => ({
      path: tidyPath(fillText(path, [...place, 'outputs', item], known)),
      atomic,
    }));
    const stage: FrozenStage = {
      name,
      run: fillCommandAt(run, lookup, [...place, 'run']),
      check: check === undefined ? null : fillCommandAt(check, lookup, [...place, 'check']),
      env: {
        ...fillEnvironment(plan.env, templateLookup(parameters, []), []),
        ...fillEnvironment(written.env, lookup, place),
      },
      needs,
      uses: [...new Set(written.uses)],
      inputs: facts.reader.ofStage(facts.shared, filled('inputs', written.inputs).map(tidyPath), place),
      outputs,
      keep: filled('keep', written.keep).map(tidyPath),
      keep_checkpoints: written.keep_checkpoints ?? null,
      limit_ms: written.limit ?? null,
      ...(written.stall !== undefined && { stall_ms: written.stall }),
      ...(written.memory !== undefined && { memory_bytes: written.memory }),
      reserve_ms: written.reserve ?? 0,
      retries: written.retries,
      gpus: written.gpus ?? null,
      every_attempt: written.every_attempt,
      deterministic: written.deterministic,
      ...(written.reuse && { reuse: true }),
      lane: width === undefined ? null : { name: group, width },
      ...(values.size > 0 && { parameters: Object.fromEntries(values) }),
      ...(written.optional && { optional: true }),
      ...(implied?.onlyFollows && { only_follows: true }),
      ...(written.isolation && { isolation: written.isolation }),
      ...freezePlacement(plan, written),
    };
    const problem = placementProblem(stage);
    if (problem) throw problemAt([...place, problem.key], problem.message);
    const texts = [stage.run, stage.check, Object.values(stage.env)];
    const spelt = facts.holdouts.filter((path) => texts.some((text) => mentions(text, path)));
    const inputs = [...new Set([...stage.inputs, ...spelt])];
    yield { stage: { ...stage, inputs }, group, values, known, written, place };
  }
}
