/** Finds the sealed stages of a home that equal a stage with `reuse: true`. */
import { isDeepStrictEqual as same } from 'node:util';
import type { EnvironmentRecord } from '../events/environment.js';
import type { FrozenPlan, FrozenStage } from '../events/frozen-plan.js';
import type { Isolation } from '../events/sources.js';
import type { FileDigest } from '../events/values.js';
import { usesShell } from '../plan/shell/shell.js';
import { isolationOf } from '../projections/run/isolation.js';
import { frozenHoldouts, stageHoldouts } from '../projections/run/looks.js';
import { ancestorsOf, plannedStage, planOf, stageState, type BlobLookup } from '../projections/run/rules.js';
import { hasWork, type LedgerState, type RunState, type StageState } from '../projections/run/state.js';
import { deviceCounts } from './amendment.js';
import { commandKey } from './environment.js';

/** A stage of some run, with that run's plan. */
export interface RunStage {
  readonly run: RunState;
  readonly plan: FrozenPlan;
  readonly stage: FrozenStage;
}

/** Whether the stage may take another's outputs instead of being launched. */
export function mayReuse(run: RunState, plan: FrozenPlan, stage: FrozenStage): boolean {
  if (!stage.reuse || hasWork(stageState(run, stage.name))) return false;
  // Only a launch records which needs it did without, so that it can be redone once they seal.
  return (
    stageHoldouts(plan, stage).length === 0 && !stage.needs.some((need) => stageState(run, need).passedOver)
  );
}

function digestsOf(files: readonly (FileDigest | undefined)[]): string[] {
  return files.map((file) => `${String(file?.digest)} ${String(file?.path)}`).sort();
}

/** The Pythons that a stage and its services start, wherever they are installed. Undefined if one is unknown. */
function environmentOf({ os, pythons, commands }: EnvironmentRecord, stage: FrozenStage): object | undefined {
  const keys = [
    commandKey({ role: 'stage', name: stage.name }),
    ...stage.uses.map((name) => commandKey({ role: 'service', name })),
  ];
  const programs = keys.flatMap((key) => commands.find((each) => commandKey(each) === key)?.programs ?? []);
  const found = programs.map((program) => ('python' in program ? pythons[program.python] : undefined));
  if (!found.every((python) => python !== undefined)) return undefined;
  return {
    os,
    // The version of an editable install follows git, and its code counts among the inputs.
    pythons: found.map(({ version, packages, editable }) => ({
      version,
      packages: { ...packages, ...Object.fromEntries(editable.map((name) => [name, 'editable'])) },
    })),
  };
}

/** All but the environment that decides what a stage writes, by the names that a message gives the parts. */
function basisOf({ run, plan, stage }: RunStage): Record<string, unknown> {
  const services = plan.services.filter(({ name }) => stage.uses.includes(name));
  const shell = [stage, ...services].some(usesShell) && plan.shell;
  return {
    command: [stage.run, stage.check, shell, stage.keep, deviceCounts(stage), stage.gpus],
    env: [stage.env, plan.secrets],
    services: services.map((service) => ({ ...service, timeout_ms: 0 })),
    inputs: digestsOf(stage.inputs.map((path) => run.inputs.get(path))),
    holdouts: digestsOf(frozenHoldouts(run, plan)),
    // A stage without outputs can only be told by what it runs.
    needs: ancestorsOf(plan, stage).map(({ name, outputs, run: command, env, inputs }) =>
      outputs.length > 0
        ? digestsOf(stageState(run, name).outputs)
        : [command, env, digestsOf(inputs.map((path) => run.inputs.get(path)))],
    ),
    records: stage.needs.map((need) => stageState(run, need).recordsAfter),
  };
}

/** The weakest isolation of the launches that made a stage's outputs. */
export function isolationOfWork(run: RunState, { name, reused }: StageState): Isolation['method'] {
  if (reused) return reused.isolation;
  if (run.exposures.some((exposure) => exposure.name === name)) return 'none';
  const methods = run.enforced.filter(({ names }) => names.includes(name)).map(({ method }) => method);
  return (['none', 'landlock'] as const).find((method) => methods.includes(method)) ?? 'namespaces';
}

/** Says why the outputs of a sealed stage may not come from its present definition alone, or are not all of its work. */
function whyUnfit({ run, plan, stage }: RunStage): string | undefined {
  const { parts, without, recordsAfter, launches, lastAttempt } = stageState(run, stage.name);
  if (parts.length > 0) return 'an amendment kept its work across a change';
  if (without.length > 0) return `it did without ${without.join(', ')}`;
  if (recordsAfter !== null) return 'it saved records, which later stages may need';
  if (stageHoldouts(plan, stage).length > 0) return 'it read a holdout';
  const wasRemade = ({ name, every_attempt, outputs }: FrozenStage): boolean =>
    every_attempt &&
    outputs.length > 0 &&
    (launches > 1 || stageState(run, name).lastAttempt !== lastAttempt);
  return ancestorsOf(plan, stage).some(wasRemade) ? 'a stage that it needs has run again since' : undefined;
}

/** Says why one stage cannot take another's outputs, or returns undefined if it can. */
export function whyNotEqual(taker: RunStage, sealed: RunStage, blob: BlobLookup): string | undefined {
  const [wanted, found] = [basisOf(taker), basisOf(sealed)];
  const part = Object.keys(wanted).find((key) => !same(wanted[key], found[key]));
  if (part !== undefined) return `it differs in its ${part}`;
  const work = stageState(sealed.run, sealed.stage.name);
  if (
    isolationOf(taker.plan, taker.stage) === 'required' &&
    isolationOfWork(sealed.run, work) !== 'namespaces'
  )
    return 'it was not isolated by namespaces';

  const read = ({ environment }: { environment: string }, stage: FrozenStage): object | undefined =>
    environmentOf(blob(environment) as EnvironmentRecord, stage);
  const [here] = taker.run.environments.slice(-1).map((record) => read(record, taker.stage));
  const lastAttempt = work.lastAttempt ?? 0;
  const there = sealed.run.environments
    .filter(({ attempt }) => attempt === lastAttempt || (work.launches > 1 && attempt < lastAttempt))
    .map((record) => read(record, sealed.stage));
  if (!here || there.length === 0) return 'the environment of one of them is unknown';
  return there.every((each) => same(each, here)) ? whyUnfit(sealed) : 'it differs in its environment';
}

/** The other runs' sealed stages that have the same output paths, newest first. */
export function* sealedWithSameOutputs(
  state: LedgerState,
  taker: RunStage,
  blob: BlobLookup,
): Generator<RunStage> {
  const paths = taker.stage.outputs.map(({ path }) => path);
  for (const run of state.runs.newest(['output', paths[0] ?? ''])) {
    if (run === taker.run || run.recipe !== null || run.amending) continue;
    for (const { name, state: standing, outputs } of run.stages.values()) {
      const matches = outputs.length === paths.length && outputs.every(({ path }, at) => path === paths[at]);
      if (standing !== 'sealed' || !matches) continue;
      const plan = planOf(run, blob);
      yield { run, plan, stage: plannedStage(plan, name) };
    }
  }
}
