/** `decide(state, now)`: what to do next for one run. Starting and resuming are the same question. */
import type { Failure } from '../events/errors.js';
import type { FrozenPlan, FrozenStage } from '../events/frozen-plan.js';
import type { Now } from '../events/values.js';
import type { Bound, Draft, EventData, Outcome } from '../events/vocabulary.js';
import { deadlineMonoMs } from '../projections/budget.js';
import { plannedStage, stageState } from '../projections/rules.js';
import {
  isQueued,
  openAttempt,
  openLaunches,
  type Launch,
  type RunState,
  type StageState,
} from '../projections/state.js';
import { allowanceFor } from './allowance.js';
import { followingJobs, rebasing } from './decide-jobs.js';
import { nextCharge, type Ending, type Sights } from './jobs.js';

export const TICK_MS = 5000;
/** A stage whose guard is lost this often in a row is taken to be the cause. */
const MOST_CRASHES = 3;

export type ExitRecord = Pick<EventData<'launch.ended'>, 'cause' | 'phase' | 'code' | 'signal'> & {
  readonly ended_mono_ms: number;
};

/** What the daemon sees that the ledger does not yet hold. */
export interface World {
  readonly now: Now;
  /** The open launches on this machine whose guard has gone, each with its record if it left one. */
  readonly gone: ReadonlyMap<number, ExitRecord | null>;
  readonly jobs: Sights;
  /** The services that have answered their probe. */
  readonly answered: ReadonlySet<number>;
  readonly freeGpus: readonly string[];
  /** The open attempt was begun by a daemon that has since gone. */
  readonly inherited: boolean;
  /** Inputs and sealed evidence have been checked in this attempt. */
  readonly qualified: boolean;
}

export type Action =
  | { readonly do: 'close'; readonly launch: Launch; readonly record: ExitRecord | null }
  | {
      readonly do: 'charge' | 'report' | 'rebase';
      readonly launch?: Launch;
      readonly drafts: readonly Draft[];
    }
  | { readonly do: 'release'; readonly launch: Launch; readonly ending: Ending }
  | { readonly do: 'renew' | 'qualify' | 'tick' }
  | { readonly do: 'stop'; readonly launch: Launch; readonly failure: Failure | null }
  | { readonly do: 'ready'; readonly launch: Launch }
  | { readonly do: 'settle'; readonly launch: Launch; readonly tidy: boolean }
  | { readonly do: 'prune'; readonly stage: StageState }
  | { readonly do: 'serve'; readonly service: string }
  | { readonly do: 'launch'; readonly stage: FrozenStage; readonly gpus: readonly string[] }
  | { readonly do: 'queue'; readonly stage: FrozenStage }
  | { readonly do: 'end'; readonly outcome: Outcome; readonly failure: Failure | null };

/** The earliest end comes first, so that a stage is blamed on its service only if it outlived it. */
function closing(run: RunState, plan: FrozenPlan, { gone, jobs, now }: World): Action[] {
  const charge = nextCharge(run, plan, jobs, now);
  const comesFirst = (launch: Launch): boolean =>
    (gone.get(launch.launch)?.ended_mono_ms ?? deadlineMonoMs(launch)) <= (charge?.monoMs ?? Infinity);
  const endOf = ({ launch, role }: Launch): number =>
    gone.get(launch)?.ended_mono_ms ?? Number.MAX_SAFE_INTEGER - (role === 'stage' ? 1 : 0);
  const closes = openLaunches(run)
    .filter((launch) => gone.has(launch.launch) && comesFirst(launch))
    .sort((left, right) => endOf(left) - endOf(right))
    .map((launch): Action => ({ do: 'close', launch, record: gone.get(launch.launch) ?? null }));
  return closes.length > 0 || !charge
    ? closes
    : [{ do: 'charge', launch: charge.launch, drafts: charge.drafts }];
}

/** A queued job is withdrawn once its stage could no longer be launched. */
function isUnwanted(run: RunState, plan: FrozenPlan, launch: Launch, now: Now): boolean {
  if (!isQueued(launch)) return false;
  const allowance = allowanceFor(run, plan, now.wall, plannedStage(plan, launch.name));
  return typeof allowance === 'string' || run.halting !== null || finalFailure(run, plan) !== undefined;
}

function tending(run: RunState, plan: FrozenPlan, { now, answered }: World): Action[] {
  const stopAll = run.halting?.outcome === 'paused' || run.halting?.outcome === 'cancelled';
  const actions = openLaunches(run).flatMap((launch): Action[] => {
    if (launch.stopping) return [];
    if (launch.stranded || (stopAll && launch.role === 'stage') || isUnwanted(run, plan, launch, now))
      return [{ do: 'stop', launch, failure: null }];
    if (launch.role === 'stage' || launch.ready) return [];
    if (answered.has(launch.launch)) return [{ do: 'ready', launch }];
    const timeoutMs = plan.services.find(({ name }) => name === launch.name)?.timeout_ms ?? 0;
    if (now.mono_ms - launch.clock.mono_ms < timeoutMs) return [];
    const message = `service ${launch.name} was not ready within ${timeoutMs / 1000}s; see \`tritium logs ${run.id} ${launch.name}\`, or raise its \`timeout\``;
    return [{ do: 'stop', launch, failure: { kind: 'stage', message } }];
  });
  const { countedTo } = run.budget;
  return countedTo && now.mono_ms - countedTo.mono_ms >= TICK_MS ? [...actions, { do: 'tick' }] : actions;
}

/** A resume that was refused moves and deletes nothing. The next launch clears its own way. */
function settling(run: RunState, plan: FrozenPlan, { qualified }: World): Action[] {
  const ended = [...run.launches.values()].filter((launch) => launch.ended);
  const overfull = (qualified ? plan.stages : [])
    .filter(
      ({ name, keep_checkpoints: most }) => most !== null && stageState(run, name).checkpoints.length > most,
    )
    .map(({ name }) => stageState(run, name));
  return [
    ...overfull.map((stage): Action => ({ do: 'prune', stage })),
    ...ended.map((launch): Action => ({ do: 'settle', launch, tidy: qualified })),
  ];
}

/** The failure of the first stage that has no tries left. A refusal would only be repeated. */
function finalFailure(run: RunState, plan: FrozenPlan): Failure | undefined {
  for (const { name, state, failure, failures, crashes } of run.stages.values()) {
    if (crashes >= MOST_CRASHES) {
      return {
        kind: 'stage',
        message: `stage ${name} was cut off ${crashes} times in a row; see \`tritium logs ${run.id} '${name}'\``,
      };
    }
    if (state !== 'failed' || !failure || failures === 0) continue;
    if (failure.kind !== 'stage' || failures > plannedStage(plan, name).retries) return failure;
  }
  return undefined;
}

/** A stage waits for all that it needs, directly or not, since a preflight is pending again in each attempt. */
function readyStages(run: RunState, plan: FrozenPlan): FrozenStage[] {
  const done = new Set<string>();
  return plan.stages.filter(({ name, needs }) => {
    const { state } = stageState(run, name);
    if (state === 'running' || !needs.every((need) => done.has(need))) return false;
    if (state === 'sealed') done.add(name);
    return state !== 'sealed';
  });
}

function hasRoomBeside(stage: FrozenStage, running: readonly FrozenStage[], plan: FrozenPlan): boolean {
  const { lane } = stage;
  return (
    running.length < plan.parallel &&
    (lane === null || running.filter((other) => other.lane?.name === lane.name).length < lane.width) &&
    !running.some(({ keep }) => keep.some((path) => stage.keep.includes(path)))
  );
}

function exhaustion(run: RunState, plan: FrozenPlan, stage: string, bound: Bound): Failure {
  const { limit_ms, deadline } = run.budget.terms;
  const causes: Record<Bound, string> = {
    budget: `the budget of ${(limit_ms ?? 0) / 1000}s is spent`,
    limit: `the budget of ${(limit_ms ?? 0) / 1000}s is spent`,
    deadline: `the deadline ${new Date(deadline ?? 0).toISOString()} has come`,
    reserve: 'what is left of the budget is reserved for later stages',
  };
  const isInherited =
    bound === 'deadline' ? deadline !== plan.budget.deadline : limit_ms !== plan.budget.wall_ms;
  const edit = isInherited
    ? 'it came with the carry, and any edit of `budget` replaces it: make one'
    : 'raise `budget`';
  const remedy = plan.amendable
    ? `${edit}, then run \`tritium amend ${run.id} --reason TEXT\``
    : 'its plan forbids amendments, so only a new run can have more';
  return {
    kind: 'budget',
    message: `${causes[bound]}, and stage ${stage} is not sealed; ${remedy}`,
  };
}

/** A job's devices are Slurm's to give. */
export function localGpus({ gpus, slurm }: FrozenStage): number {
  return slurm ? 0 : (gpus ?? 0);
}

interface Schedule {
  readonly next?: Action;
  /** The services that a running or starting stage needs now. */
  readonly wanted: ReadonlySet<string>;
  /** Set while a stage could start but has to wait. */
  readonly blocked?: boolean;
  readonly starved?: Failure;
}

function schedule(
  run: RunState,
  plan: FrozenPlan,
  { now, freeGpus }: World,
  running: readonly FrozenStage[],
): Schedule {
  const wanted = new Set(running.flatMap(({ uses }) => uses));
  const services = new Map(
    openLaunches(run).flatMap((launch) => (launch.role === 'service' ? [[launch.name, launch]] : [])),
  );
  let starved: Failure | undefined;
  let queued: Action | undefined;
  for (const stage of readyStages(run, plan).filter((each) => hasRoomBeside(each, running, plan))) {
    const allowance = allowanceFor(run, plan, now.wall, stage);
    const bound = stageState(run, stage.name).stoppedBy ?? (typeof allowance === 'string' ? allowance : null);
    if (bound !== null) {
      starved ??= exhaustion(run, plan, stage.name, bound);
    } else if (localGpus(stage) > (queued ? 0 : freeGpus.length)) {
      queued ??= { do: 'queue', stage };
    } else {
      for (const name of stage.uses) wanted.add(name);
      const absent = stage.uses.find((name) => !services.has(name));
      if (absent !== undefined) return { next: { do: 'serve', service: absent }, wanted };
      const serving = stage.uses.every(
        (name) => services.get(name)?.ready === true && !services.get(name)?.stopping,
      );
      if (!serving) return { wanted, blocked: true };
      return { next: { do: 'launch', stage, gpus: freeGpus.slice(0, localGpus(stage)) }, wanted };
    }
  }
  const announced = queued?.do === 'queue' && run.waiting?.stage === queued.stage.name;
  return { next: announced ? undefined : queued, wanted, blocked: queued !== undefined, starved };
}

function advancing(run: RunState, plan: FrozenPlan, world: World): Action[] {
  const open = openLaunches(run);
  const running = open.filter(({ role }) => role === 'stage').map(({ name }) => plannedStage(plan, name));
  const failure = run.halting?.failure ?? finalFailure(run, plan);
  const { next, wanted, blocked, starved }: Schedule = failure
    ? { wanted: new Set(running.flatMap(({ uses }) => uses)) }
    : schedule(run, plan, world, running);
  if (next) return [next];

  // While a stage runs here, a service costs nothing more, so it stays up for the stages still to come.
  const stillUseful = (service: string): boolean =>
    running.some(({ slurm }) => !slurm) &&
    plan.stages.some(({ name, uses }) => uses.includes(service) && stageState(run, name).state !== 'sealed');
  const idle = open.filter(
    ({ role, name, stopping }) => role === 'service' && !stopping && !wanted.has(name) && !stillUseful(name),
  );
  if (open.length > 0 || blocked) return idle.map((launch) => ({ do: 'stop', launch, failure: null }));

  if (failure) return [{ do: 'end', outcome: run.halting?.outcome ?? 'failed', failure }];
  return [
    starved
      ? { do: 'end', outcome: 'exhausted', failure: starved }
      : { do: 'end', outcome: 'completed', failure: null },
  ];
}

/** The actions are to be done in order, and the question then asked again. None means wait. */
export function decide(run: RunState, plan: FrozenPlan, world: World): Action[] {
  if (!openAttempt(run)) return [];
  const halting = run.halting !== null;
  const steps: (() => Action[])[] = [
    () => closing(run, plan, world),
    () => rebasing(run, world),
    () => followingJobs(run, world),
    () => (world.inherited && !halting ? [{ do: 'renew' }] : []),
    () => tending(run, plan, world),
    () => (world.qualified || halting ? [] : [{ do: 'qualify' }]),
    () => settling(run, plan, world),
    () => (run.evicted && !halting ? [{ do: 'renew' }] : []),
    () => advancing(run, plan, world),
  ];
  for (const step of steps) {
    const actions = step();
    if (actions.length > 0) return actions;
  }
  return [];
}
