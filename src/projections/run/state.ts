/** The state that a replay of the ledger yields. No list in it grows with the steps of a run. */
import type { Failure } from '../../errors.js';
import type { Command } from '../../events/frozen-plan.js';
import type { Isolation, SourcesRead } from '../../events/sources.js';
import type {
  Budget,
  Evidence,
  FileDigest,
  Measurement,
  Now,
  ParamValue,
  RunMarks,
} from '../../events/values.js';
import type { Bound, EventData, ExitDoubt, Outcome } from '../../events/vocabulary.js';
import type { RunTable } from '../table/run-table.js';
import type { RecordedEnvironment } from './environment.js';

export interface LedgerState {
  identity: EventData<'ledger.created'> | null;
  /** Each verifier key, with the first event that it may sign. */
  readonly keys: { readonly key: string; readonly from: number }[];
  /** How many events belong to the ledger itself rather than to a run. */
  ownEvents: number;
  readonly runs: RunTable;
  /** The run that accepted each carry. */
  readonly carries: Map<string, string>;
  /** Runs of a lost ledger, by id, whose successors start from this spend. */
  readonly superseded: Map<string, { anchor: string; ledger: string; reason: string; marks: RunMarks }>;
}

export interface RunState {
  readonly id: string;
  readonly key: string;
  readonly createdAt: number;
  /** The seq of its first event. */
  readonly createdSeq: number;
  readonly carry: EventData<'run.created'>['carry'];
  name: string;
  folder: string;
  folderId: string;
  source: string;
  sourceDigest: string;
  plan: string;
  recipe: string | null;
  /** Whether its plan names any path that it writes. */
  claimsPaths: boolean;
  events: number;
  /** The latest wall time on any of its events. */
  latestAt: number;
  /** The requests that created, started or amended it, so that a repeated one changes nothing. */
  readonly requests: Set<string>;
  closed: (EventData<'run.closed'> & { seq: number }) | null;
  /** True between the first event of an amendment and its last. */
  amending: boolean;
  /** Whether an amendment, a discard of work in doubt or a retry has made the outcome of its last attempt void. */
  amended: boolean;
  /** The reason given for each amendment. */
  readonly amendments: string[];
  /** The work that amendments have voided, oldest first. Amending back restores it. */
  readonly voided: VoidedWork[];
  readonly attempts: Attempt[];
  halting: EventData<'attempt.halting'> | null;
  waiting: EventData<'attempt.waiting'> | null;
  /** A scheduler has ended a job of this attempt, so the run continues in a new attempt. */
  evicted: boolean;
  readonly budget: BudgetState;
  /** In the plan's order. */
  stages: Map<string, StageState>;
  launchCount: number;
  /** The open launches, and the stage launches that have ended but have no verdict yet. */
  readonly launches: Map<number, Launch>;
  readonly inputs: Map<string, Evidence>;
  /** The blobs that list its stored sources, oldest first. The last is of its current inputs. */
  readonly manifests: string[];
  /** How many attempts it had had when an input was last frozen. */
  frozenAfter: number;
  /** Oldest first: one for each attempt, and one for each change of its Python. */
  readonly environments: RecordedEnvironment[];
  /** Its launches, grouped by what was enforced on them. */
  readonly enforced: Enforcement[];
  /** Each holdout that was replaced while it was hidden from a launch of the stage or service `name`. */
  readonly exposures: (EventData<'holdout.exposed'> & { readonly name: string })[];
  /** For each holdout: how many launches ran while it was one, and which neither were given it nor were isolated. */
  readonly holdouts: Map<string, { launches: number; readonly reachedBy: string[] }>;
  /** The `keep` paths that this run wrote under its current plan. */
  readonly kept: Set<string>;
  /** Sealed outputs that were last seen changed. */
  readonly altered: Set<string>;
  /** The inputs seen edited during the open attempt, each with its first file that differs. */
  readonly edited: Map<string, string>;
  /** The digests of files that hold the value of one of its `secrets`. */
  readonly secretFiles: Set<string>;
  /** What has been pruned. Pruned inputs stay frozen, but need not be on disk. */
  readonly pruned: { checkpoints: number; readonly inputs: Set<string>; readonly copies: PrunedCopies[] };
  /** While something that `gc` pruned may still be on disk: the seq after which it was recorded. */
  collectingAfter: number | null;
  readonly hook: HookState;
  readonly looks: Look[];
  report: EventData<'report.written'> | null;
  /** The newest attestation of each sealed output, by path. */
  readonly attestations: Map<string, EventData<'run.attested'> & { readonly seq: number }>;
  /** The newest model signature of each path. Its seal may have been voided since, so read them with `currentSignatures`. */
  readonly signatures: Map<string, EventData<'model.signed'>>;
}

export interface Enforcement extends Isolation {
  readonly reads: SourcesRead;
  launches: number;
  /** The stages and services that those launches ran. */
  readonly names: string[];
}

/** The stored copies of at least `minBytes` in the run's first `manifests` manifests. */
export interface PrunedCopies {
  readonly manifests: number;
  readonly minBytes: number;
}

export interface DueHook {
  readonly seq: number;
  readonly at: number;
  readonly on: EventData<'hook.due'>['on'];
  /** The run's newest attempt at that time. */
  readonly attempt: number;
  readonly failure?: Failure;
  starts: number;
}

export interface HookState {
  /** Oldest first, which is the order in which they are run. */
  readonly due: DueHook[];
  /** The seq of the `hook.started` of the first due hook, while it has not ended. */
  started: number | null;
  /** Whether the warning that the current budget is nearly spent has been queued. */
  warned: boolean;
  failures: number;
  /** The newest hook that ran to its end. */
  last: {
    readonly due: number;
    readonly on: DueHook['on'];
    readonly at: number;
    readonly failure: string | null;
  } | null;
}

export type Look = Omit<EventData<'holdout.used'>, 'stage' | 'bytes'>;

export interface Attempt {
  readonly attempt: number;
  readonly host: string;
  readonly processor: string;
  /** The version of tritium that began it. */
  readonly version: string;
  readonly startedAt: number;
  /** The run's spend when it began. */
  readonly spentBeforeMs: number;
  ended: { seq: number; at: number; outcome: Outcome; failure: Failure | null } | null;
}

export interface BudgetState {
  terms: Budget;
  spentMs: number;
  /** The time of each launch that has ended, times the GPUs that it held. */
  gpuMs: number;
  /** While launches are charged: the instant up to which spend is counted. */
  countedTo: Now | null;
}

export interface Checkpoint {
  /** The seq of its event. */
  readonly seq: number;
  readonly step: number | null;
  readonly files: readonly FileDigest[];
  released: boolean;
}

export interface Doubt {
  /** The files that were seen changed. */
  readonly paths: string[];
  /** The wall time at which the inputs were last seen unchanged. */
  readonly since: number;
  /** Set if the launch exited 0 but may not have completed its outputs. `paths` may then be empty. */
  exit?: ExitDoubt;
  /** Whether the launch went on to succeed, and if so what it wrote. */
  finished: boolean;
  readonly outputs: Evidence[];
}

/** What a stage's work was made from. */
export interface Basis {
  readonly plan: string;
  readonly inputs: readonly Evidence[];
  /** The `workId` of each stage that it needs, or null for one that it did without. */
  readonly needs: readonly (number | null)[];
}

/** The part of a stage's work that was done before an amendment kept it. */
export interface KeptPart extends Basis {
  /** That amendment's index among the run's. */
  readonly amendment: number;
  readonly source: FileDigest;
  readonly command: Command;
  readonly env: Readonly<Record<string, string>>;
  /** The outputs of the stages that it needs, which may since have been made again. */
  readonly needed: readonly FileDigest[];
  /** How many launches the stage had had by then. */
  readonly launches: number;
  readonly finished: boolean;
  /** The step of its last checkpoint. */
  readonly step: number | null;
  /** If it was in doubt: the files that changed under it. */
  readonly changed: readonly string[];
  /** If it was in doubt because its outputs may be incomplete: the reason. */
  readonly doubt?: string;
}

export interface VoidedWork {
  /** The seq of its `stage.reset`. */
  readonly seq: number;
  readonly stage: StageState;
  readonly basis: Basis;
}

/** What a stage's launches have used together. */
export interface StageUsage {
  cpuMs: number;
  peakBytes: number;
  peakGpuBytes: number;
  /** For how long its GPUs were sampled, and for how much of that they were busy. */
  gpuMs: number;
  gpuBusyMs: number;
}

/** What a launch used between two samples. A GPU figure is null if it used none, or none was reported. */
export interface CurrentUsage {
  cpu_cores: number;
  memory_bytes: number;
  gpu_percent: number | null;
  gpu_memory_bytes: number | null;
}

/** A launch's newest sample. */
export interface LaunchUsage extends Pick<EventData<'launch.sampled'>, 'offset' | 'elapsed_ms' | 'cpu_ms'> {
  readonly now: CurrentUsage;
}

export interface StageState {
  readonly name: string;
  state: 'pending' | 'running' | 'sealed' | 'failed' | 'interrupted';
  launches: number;
  firstLaunch: number | null;
  lastLaunch: number | null;
  /** The attempt in which that launch began, or in which the stage was reused. */
  lastAttempt: number | null;
  /** When the end of a launch was last recorded. */
  lastEndedAt: number | null;
  durationMs: number;
  usage?: StageUsage;
  /** This and the next two are reset when a user resumes the run. */
  failures: number;
  crashes: number;
  /** What cut its last launch short, when that was not its own `limit`. */
  stoppedBy: Bound | null;
  failure: Failure | null;
  /** The run does without it: it is `optional` and has no tries left, or it cannot run without such a stage. */
  passedOver: boolean;
  /** The needs that were passed over when it was launched. */
  without: readonly string[];
  progress: { done: number; total: number | null; unit: string } | null;
  /** This and `params` are by series key. Read them with `lastMetrics` and `reportedParams`. */
  metrics: Map<string, Measurement>;
  readonly params: Map<string, ParamValue>;
  /** How far each TensorBoard event file has been read, by its identity. */
  readonly eventFiles: Map<string, EventData<'event_file.read'>>;
  /** How far the log has been read for progress bars. Null once the stage is sealed. */
  logRead: EventData<'log.read'> | null;
  /** Its records are those after this seq. Null while it has none. */
  recordsAfter: number | null;
  /** Its records within these spans of seq were discarded, or belong to voided work. */
  readonly voidRecords: { readonly after: number; readonly through: number }[];
  /** The seq of its last checkpoint or record, or 0. */
  lastSaved: number;
  /** What it saved after this seq may have come from changed inputs. Null when all of it has been checked. */
  uncheckedAfter: number | null;
  doubt: Doubt | null;
  /** Oldest first. */
  readonly parts: KeptPart[];
  checkpoints: Checkpoint[];
  /** Whether it has ever released a checkpoint. */
  releases: boolean;
  outputs: Evidence[];
  /** Set if it was sealed with another stage's outputs. */
  reused: (Omit<EventData<'stage.reused'>, 'stage' | 'metrics'> & { seq: number }) | null;
  selection: (Omit<EventData<'selection.made'>, 'stage' | 'launch'> & { seq: number }) | null;
}

export interface Job {
  readonly submittedAt: number;
  /** What its executor last said of it. */
  report: Omit<EventData<'job.reported'>, 'launch'>;
  /** Null until it has started. */
  node: string | null;
}

/**
 * A stage goes from `running` to `ended`, a service from `starting` through `running` to `ended`, and a job from
 * `queued` through `running` and `finishing` to `ended`. A launch may end from any phase but a job's `running`.
 */
export type LaunchStatus =
  | { readonly phase: 'queued' }
  /** The budget is being spent. `spentBeforeMs` is the run's spend when the launch began to run. */
  | { readonly phase: 'starting' | 'running'; readonly spentBeforeMs: number }
  /** The job has stopped running and is fully charged, but its executor still holds it. */
  | { readonly phase: 'finishing'; readonly durationMs: number }
  /** A stage's launch stays in this phase until it has its verdict. */
  | { readonly phase: 'ended'; readonly ending: EventData<'launch.ended'> };

export interface Launch extends EventData<'launch.started'> {
  readonly attempt: number;
  readonly executor: string;
  /** Null unless its executor runs launches as jobs. */
  readonly job: Job | null;
  status: LaunchStatus;
  /** A later attempt has taken it over. This and the next two can happen in any open phase, and the verdict needs each. */
  adopted: boolean;
  /** It was asked to stop. */
  stopping: boolean;
  /** A service that it uses has ended while it ran. */
  stranded: boolean;
  /** A reason, apart from its exit status, why it cannot seal. */
  failure: Failure | null;
  spoolOffset: number;
  usage?: LaunchUsage;
  /** What it has reported through its spool, which is therefore not taken from its event files or its log. */
  readonly own: { progress: boolean; readonly metrics: Set<string> };
  /** The wall time of its last `launch.checked`, or else of its start. */
  checkedAt: number;
  touched: string | null;
}

export function pendingStage(name: string): StageState {
  return {
    name,
    state: 'pending',
    launches: 0,
    firstLaunch: null,
    lastLaunch: null,
    lastAttempt: null,
    lastEndedAt: null,
    durationMs: 0,
    failures: 0,
    crashes: 0,
    stoppedBy: null,
    failure: null,
    passedOver: false,
    without: [],
    progress: null,
    metrics: new Map(),
    params: new Map(),
    eventFiles: new Map(),
    logRead: null,
    recordsAfter: null,
    voidRecords: [],
    lastSaved: 0,
    uncheckedAfter: null,
    doubt: null,
    parts: [],
    checkpoints: [],
    releases: false,
    outputs: [],
    reused: null,
    selection: null,
  };
}

export function hasWork({ launches, reused }: StageState): boolean {
  return launches > 0 || reused !== null;
}

/** Tells a stage's work from any that amendments voided: its first launch, or minus the seq at which it was reused. */
export function workId({ firstLaunch, reused }: StageState): number | null {
  return reused ? -reused.seq : firstLaunch;
}

export function openAttempt(run: RunState): Attempt | undefined {
  const last = run.attempts.at(-1);
  return last?.ended === null ? last : undefined;
}

export function openLaunches(run: RunState): Launch[] {
  return [...run.launches.values()].filter(({ status }) => status.phase !== 'ended');
}

/** Whether the launch is a job that has not started, or that ended without starting. */
export function isQueued({ job }: Launch): boolean {
  return job?.node === null;
}

/** Whether the budget is being spent on the launch. */
export function isCharged({ status }: Launch): boolean {
  return status.phase === 'starting' || status.phase === 'running';
}

/** Returns how the run last stopped. An amended run counts as paused. */
export function standingOutcome(run: RunState): Outcome | undefined {
  return run.amended ? 'paused' : run.attempts.at(-1)?.ended?.outcome;
}

/** Whether a daemon that starts should take the run up: it has an open attempt, or has yet to begin its first. */
export function isUnderWay(run: RunState): boolean {
  return openAttempt(run) !== undefined || (run.closed === null && run.attempts.length === 0 && !run.amended);
}

/** Whether the files that the run names are still its own. */
export function ownsItsFiles(run: RunState): boolean {
  return run.closed === null || run.closed.as === 'cancelled';
}

/** Whether no attempt can follow without an amendment. */
export function isOver(run: RunState): boolean {
  return run.closed !== null || standingOutcome(run) === 'completed';
}

/** Returns how a launch ended, or undefined while it is open. */
export function launchEnding(launch: Launch | undefined): EventData<'launch.ended'> | undefined {
  return launch?.status.phase === 'ended' ? launch.status.ending : undefined;
}
