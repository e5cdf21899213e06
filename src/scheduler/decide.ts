/** `decide(state, now)`: what to do next for one run. Starting and resuming are the same question. */
import type { Failure } from '../errors.js';
import type { FrozenPlan, FrozenStage } from '../events/frozen-plan.js';
import type { Now } from '../events/values.js';
import type { Draft, Outcome } from '../events/vocabulary.js';
import { lostEndMonoMs } from '../projections/run/budget.js';
import { surplusCheckpoints } from '../projections/run/evidence.js';
import { failureWithLog } from '../projections/run/log-pointer.js';
import { outdatedStages } from '../projections/run/optional/outdated.js';
import { plannedStage } from '../projections/run/rules.js';
import {
  isQueued,
  openAttempt,
  openLaunches,
  type Launch,
  type RunState,
  type StageState,
} from '../projections/run/state.js';
import { allowanceFor } from './allowance.js';
import { startNext, finalFailure } from './decide-stages.js';
import {
  followJobs,
  isGone,
  nextCharge,
  rebaseClock,
  recordedEnding,
  type Ending,
  type Observed,
} from './jobs.js';

export { localGpus } from './decide-stages.js';

const TICK_MS = 5000;

/** What the daemon sees that the ledger does not yet hold. */
export interface World {
  readonly now: Now;
  /** What the executors say of the open launches, by number. */
  readonly observed: ReadonlyMap<number, Observed>;
  /** The services that have answered their probe. */
  readonly answered: ReadonlySet<number>;
  readonly freeGpus: readonly string[];
  /** The open attempt was started by a daemon that has since exited. */
  readonly inherited: boolean;
  /** Inputs and sealed evidence have been checked in this attempt. */
  readonly qualified: boolean;
  /** The stages with `reuse` for which no equal stage has been found. */
  readonly unmatched: ReadonlySet<string>;
}

export type Action =
  /** A null `ending` is that of a lost launch on this machine, which is known only after its leftovers are killed. */
  | { readonly do: 'close'; readonly launch: Launch; readonly ending: Ending | null }
  | { readonly do: 'charge' | 'report'; readonly launch?: Launch; readonly drafts: readonly Draft[] }
  | { readonly do: 'renew' | 'qualify' | 'tick' }
  | { readonly do: 'stop'; readonly launch: Launch; readonly failure: Failure | null }
  | { readonly do: 'ready'; readonly launch: Launch }
  | { readonly do: 'settle'; readonly launch: Launch; readonly tidy: boolean }
  | { readonly do: 'prune'; readonly stage: StageState }
  | { readonly do: 'serve'; readonly service: string }
  | { readonly do: 'launch'; readonly stage: FrozenStage; readonly gpus: readonly string[] }
  | { readonly do: 'queue' | 'reuse'; readonly stage: FrozenStage }
  | { readonly do: 'end'; readonly outcome: Outcome; readonly failure: Failure | null };

/**
 * Closes the launches that have ended on this machine, and charges jobs, in the order in which things happened.
 * That order also ensures that a stage is blamed on its service only if it outlived it.
 */
function closeEnded(run: RunState, plan: FrozenPlan, world: World): Action[] {
  const charge = nextCharge(run, plan, world);
  const closes = openLaunches(run)
    .flatMap((launch) => {
      const seen = world.observed.get(launch.launch);
      if (launch.job || !seen || !isGone(seen)) return [];
      const { exit, heartbeat } = seen;
      if (charge && (exit?.ended_mono_ms ?? lostEndMonoMs(run, launch, world.now, heartbeat)) > charge.monoMs)
        return [];
      const order = exit?.ended_mono_ms ?? Number.MAX_SAFE_INTEGER - (launch.role === 'stage' ? 1 : 0);
      return { order, launch, ending: exit && recordedEnding(launch, exit, launch.clock.mono_ms) };
    })
    .sort((left, right) => left.order - right.order)
    .map(({ launch, ending }): Action => ({ do: 'close', launch, ending }));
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

/** Stops the launches that must stop, marks services ready, and records spend. */
function superviseOpen(run: RunState, plan: FrozenPlan, { now, answered }: World): Action[] {
  const stopAll = run.halting?.outcome === 'paused' || run.halting?.outcome === 'cancelled';
  const actions = openLaunches(run).flatMap((launch): Action[] => {
    if (launch.stopping) return [];
    if (launch.stranded || (stopAll && launch.role === 'stage') || isUnwanted(run, plan, launch, now))
      return [{ do: 'stop', launch, failure: null }];
    if (launch.status.phase !== 'starting') return [];
    if (answered.has(launch.launch)) return [{ do: 'ready', launch }];
    const timeoutMs = plan.services.find(({ name }) => name === launch.name)?.timeout_ms ?? 0;
    if (now.mono_ms - launch.clock.mono_ms < timeoutMs) return [];
    const problem = `service ${launch.name} was not ready within ${timeoutMs / 1000}s`;
    return [{ do: 'stop', launch, failure: failureWithLog(run.id, launch, problem, 'raise its `timeout`') }];
  });
  const { countedTo } = run.budget;
  return countedTo && now.mono_ms - countedTo.mono_ms >= TICK_MS ? [...actions, { do: 'tick' }] : actions;
}

/** Gives ended launches their verdicts. Nothing is pruned or moved until the integrity check has passed. */
function settleEnded(run: RunState, plan: FrozenPlan, { qualified }: World): Action[] {
  const ended = [...run.launches.values()].filter(({ status }) => status.phase === 'ended');
  const overfull: StageState[] = [];
  for (const stage of run.stages.values()) {
    if (!qualified || stage.checkpoints.length === 0) continue;
    if (surplusCheckpoints(stage, plannedStage(plan, stage.name).keep_checkpoints).length > 0)
      overfull.push(stage);
  }
  return [
    ...overfull.map((stage): Action => ({ do: 'prune', stage })),
    ...ended.map((launch): Action => ({ do: 'settle', launch, tidy: qualified })),
  ];
}

/** Voids what was done without a stage that has sealed since. Later stages go first, while their cause still shows. */
function resetOutdated(run: RunState, plan: FrozenPlan): Action[] {
  const drafts = outdatedStages(run, plan)
    .reverse()
    .map((stage): Draft => ({ type: 'stage.reset', data: { stage, outdated: true } }));
  return drafts.length > 0 ? [{ do: 'report', drafts }] : [];
}

/** Returns the next actions. The caller performs them in order and asks again; an empty list means wait. */
export function decide(run: RunState, plan: FrozenPlan, world: World): Action[] {
  if (!openAttempt(run)) return [];
  const halting = run.halting !== null;
  const steps: (() => Action[])[] = [
    () => closeEnded(run, plan, world),
    () => rebaseClock(run, world),
    () => followJobs(run, plan, world),
    () => (world.inherited && !halting ? [{ do: 'renew' }] : []),
    () => superviseOpen(run, plan, world),
    () => (world.qualified || halting ? [] : [{ do: 'qualify' }]),
    () => settleEnded(run, plan, world),
    () => resetOutdated(run, plan),
    () => (run.evicted && !halting ? [{ do: 'renew' }] : []),
    () => startNext(run, plan, world),
  ];
  for (const step of steps) {
    const actions = step();
    if (actions.length > 0) return actions;
  }
  return [];
}
