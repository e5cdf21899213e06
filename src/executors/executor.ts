/** The interface between the core and whatever runs a launch. docs/architecture.md shows how to add an executor. */
import type { z } from 'zod';
import type { Failure } from '../errors.js';
import type { Command, JobSize, Placement } from '../events/frozen-plan.js';
import type { Isolation } from '../events/sources.js';
import type { Now } from '../events/values.js';
import type { EventData, ExitDoubt, LedgerEvent } from '../events/vocabulary.js';
import type { RunLocation } from '../platform/run-folder.js';
import type { Heartbeat } from '../projections/run/budget.js';
import type { RunState } from '../projections/run/state.js';

type Environment = Readonly<Record<string, string>>;

export interface Executor<Written = Partial<JobSize>, Settings = Placement['settings']> {
  readonly name: string;
  /** With either capability, its launches are jobs: `observe` must give `job`, and they are charged by it. */
  readonly capabilities: Placement['capabilities'];
  /** Only the default executor has none. */
  readonly planKey?: PlanKey<Written, Settings>;
  /** The file extension of users' job scripts, which are searched for credentials like any shell script. */
  readonly scriptExtension?: string;
  /** Called once in each daemon. Returns the function that gives a handle on a launch, new or already running. */
  connect(host: Host): (target: LaunchTarget) => LaunchHandle<Settings>;
  /** Says from the launch's folder alone whether this executor may still run it. Used when a ledger is lost. */
  mayBeRunning(run: RunLocation, launch: number): boolean;
  /** Returns the variables that a launch inherits from its submitter. By default it inherits all of them. */
  environment?(submitted: Environment, settings: Settings): Environment;
  /** Finds out how well a launch can be isolated. Without it, that is known only once a job has started. */
  isolation?(): Promise<Isolation>;
  /** Throws if another launch of the stage is pointless. `events` reads the run's history. */
  admit?(run: RunState, stage: string, events: () => Iterable<LedgerEvent>): void;
  /** Returns the command prefix that starts a process on node `{node}`, if `environment` is that of one of its jobs. */
  nodeLauncher?(environment: NodeJS.ProcessEnv): string | undefined;
}

/** The key by which a plan, a stage or a recipe's config chooses an executor. It is the executor's name. */
export interface PlanKey<Written = Partial<JobSize>, Settings = Placement['settings']> {
  /** The map that people write. Every key must be optional, since `true` stands for an empty map. */
  readonly schema: z.ZodType<Written>;
  /** Help for editors, by where the key is written. */
  readonly descriptions: Readonly<Record<'plan' | 'stage' | 'config', string>>;
  /** The keys whose values stay text as typed, even where YAML would read a number. */
  readonly textKeys: readonly string[];
  /** Fills in every default. `size` replaces the written nodes and GPUs. */
  freeze(written: Written, size?: JobSize): Settings;
  readonly frozen: z.ZodType<Settings>;
  /** Returns why the settings cannot be used together, if so. */
  problem?(settings: Settings): string | undefined;
}

export interface Host {
  readonly clock: () => Now;
  readonly log: (level: 'error', message: string) => void;
}

export interface LaunchTarget {
  readonly run: RunLocation;
  readonly launch: number;
  /** The submitter's variables, which may say how to reach a cluster. */
  readonly environment?: Environment;
  /** The job's last report in the ledger. */
  readonly reported?: JobReport;
  /** Asks the daemon to observe the launch again now. Otherwise it does so about once a second. */
  readonly wake?: () => void;
}

/** One launch. All but `prepare` and `start` also work on a launch that an earlier daemon started. */
export interface LaunchHandle<Settings = Placement['settings']> {
  /** Creates the launch's folder before its intent is committed. Throws if the launch's number was used before. */
  prepare(): void;
  /** Called at most once, after the intent is committed. The launch must outlive the daemon and keep to `limits`. */
  start(order: LaunchOrder, limits: LaunchLimits, settings: Settings): void;
  /** Returns what is known now. It must not block, so it asks a remote system in the background. */
  observe(): Observation;
  /** Asks the launch to end within its grace. It is repeated until the launch has ended. */
  stop(graceMs: number): void;
  /**
   * For a launch on this machine whose guard should have begun to stop it, and may be suspended. It resumes the guard,
   * and once the allowance `isOver` it kills what the guard runs. It is repeated until the launch has ended.
   */
  enforce?(isOver: boolean): void;
  /** Cleans up after a launch that has ended or is lost, and returns how many stray processes it had to kill. */
  release(): Promise<number>;
  /** Frees what this daemon holds for the launch, which itself is not affected. */
  detach(): void;
}

export interface LaunchOrder {
  readonly run: Command;
  readonly check: Command | null;
  readonly environment: Environment;
  /** A command prefix that applies the submitter's umask, limits and niceness on the daemon's machine. */
  readonly prefix?: readonly string[];
  /** Synced before a success is recorded. */
  readonly outputs: readonly string[];
  /** Descriptors of locks that a launch on this machine holds for as long as it lives. */
  readonly locks: readonly number[];
  /** The path of a lock that others hold for as long as they need this launch. */
  readonly whileLocked: string | null;
  readonly sandbox?: Sandbox;
  /** The most memory that its processes may hold together. */
  readonly memoryBytes?: number;
  /** It is stopped once it has written nothing for `ms`: not to its log, its spool, or any of `paths`. */
  readonly stall?: { readonly ms: number; readonly paths: readonly string[] };
}

/** What a launch must not reach, and what it sees in place of the working tree. All paths are absolute. */
export interface Sandbox {
  /** A launch gets a named method or fails. With `best` or `required`, a job's guard finds out what its node allows. */
  readonly method: 'namespaces' | 'landlock' | 'best' | 'required';
  /** Files and folders, with links resolved. They may be missing, or inside one another. */
  readonly hidden: readonly string[];
  /** Files and folders inside hidden folders that can still be read and written. */
  readonly exposed: readonly string[];
  /** Recursive bind mounts, made in this order, and only in a namespace. */
  readonly mounts: readonly { readonly source: string; readonly target: string }[];
}

export interface LaunchLimits {
  /** When the intent was committed. */
  readonly now: Now;
  /** Counted from `now`, or for a job from its start. It includes the grace. */
  readonly allowanceMs: number;
  readonly graceMs: number;
  /** A job reads a wall time from this file as it starts, and must end `reserveMs` before that. See fence.ts. */
  readonly fence?: { readonly path: string; readonly reserveMs: number };
}

export interface Observation {
  /** After `ended` or `lost`, nothing of the launch runs or can start. `lost` means that it left no exit record. */
  readonly state: 'queued' | 'running' | 'ended' | 'lost';
  /** A job may have its record while it is still `running`, since its executor has yet to clean up. */
  readonly exit: ExitRecord | null;
  /** The last heartbeat of a lost launch that is no job. It bounds the charge. */
  readonly heartbeat?: Heartbeat;
  readonly job?: JobObservation;
  /** Set when the launch must be observed sooner than usual, since nothing will call `wake`. */
  readonly pollMs?: number;
}

export interface ExitRecord extends Pick<EventData<'launch.ended'>, 'cause' | 'phase' | 'code' | 'signal'> {
  /** On the monotonic clock of the machine that ran the launch. */
  readonly ended_mono_ms: number;
}

export type JobReport = Omit<EventData<'job.reported'>, 'launch'>;

/** The times are read from the clocks of the job's node. */
export interface JobStart {
  readonly job: string;
  readonly node: string;
  readonly wall: number;
  readonly mono_ms: number;
  /** The allowance that the job took, which the fence may have cut. */
  readonly allowance_ms: number | null;
  /** What the node allowed, if the job was to be isolated. */
  readonly isolation?: Isolation;
}

export interface JobObservation {
  readonly start: JobStart | null;
  /** When this daemon last saw that the job had not started, on its own monotonic clock. */
  readonly unstartedAtMs?: number;
  /** For a job with no exit record: the longest that its first node can have run it. */
  readonly maxDurationMs?: number;
  /** True while a new daemon has yet to learn whether a job with no exit record still runs. */
  readonly isUnconfirmed?: boolean;
  readonly report?: JobReport;
  /** Why a part of a job that started in a sandbox has run outside it. */
  readonly unisolated?: string;
  /** Why the job was not accepted. */
  readonly rejection?: (stage: string) => Failure;
  /** Why an exit status of 0 may not mean that the job finished. Its outputs are then held in doubt. */
  readonly doubt?: ExitDoubt;
}

export function launchId(run: Pick<RunLocation, 'id'>, launch: number): string {
  return `${run.id}-${launch}`;
}
