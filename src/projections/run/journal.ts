/** The transitions of attempts, launches and stages, each with the rule that makes it legal. */
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { LedgerEvent } from '../../events/vocabulary.js';
import { addUsage } from '../usage.js';
import { assertAllowanceFits, chargedMs, stopCounting } from './budget.js';
import { retireOutputs } from './evidence.js';
import { countEnforced } from './isolation.js';
import { failureWithLog } from './log-pointer.js';
import { requireLooksRecorded } from './looks.js';
import { missingNeeds, outdatedStages } from './optional/outdated.js';
import { isSettled } from './optional/passed-over.js';
import { placementOf, runsAsJob } from './placement.js';
import { assertLegal, openLaunch, plannedStage, stageLaunch, stageState, succeeded } from './rules.js';
import {
  isCharged,
  isOver,
  isQueued,
  openAttempt,
  openLaunches,
  type Launch,
  type RunState,
  type StageState,
} from './state.js';

export function startAttempt(
  run: RunState,
  plan: FrozenPlan,
  { data, at }: LedgerEvent<'attempt.started'>,
): void {
  assertLegal(!isOver(run), 'the run is over');
  assertLegal(!openAttempt(run), 'an attempt is already open');
  assertLegal(!run.amending, 'an input or stage was changed without an amendment');
  assertLegal(data.attempt === run.attempts.length + 1, 'attempts are out of order');
  const unfrozen = plan.inputs.find((path) => !run.inputs.has(path));
  assertLegal(unfrozen === undefined, `the input ${String(unfrozen)} was never frozen`);
  const workIsLeft = [...run.stages.values()].some(({ state }) => state !== 'sealed');
  for (const stage of run.stages.values()) {
    // A user's resume restores the retries, but a crash does not. A stage that is passed over needs `stage.retried`.
    if (data.request !== null && !stage.passedOver)
      Object.assign(stage, { failures: 0, crashes: 0, stoppedBy: null });
    if (workIsLeft && stage.state === 'sealed' && plannedStage(plan, stage.name).every_attempt) {
      stage.state = 'pending';
      retireOutputs(run, stage);
    }
  }
  const spentBeforeMs = run.budget.spentMs;
  const { attempt, host, processor, version } = data;
  run.attempts.push({ attempt, host, processor, version, startedAt: at, spentBeforeMs, ended: null });
  if (data.request !== null) run.requests.add(data.request);
  run.amended = false;
  // Its stages may now write to the paths that an unfinished gc meant to clear.
  run.collectingAfter = null;
}

export function endAttempt(
  run: RunState,
  plan: FrozenPlan,
  { data, seq, at }: LedgerEvent<'attempt.ended'>,
): void {
  const attempt = openAttempt(run);
  assertLegal(attempt?.attempt === data.attempt, `attempt ${data.attempt} is not open`);
  assertLegal(data.outcome === 'interrupted' || run.launches.size === 0, 'launches were left open');
  assertLegal(
    data.outcome !== 'completed' || [...run.stages.values()].every(isSettled),
    'the run completed with a stage that is not sealed',
  );
  assertLegal(
    data.outcome !== 'completed' || outdatedStages(run, plan).length === 0,
    'the run completed with work that is out of date',
  );
  attempt.ended = { seq, at, outcome: data.outcome, failure: data.failure };
  run.halting = null;
  run.waiting = null;
  run.evicted = false;
  run.edited.clear();
}

function startStage(
  run: RunState,
  plan: FrozenPlan,
  { data: { name, launch, stamps }, seq }: LedgerEvent<'launch.started'>,
): void {
  const stage = stageState(run, name);
  const planned = plannedStage(plan, name);
  assertLegal(stage.state !== 'sealed' && stage.state !== 'running', `${name} is already ${stage.state}`);
  assertLegal(!stage.doubt, `${name} started while its earlier work was in doubt`);
  for (const need of planned.needs) {
    assertLegal(isSettled(stageState(run, need)), `${name} started before ${need} was sealed`);
  }
  assertLegal(!stage.passedOver, `${name} started while it was passed over`);
  stage.without = [...new Set([...stage.without, ...missingNeeds(run, plan, planned)])];
  requireLooksRecorded(run, plan, planned, launch);
  Object.assign(stage, { state: 'running', launches: stage.launches + 1, lastLaunch: launch, failure: null });
  stage.firstLaunch ??= launch;
  stage.lastAttempt = run.attempts.length;
  stage.uncheckedAfter = stamps === null ? null : seq;
  for (const path of planned.keep) run.kept.add(path);
}

export function startLaunch(run: RunState, plan: FrozenPlan, event: LedgerEvent<'launch.started'>): void {
  const { data } = event;
  const attempt = openAttempt(run);
  assertLegal(attempt && run.halting === null, 'no attempt is under way');
  assertLegal(data.launch === run.launchCount + 1, 'launches are out of order');
  if (data.role === 'stage') startStage(run, plan, event);
  else
    assertLegal(
      plan.services.some(({ name }) => name === data.name),
      `the plan has no service ${data.name}`,
    );
  assertAllowanceFits(run, event);
  const stage = data.role === 'stage' ? plannedStage(plan, data.name) : undefined;
  const isJob = runsAsJob(stage);
  const { budget } = run;
  if (!isJob) budget.countedTo ??= { ...data.clock, wall: event.at };
  const spentBeforeMs = budget.spentMs - ((budget.countedTo ?? data.clock).mono_ms - data.clock.mono_ms);
  run.launchCount = data.launch;
  run.waiting = null;
  const launch: Launch = {
    ...data,
    attempt: attempt.attempt,
    executor: placementOf(stage).name,
    job: isJob
      ? { submittedAt: event.at, report: { job: null, state: null, reason: null }, node: null }
      : null,
    status: isJob ? { phase: 'queued' } : { phase: stage ? 'running' : 'starting', spentBeforeMs },
    adopted: false,
    stopping: false,
    stranded: false,
    failure: null,
    spoolOffset: 0,
    own: { progress: false, metrics: new Set() },
    checkedAt: event.at,
    touched: data.touched ?? null,
  };
  run.launches.set(data.launch, launch);
  if (!isJob) countEnforced(run, plan, launch);
}

export function markReady(run: RunState, { data }: LedgerEvent<'service.ready'>): void {
  const launch = openLaunch(run, data.launch);
  if (launch.status.phase === 'starting') launch.status = { ...launch.status, phase: 'running' };
}

function strandUsers(run: RunState, plan: FrozenPlan, service: Launch, died: boolean): void {
  for (const user of openLaunches(run)) {
    if (user.role !== 'stage' || !plannedStage(plan, user.name).uses.includes(service.name)) continue;
    user.stranded = true;
    if (died) {
      const cause = service.failure?.brief ?? `service ${service.name} died`;
      const problem = `stage ${user.name} failed because ${cause}`;
      user.failure ??= failureWithLog(run.id, service, problem);
    }
  }
}

export function endLaunch(run: RunState, plan: FrozenPlan, event: LedgerEvent<'launch.ended'>): void {
  const { data, at } = event;
  const launch = openLaunch(run, data.launch);
  assertLegal(
    data.cause !== 'exit' || data.duration_ms <= (launch.allowance_ms ?? Infinity),
    `launch ${data.launch} ran on past its allowance`,
  );
  assertLegal(!launch.job || !isCharged(launch), `launch ${data.launch} ended while its job ran`);
  assertLegal(
    data.cause !== 'exit' || !isQueued(launch),
    `launch ${data.launch} exited without having started`,
  );
  assertLegal(data.duration_ms <= chargedMs(run, launch), `launch ${data.launch} was not charged in full`);
  launch.status = { phase: 'ended', ending: data };
  run.budget.gpuMs += data.duration_ms * launch.gpus.length;
  if (data.usage) addUsage(run, launch, data.usage);
  stopCounting(run);
  if (launch.role === 'stage') {
    const stage = stageState(run, launch.name);
    stage.durationMs += data.duration_ms;
    stage.lastEndedAt = at;
    return;
  }
  strandUsers(run, plan, launch, data.cause === 'exit' || data.cause === 'lost');
  run.launches.delete(data.launch);
}

type Verdict = LedgerEvent<'stage.sealed' | 'stage.failed' | 'stage.interrupted'>;

export function settleStage(run: RunState, plan: FrozenPlan, event: Verdict): void {
  const launch = stageLaunch(run, event.data);
  const stage = stageState(run, launch.name);
  assertLegal(launch.status.phase === 'ended', `launch ${launch.launch} has not ended`);
  if (event.type === 'stage.sealed') {
    assertLegal(succeeded(launch), `${stage.name} was sealed though its launch did not succeed`);
    assertLegal(!stage.doubt, `${stage.name} was sealed though an input changed under it`);
    assertLegal(!launch.status.ending.doubt, `${stage.name} was sealed though its outputs may be incomplete`);
    const { outputs, select, collects } = plannedStage(plan, stage.name);
    assertLegal(
      collects ?? stage.outputs.length === outputs.length,
      `${stage.name} was sealed without its evidence`,
    );
    assertLegal(!select || stage.selection, `${stage.name} was sealed without its selection`);
    stage.state = 'sealed';
    stage.logRead = null;
  } else if (event.type === 'stage.failed') {
    Object.assign(stage, { state: 'failed', failure: event.data.failure, failures: stage.failures + 1 });
  } else {
    assertLegal(launch.job ?? event.data.by !== 'scheduler', `launch ${launch.launch} is no job`);
    run.evicted ||= event.data.by === 'scheduler';
    stage.state = 'interrupted';
    stage.stoppedBy = event.data.by === 'budget' ? (launch.bound ?? 'budget') : null;
    // Only crashes that one daemon sees again and again point at the stage itself.
    const watched = launch.attempt === run.attempts.length;
    stage.crashes = event.data.by === 'crash' && watched ? stage.crashes + 1 : 0;
  }
  // A verdict follows a last check of the inputs.
  if (!stage.doubt) stage.uncheckedAfter = null;
  run.launches.delete(launch.launch);
}

/** Counts a spool line as read, and returns the stage that it came from. */
export function readSpoolLine(
  run: RunState,
  line: { stage: string; launch: number; offset: number },
): StageState {
  const launch = stageLaunch(run, line);
  assertLegal(
    launch.status.phase !== 'ended' && line.offset > launch.spoolOffset,
    'a spool line was read twice or late',
  );
  launch.spoolOffset = line.offset;
  return stageState(run, line.stage);
}
