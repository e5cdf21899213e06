/** Compiles a written plan into the frozen form that the ledger stores. */
import type { FrozenPlan, FrozenService } from '../events/frozen-plan.js';
import { suggest } from '../formats/suggest.js';
import { checkChoiceTemplates, withSelection } from './freeze-select.js';
import { InputReader } from './inputs.js';
import { inRunningOrder, stagesAfter } from './ordering.js';
import { PLAN_LIMITS, problemAt, TOO_LARGE, type KeyPath } from './problems.js';
import type { WrittenPlan } from './schema.js';
import {
  fillCommandAt,
  fillEnvironment,
  fillText,
  templateLookup,
  tidyPath,
  unroll,
  type PlanFacts,
  type Unrolled,
} from './unroll.js';
import { stageCount } from './variants/combinations.js';
import { checkParameterNames } from './variants/parameters.js';
import { dispensableGroups } from './variants/sweeps.js';

function freezeServices(written: WrittenPlan, parameters: ReadonlyMap<string, string>): FrozenService[] {
  const lookup = templateLookup(parameters, ['port', 'tritium']);
  return Object.entries(written.services).map(([name, service]) => {
    const place = ['services', name];
    if (name === 'tritium' || written.stages.some((stage) => stage.name === name)) {
      throw problemAt(place, `the name ${name} is already taken; rename the service`);
    }
    return {
      name,
      run: fillCommandAt(service.run, lookup, [...place, 'run']),
      env: fillEnvironment(service.env, lookup, place),
      inherit: service.inherit,
      ready: service.ready ?? null,
      timeout_ms: service.timeout,
    };
  });
}

function checkUses({ stages, services }: WrittenPlan): void {
  for (const { uses, place } of stages) {
    const item = uses.findIndex((name) => !Object.hasOwn(services, name));
    const name = uses[item];
    if (name !== undefined) {
      throw problemAt(
        [...place, 'uses', item],
        `there is no service ${name}; ${suggest(name, Object.keys(services))}`,
      );
    }
  }
}

function checkSecrets({ secrets, env, stages, services }: WrittenPlan): void {
  const served = Object.entries(services).map(([name, service]) => ({
    ...service,
    place: ['services', name],
  }));
  for (const part of [{ env, place: [] }, ...stages, ...served]) {
    const name = secrets.find((each) => Object.hasOwn(part.env, each));
    if (name !== undefined)
      throw problemAt(
        [...part.place, 'env', name],
        'is among the `secrets`, which come from your shell; remove it here',
      );
  }
}

function checkReserves(plan: FrozenPlan, places: ReadonlyMap<string, KeyPath>): void {
  const { wall_ms, deadline } = plan.budget;
  let reservedMs = 0;
  for (const { name, reserve_ms } of plan.stages.filter((stage) => stage.reserve_ms > 0)) {
    const place = [...(places.get(name) ?? []), 'reserve'];
    if (wall_ms === null && deadline === null)
      throw problemAt(place, 'there is no budget to reserve from; give the plan a `budget`');
    if ((reservedMs += reserve_ms) >= (wall_ms ?? Infinity)) {
      throw problemAt(place, 'the reserves add up to the whole budget; lower them, or raise `budget`');
    }
  }
}

function unrollAll(written: WrittenPlan, facts: PlanFacts): Unrolled[] {
  const count = written.stages.reduce((total, stage) => total + stageCount(stage), 0);
  if (count === 0 || count > PLAN_LIMITS.stages)
    throw problemAt(['stages'], `a plan has 1 to ${PLAN_LIMITS.stages} stages, and this one has ${count}`);
  const all = [];
  let characters = 0;
  for (const index of written.stages.keys()) {
    for (const each of unroll(written, facts, index)) {
      if ((characters += JSON.stringify(each.stage).length) > PLAN_LIMITS.characters)
        throw problemAt(each.place, `${TOO_LARGE}; move what every stage repeats into a script or a folder`);
      all.push(each);
    }
  }
  return all;
}

/** A plan in both forms, and where each frozen stage was written. */
export interface Compilation {
  readonly written: WrittenPlan;
  readonly plan: FrozenPlan;
  readonly places: ReadonlyMap<string, KeyPath>;
  readonly reader: InputReader;
}

export function freeze(written: WrittenPlan, defaultName: string, folder: string): Compilation {
  checkUses(written);
  checkSecrets(written);
  checkParameterNames(written);
  const parameters = new Map(Object.entries(written.params));
  const paths = (key: 'inputs' | 'holdout'): string[] =>
    written[key].map((path, item) => tidyPath(fillText(path, [key, item], parameters)));
  const [shared, holdouts] = [paths('inputs'), [...new Set(paths('holdout'))]];
  const reader = new InputReader(folder);
  const sharedPaths = shared.map((text, item) => reader.read(text, ['inputs', item]).path);
  for (const [item, text] of paths('holdout').entries()) {
    if (reader.read(text, ['holdout', item]).glob !== undefined)
      throw problemAt(
        ['holdout', item],
        `${text} does not exist, and a holdout cannot be a glob; name each file, or their folder`,
      );
  }
  const all = unrollAll(written, {
    reader,
    shared,
    holdouts,
    parameters,
    dispensable: dispensableGroups(written),
  });
  const filters = reader.filters();
  const stages = inRunningOrder(all.map((each) => withSelection(each, all))).map(({ stage }) => stage);
  for (const choosing of stages.filter(({ select }) => select)) {
    const after = stagesAfter(stages, choosing.name);
    for (const each of all) checkChoiceTemplates(each, choosing, after.has(each.stage.name));
  }
  const plan: FrozenPlan = {
    version: 1,
    name: written.name ?? defaultName,
    recipe: null,
    params: null,
    ...(parameters.size > 0 && { parameters: written.params }),
    budget: written.budget,
    amendable: written.amendable,
    parallel: written.parallel ?? Math.max(1, ...written.stages.map(({ parallel }) => parallel ?? 1)),
    inputs: [...new Set([...sharedPaths, ...stages.flatMap(({ inputs }) => inputs), ...holdouts])],
    ...(filters.length > 0 && { filters }),
    ...(holdouts.length > 0 && { holdouts }),
    ignore: written.ignore,
    claims: [],
    locks: [],
    shell: written.shell ?? 'strict',
    ...(written.secrets.length > 0 && { secrets: [...new Set(written.secrets)].sort() }),
    isolation: written.isolation,
    services: freezeServices(written, parameters),
    stages,
  };
  const places = new Map(all.map(({ stage, place }) => [stage.name, place]));
  checkReserves(plan, places);
  return { written, plan, places, reader };
}
