/** Lookups and assertions with which the projections reject a history that no honest daemon could have written. */
import type { FrozenPlan, FrozenStage } from '../../events/frozen-plan.js';
import type { Launch, RunState, StageState } from './state.js';

export class IllegalEvent extends Error {}

/** Returns the parsed JSON of a blob that an event names. The same digest gives the same object. */
export type BlobLookup = (digest: string) => unknown;

export function assertLegal(condition: unknown, otherwise: string): asserts condition {
  if (!condition) throw new IllegalEvent(otherwise);
}

export function planOf(run: Pick<RunState, 'plan'>, blob: BlobLookup): FrozenPlan {
  return blob(run.plan) as FrozenPlan;
}

/** Makes a function of a plan run once for each plan, so that a launch need not go through all of its stages. */
export function oncePerPlan<Result extends object>(
  derive: (plan: FrozenPlan) => Result,
): (plan: FrozenPlan) => Result {
  const results = new WeakMap<FrozenPlan, Result>();
  return (plan) => {
    let result = results.get(plan);
    if (!result) results.set(plan, (result = derive(plan)));
    return result;
  };
}

const stagesByName = oncePerPlan(({ stages }) => new Map(stages.map((stage) => [stage.name, stage])));

export function plannedStage(plan: FrozenPlan, name: string): FrozenStage {
  const stage = stagesByName(plan).get(name);
  assertLegal(stage, `the plan has no stage ${name}`);
  return stage;
}

export function stageState(run: RunState, name: string): StageState {
  const stage = run.stages.get(name);
  assertLegal(stage, `the plan has no stage ${name}`);
  return stage;
}

export function openLaunch(run: RunState, number: number): Launch {
  const launch = run.launches.get(number);
  assertLegal(launch && launch.status.phase !== 'ended', `launch ${number} is not open`);
  return launch;
}

export function stageLaunch(run: RunState, of: { stage: string; launch: number }): Launch {
  const launch = run.launches.get(of.launch);
  assertLegal(
    launch?.role === 'stage' && launch.name === of.stage,
    `launch ${of.launch} is not running ${of.stage}`,
  );
  return launch;
}

/** Whether a launch has ended in the one way that may seal. */
export function succeeded({ status, failure, stranded }: Launch): boolean {
  if (status.phase !== 'ended') return false;
  return status.ending.cause === 'exit' && status.ending.code === 0 && failure === null && !stranded;
}

/** `train[64]` and `train[128]` are of the family `train`. */
export function familyOf(stage: string): string {
  return stage.replace(/\[.*/s, '');
}

/** Each stage's place in the plan, and the places of its needs. */
const graphOf = oncePerPlan(({ stages }) => {
  const places = new Map(stages.map(({ name }, place) => [name, place]));
  const placesOf = (names: readonly string[]): number[] => names.flatMap((name) => places.get(name) ?? []);
  return { placesOf, needs: stages.map(({ needs }) => placesOf(needs)) };
});

/** The stages that this one needs, directly or not, in the plan's order. */
export function ancestorsOf(plan: FrozenPlan, stage: FrozenStage): FrozenStage[] {
  const { placesOf, needs } = graphOf(plan);
  const isNeeded = new Uint8Array(needs.length);
  for (const place of placesOf(stage.needs)) isNeeded[place] = 1;
  for (let place = needs.length - 1; place >= 0; place--)
    if (isNeeded[place]) for (const need of needs[place] ?? []) isNeeded[need] = 1;
  return plan.stages.filter((_, place) => isNeeded[place]);
}

/** Bounds the checks, so that a long chain does not reread all of its outputs at every stage. */
const WATCHED_AT_EACH_END = 8;

const knownUpstreams = oncePerPlan(() => new WeakMap<FrozenStage, readonly string[]>());

/** The stages whose outputs are checked for a launch: its needs, and the first and the last of the stages before those. */
export function upstreamOf(plan: FrozenPlan, stage: FrozenStage): readonly string[] {
  const known = knownUpstreams(plan).get(stage);
  if (known) return known;
  const direct = new Set(stage.needs);
  const earlier = ancestorsOf(plan, stage).filter(
    ({ name, outputs }) => outputs.length > 0 && !direct.has(name),
  );
  const ends = [...earlier.slice(0, WATCHED_AT_EACH_END), ...earlier.slice(-WATCHED_AT_EACH_END)];
  const upstream = [...new Set([...stage.needs, ...ends.map(({ name }) => name)])];
  knownUpstreams(plan).set(stage, upstream);
  return upstream;
}

/** Whether a path is tidy, relative, and below the run's folder. */
export function isInsideFolder(path: string): boolean {
  return path.split('/').every((name) => !['', '.', '..'].includes(name));
}
