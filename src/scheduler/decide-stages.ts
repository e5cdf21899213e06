/** The last step of `decide`: which stage or service starts next, and when the attempt is over. */
import type { Failure } from '../errors.js';
import type { FrozenPlan, FrozenStage } from '../events/frozen-plan.js';
import type { Bound } from '../events/vocabulary.js';
import { shellWord } from '../formats/shell.js';
import { doubtCause, stagesInDoubt } from '../projections/run/doubt.js';
import { failureWithLog } from '../projections/run/log-pointer.js';
import { isSettled } from '../projections/run/optional/passed-over.js';
import { runsAsJob } from '../projections/run/placement.js';
import { plannedStage, stageState } from '../projections/run/rules.js';
import { openLaunches, type Doubt, type RunState } from '../projections/run/state.js';
import { allowanceFor } from './allowance.js';
import type { Action, World } from './decide.js';
import { moreTimeRemedy } from './requests/terms.js';
import { mayReuse } from './reuse.js';

/** A stage whose guard is lost this often in a row is assumed to be the cause. */
const MAX_CRASHES = 3;

/** Returns the failure that stops a run while a stage has work in doubt. */
export function describeDoubt(
  run: RunState,
  plan: FrozenPlan,
  stage: string,
  { paths, finished, exit }: Pick<Doubt, 'paths' | 'finished' | 'exit'>,
): Failure {
  const what = finished ? 'its finished work' : 'what it saved after that';
  const keep = plan.amendable
    ? `accept it with \`tritium amend ${run.id} --keep ${shellWord(stage)} --reason TEXT\`, or `
    : '';
  return {
    kind: paths.length > 0 ? 'altered' : 'unestablished',
    message: `${doubtCause(paths, exit?.reason, `stage ${stage}`)}, so ${what} is in doubt, and stays where it is; ${keep}drop it with \`tritium discard ${run.id}\`${exit ? `; ${exit.remedy}` : ''}`,
  };
}

/** Nothing starts while work is in doubt, since stages may share their `keep` paths. */
export function doubtFailure(run: RunState, plan: FrozenPlan): Failure | undefined {
  const [stage] = stagesInDoubt(run);
  return stage && describeDoubt(run, plan, stage.name, stage.doubt);
}

/** Returns the failure of the first stage that has no tries left. A refusal is final, since it would only be repeated. */
export function finalFailure(run: RunState, plan: FrozenPlan): Failure | undefined {
  for (const { name, state, failure, failures, crashes, doubt, passedOver } of run.stages.values()) {
    if (passedOver) continue;
    if (doubt && state !== 'running') return doubtFailure(run, plan);
    if (crashes >= MAX_CRASHES)
      return failureWithLog(run.id, { name }, `stage ${name} was cut off ${crashes} times in a row`);
    if (state !== 'failed' || !failure || failures === 0) continue;
    if (failure.kind !== 'stage' || failures > plannedStage(plan, name).retries) return failure;
  }
  return undefined;
}

/**
 * Yields the stages that may start, in the plan's order, in which a stage follows its needs. A stage waits for all that
 * it needs, directly or not, since a preflight is pending again in each attempt.
 */
function* readyStages(run: RunState, plan: FrozenPlan): Generator<FrozenStage> {
  const awaited = new Set<string>();
  const isAwaited = (need: string): boolean => awaited.has(need);
  for (const planned of plan.stages) {
    const stage = stageState(run, planned.name);
    const isBlocked = stage.state === 'running' || (awaited.size > 0 && planned.needs.some(isAwaited));
    if (!isBlocked && isSettled(stage)) continue;
    awaited.add(planned.name);
    if (!isBlocked) yield planned;
  }
}

function hasRoomBeside(stage: FrozenStage, running: readonly FrozenStage[]): boolean {
  const { lane } = stage;
  return (
    (lane === null || running.filter((other) => other.lane?.name === lane.name).length < lane.width) &&
    !running.some(({ keep }) => keep.some((path) => stage.keep.includes(path)))
  );
}

function budgetFailure(run: RunState, plan: FrozenPlan, stage: string, bound: Bound, wall: number): Failure {
  const { limit_ms, deadline } = run.budget.terms;
  const spent = `the budget of ${(limit_ms ?? 0) / 1000}s is spent`;
  const causes: Record<Bound, string> = {
    budget: spent,
    limit: spent,
    deadline: `the deadline ${new Date(deadline ?? 0).toISOString()} has come`,
    reserve: 'what is left of the budget is reserved for later stages',
  };
  const remedy = moreTimeRemedy(run, plan, bound, wall);
  const brief = `${causes[bound]}, and stage ${stage} is not sealed`;
  // A view lists "raise the budget" among the next steps, but must show any other remedy.
  const isUsual = plan.amendable && deadline === null && limit_ms === plan.budget.wall_ms;
  return { kind: 'budget', message: `${brief}; ${remedy}`, ...(isUsual && { brief }) };
}

/** Returns how many of this machine's GPUs a stage takes. A job gets its devices from its executor. */
export function localGpus(stage: FrozenStage): number {
  return runsAsJob(stage) ? 0 : (stage.gpus ?? 0);
}

interface Schedule {
  readonly next?: Action;
  /** The services that a running or starting stage needs now. */
  readonly wanted: ReadonlySet<string>;
  /** Set while a stage could start but has to wait. */
  readonly blocked?: boolean;
  readonly outOfTime?: Failure;
}

function schedule(
  run: RunState,
  plan: FrozenPlan,
  { now, freeGpus, unmatched }: World,
  running: readonly FrozenStage[],
): Schedule {
  const wanted = new Set(running.flatMap(({ uses }) => uses));
  const services = new Map(
    openLaunches(run).flatMap((launch) => (launch.role === 'service' ? [[launch.name, launch]] : [])),
  );
  let outOfTime: Failure | undefined;
  let queued: Action | undefined;
  for (const stage of running.length < plan.parallel ? readyStages(run, plan) : []) {
    if (!hasRoomBeside(stage, running)) continue;
    // Reusing takes no time, GPU or service.
    if (mayReuse(run, plan, stage) && !unmatched.has(stage.name))
      return { next: { do: 'reuse', stage }, wanted };
    const allowance = allowanceFor(run, plan, now.wall, stage);
    const bound = stageState(run, stage.name).stoppedBy ?? (typeof allowance === 'string' ? allowance : null);
    if (bound !== null) {
      outOfTime ??= budgetFailure(run, plan, stage.name, bound, now.wall);
    } else if (localGpus(stage) > (queued ? 0 : freeGpus.length)) {
      queued ??= { do: 'queue', stage };
    } else {
      for (const name of stage.uses) wanted.add(name);
      const absent = stage.uses.find((name) => !services.has(name));
      if (absent !== undefined) return { next: { do: 'serve', service: absent }, wanted };
      const serving = stage.uses.every(
        (name) => services.get(name)?.status.phase === 'running' && !services.get(name)?.stopping,
      );
      if (!serving) return { wanted, blocked: true };
      return { next: { do: 'launch', stage, gpus: freeGpus.slice(0, localGpus(stage)) }, wanted };
    }
  }
  const announced = queued?.do === 'queue' && run.waiting?.stage === queued.stage.name;
  return { next: announced ? undefined : queued, wanted, blocked: queued !== undefined, outOfTime };
}

export function startNext(run: RunState, plan: FrozenPlan, world: World): Action[] {
  const open = openLaunches(run);
  const running = open.filter(({ role }) => role === 'stage').map(({ name }) => plannedStage(plan, name));
  const failure = run.halting?.failure ?? finalFailure(run, plan);
  const { next, wanted, blocked, outOfTime }: Schedule = failure
    ? { wanted: new Set(running.flatMap(({ uses }) => uses)) }
    : schedule(run, plan, world, running);
  if (next) return [next];

  // While a stage runs here, a service costs nothing more, so it stays up for the stages still to come.
  const stillUseful = (service: string): boolean =>
    running.some((stage) => !runsAsJob(stage)) &&
    plan.stages.some(({ name, uses }) => uses.includes(service) && !isSettled(stageState(run, name)));
  const idle = open.filter(
    ({ role, name, stopping }) => role === 'service' && !stopping && !wanted.has(name) && !stillUseful(name),
  );
  if (open.length > 0 || blocked) return idle.map((launch) => ({ do: 'stop', launch, failure: null }));

  if (failure) return [{ do: 'end', outcome: run.halting?.outcome ?? 'failed', failure }];
  return [
    outOfTime
      ? { do: 'end', outcome: 'exhausted', failure: outOfTime }
      : { do: 'end', outcome: 'completed', failure: null },
  ];
}
