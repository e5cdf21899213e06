/** `decide(state, now)`: what to do next for one run. Starting and resuming are the same question. */
import type { Failure } from '../errors.js';
import type { FrozenPlan, FrozenStage } from '../events/frozen-plan.js';
import type { Now } from '../events/values.js';
import type { Draft, EventData, Outcome } from '../events/vocabulary.js';
import { deadlineMonoMs } from '../projections/run/budget.js';
import { surplusCheckpoints } from '../projections/run/evidence.js';
import { failureWithLog } from '../projections/run/log-pointer.js';
import { plannedStage, stageState } from '../projections/run/rules.js';
import {
  isQueued,
  openAttempt,
  openLaunches,
  type Launch,
  type RunState,
  type StageState,
} from '../projections/run/state.js';
import { allowanceFor } from './allowance.js';
import { followingJobs, rebasing } from './decide-jobs.js';
import { advancing, finalFailure } from './decide-stages.js';
import { nextCharge, type Ending, type Sights } from './jobs.js';

export { localGpus } from './decide-stages.js';

const TICK_MS = 5000;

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
    const problem = `service ${launch.name} was not ready within ${timeoutMs / 1000}s`;
    return [{ do: 'stop', launch, failure: failureWithLog(run.id, launch, problem, 'raise its `timeout`') }];
  });
  const { countedTo } = run.budget;
  return countedTo && now.mono_ms - countedTo.mono_ms >= TICK_MS ? [...actions, { do: 'tick' }] : actions;
}

/** A resume that was refused moves and deletes nothing. The next launch clears its own way. */
function settling(run: RunState, plan: FrozenPlan, { qualified }: World): Action[] {
  const ended = [...run.launches.values()].filter((launch) => launch.ended);
  const overfull = (qualified ? plan.stages : [])
    .filter(
      ({ name, keep_checkpoints }) => surplusCheckpoints(stageState(run, name), keep_checkpoints).length > 0,
    )
    .map(({ name }) => stageState(run, name));
  return [
    ...overfull.map((stage): Action => ({ do: 'prune', stage })),
    ...ended.map((launch): Action => ({ do: 'settle', launch, tidy: qualified })),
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
