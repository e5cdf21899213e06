/** A run as `tritium status --json` shows it. Outside scripts rely on these keys: only add to them. */
import type { Failure } from '../errors.js';
import type { EnvironmentSummary } from '../events/environment.js';
import type { Measurement, Now } from '../events/values.js';
import type { Bound, Outcome } from '../events/vocabulary.js';
import { lastMetrics } from './reported/latest.js';
import { chargedMs, remainingMs } from './run/budget.js';
import { doubtfulCheckpoints } from './run/doubt.js';
import { environmentStatus, type EnvironmentStatus } from './run/environment.js';
import { checkpointsAhead } from './run/evidence.js';
import {
  isCharged,
  isQueued,
  openAttempt,
  openLaunches,
  standingOutcome,
  type Job,
  type Launch,
  type RunState,
  type StageState,
} from './run/state.js';
import { usageStatus, type CurrentUsage, type UsageStatus } from './usage.js';

export interface StageStatus {
  name: string;
  state: StageState['state'] | 'queued' | 'skipped';
  launches: number;
  seconds: number;
  progress: StageState['progress'];
  metrics: Record<string, Measurement>;
  /** The steps of its live checkpoints. */
  checkpoints: (number | null)[];
  outputs: { path: string; digest: string }[];
  selection: StageState['selection'];
  failure: Failure | null;
  /** Only while the run does without it: it is `optional` and has failed, or is skipped because of such a stage. */
  passed_over?: true;
  /** Only while it runs: for how long, which `seconds` leaves out, and how long until `bound` stops it. */
  launch?: { seconds: number; seconds_left: number | null; bound: Bound | null };
  /** Only once a launch has been sampled, or has ended. */
  usage?: UsageStatus;
  /** Only while it has work in doubt: the files that changed under it, and the steps of the checkpoints since. */
  doubt?: {
    paths: string[];
    finished: boolean;
    checkpoints: (number | null)[];
    reason?: string;
    remedy?: string;
  };
  /** Only if it took the outputs of an equal stage: the run and stage that made them. */
  reused?: NonNullable<StageState['reused']>['made_by'];
  /** Only while it has started over: the step of its furthest checkpoint, which it has yet to reach again. */
  went_back_from?: number;
  /** Only while it has a job: what the job's executor said when a daemon last asked. */
  job?: { id: string | null; node: string | null } & Omit<Job['report'], 'job'>;
}

export interface AttemptStatus {
  attempt: number;
  host: string;
  started_at: number;
  ended_at: number | null;
  outcome: Outcome | null;
  spent_seconds: number;
  /** As it was last seen in this attempt. */
  environment: EnvironmentSummary | null;
}

export interface RunStatus {
  id: string;
  name: string;
  state: Outcome | 'queued' | 'running';
  folder: string;
  source: string;
  recipe: string | null;
  budget: {
    limit_seconds: number | null;
    spent_seconds: number;
    carried_seconds: number;
    /** Each launch's time, times the GPUs that it held. A carry brings none. */
    gpu_seconds: number;
    deadline: number | null;
  };
  attempts: AttemptStatus[];
  environment: EnvironmentStatus | null;
  stages: StageStatus[];
  services: { name: string; port: number | null; ready: boolean; usage?: CurrentUsage }[];
  waiting: RunState['waiting'];
  failure: Failure | null;
  closed: { as: string; reason: string } | null;
  altered: string[];
  /** Only while it is under way and has any: the edited input files that no running stage reads, one for each input. */
  edited?: string[];
  /** Its launches go on under their guards, with no daemon to record them or start the next. */
  unattended: boolean;
  /** How the home's hook failed, if it did when it was last run for this run. */
  hook_failure: string | null;
}

/** What the ledger cannot say: whether anything is working on an open attempt at this moment. */
export interface Liveness {
  readonly driven: boolean;
  readonly guarded: ReadonlySet<number>;
  /** If given, spend includes the time since the last tick. */
  readonly now?: Now;
}

/** Assumes that all open work is alive, as when looking at the past. */
export function assumedLiveness(run: RunState): Liveness {
  return { driven: true, guarded: new Set(run.launches.keys()) };
}

function runState(run: RunState, { driven, guarded }: Liveness): RunStatus['state'] {
  const outcome = standingOutcome(run);
  if (run.closed) return outcome === 'completed' ? outcome : 'cancelled';
  if (outcome) return outcome;
  if (!openAttempt(run)) return 'queued';
  if (!driven && guarded.size === 0) return 'interrupted';
  const launches = [...run.launches.values()];
  return (launches.length > 0 ? launches.every(isQueued) : run.waiting) ? 'queued' : 'running';
}

/** The run's state by the ledger alone, which is all there is to know of a run at rest. */
export function recordedState(run: RunState): RunStatus['state'] {
  return runState(run, assumedLiveness(run));
}

function launchStatus(run: RunState, launch: Launch, sinceTickMs: number): StageStatus['launch'] {
  const { allowance_ms, grace_ms, bound } = launch;
  const ms = chargedMs(run, launch) + sinceTickMs;
  const left = allowance_ms === null ? null : Math.max(0, allowance_ms - grace_ms - ms) / 1000;
  return { seconds: ms / 1000, seconds_left: left, bound };
}

function jobStatus({ report, node }: Job): StageStatus['job'] {
  const { job: id, state, reason, ...explanation } = report;
  return { id, state, reason, node, ...explanation };
}

function stageStatus(
  run: RunState,
  stage: StageState,
  { driven, guarded }: Liveness,
  sinceTickMs: number,
): StageStatus {
  let state: StageStatus['state'] = stage.state;
  if (state === 'pending' && (run.closed ?? stage.passedOver)) state = 'skipped';
  if (state === 'running' && !driven && !guarded.has(stage.lastLaunch ?? 0)) state = 'interrupted';
  const launch = run.launches.get(stage.lastLaunch ?? 0);
  if (state === 'running' && launch && isQueued(launch)) state = 'queued';
  const job = launch?.job;
  const { doubt } = stage;
  const usage = usageStatus(stage, driven && launch && isCharged(launch) ? launch : undefined);
  const furthest = checkpointsAhead(stage).reduce((most, { step }) => Math.max(most, step ?? 0), -1);
  return {
    name: stage.name,
    state,
    launches: stage.launches,
    seconds: stage.durationMs / 1000,
    progress: stage.progress,
    metrics: lastMetrics(stage),
    checkpoints: stage.checkpoints.map(({ step }) => step),
    outputs: stage.outputs.map(({ path, digest }) => ({ path, digest })),
    selection: stage.selection,
    failure: stage.failure,
    ...(stage.passedOver && { passed_over: true }),
    ...(state === 'running' &&
      launch &&
      isCharged(launch) && { launch: launchStatus(run, launch, sinceTickMs) }),
    ...(usage && { usage }),
    ...(doubt && {
      doubt: {
        paths: [...doubt.paths],
        finished: doubt.finished,
        checkpoints: doubtfulCheckpoints(stage).map(({ step }) => step),
        ...doubt.exit,
      },
    }),
    ...(furthest >= 0 && state !== 'sealed' && { went_back_from: furthest }),
    ...(stage.reused && { reused: stage.reused.made_by }),
    ...(job && { job: jobStatus(job) }),
  };
}

function spentSoFarMs(run: RunState, { guarded, now }: Liveness): number {
  const { spentMs, countedTo } = run.budget;
  if (!now || guarded.size === 0 || countedTo?.boot !== now.boot) return spentMs;
  // Only its executor can say that a job still runs, but no job outlives its allowance.
  const living = openLaunches(run).filter((launch) => guarded.has(launch.launch) && isCharged(launch));
  const maxMs = Math.max(...living.map((launch) => (launch.job ? remainingMs(run, launch) : Infinity)));
  return spentMs + Math.max(0, Math.min(now.mono_ms - countedTo.mono_ms, maxMs));
}

function gpuMsSoFar(run: RunState): number {
  const openMs = openLaunches(run).map((launch) => chargedMs(run, launch) * launch.gpus.length);
  return openMs.reduce((total, ms) => total + ms, run.budget.gpuMs);
}

export function statusOf(run: RunState, liveness: Liveness): RunStatus {
  const { limit_ms, deadline } = run.budget.terms;
  const spentMs = spentSoFarMs(run, liveness);
  return {
    id: run.id,
    name: run.name,
    state: runState(run, liveness),
    folder: run.folder,
    source: run.source,
    recipe: run.recipe,
    budget: {
      limit_seconds: limit_ms === null ? null : limit_ms / 1000,
      spent_seconds: spentMs / 1000,
      carried_seconds: (run.carry?.spent_ms ?? 0) / 1000,
      gpu_seconds: gpuMsSoFar(run) / 1000,
      deadline,
    },
    attempts: run.attempts.map(({ attempt, host, startedAt, spentBeforeMs, ended }, index) => ({
      attempt,
      host,
      started_at: startedAt,
      ended_at: ended?.at ?? null,
      outcome: ended?.outcome ?? null,
      spent_seconds: ((run.attempts[index + 1]?.spentBeforeMs ?? spentMs) - spentBeforeMs) / 1000,
      environment: run.environments.findLast((each) => each.attempt === attempt)?.summary ?? null,
    })),
    environment: environmentStatus(run),
    stages: [...run.stages.values()].map((stage) =>
      stageStatus(run, stage, liveness, spentMs - run.budget.spentMs),
    ),
    services: openLaunches(run)
      .filter(({ role, launch }) => role === 'service' && liveness.guarded.has(launch))
      .map(({ name, port, status, usage }) => ({
        name,
        port,
        ready: status.phase === 'running',
        ...(usage && liveness.driven && { usage: usage.now }),
      })),
    waiting: run.waiting,
    failure: run.amended ? null : (run.attempts.at(-1)?.ended?.failure ?? null),
    closed: run.closed && { as: run.closed.as, reason: run.closed.reason },
    altered: [...run.altered],
    ...(run.edited.size > 0 && { edited: [...run.edited.values()] }),
    unattended: !liveness.driven && liveness.guarded.size > 0,
    hook_failure: run.hook.last?.failure ?? null,
  };
}
