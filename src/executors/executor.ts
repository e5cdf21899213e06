import type { z } from 'zod';
import type { Command, JobSize, Placement } from '../events/frozen-plan.js';
import type { Now } from '../events/values.js';
import type { RunPlace } from '../platform/run-folder.js';
import type { ExitRecord } from '../scheduler/decide.js';

export interface KeyProblem {
  readonly key: string;
  readonly message: string;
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
  freeze(this: void, written: Written, size?: JobSize): Settings;
  readonly frozen: z.ZodType<Settings>;
  /** Returns why the settings cannot be used together, if so. */
  problem?(settings: Settings): string | undefined;
}

export interface Executor<Written = Partial<JobSize>, Settings = Placement['settings']> {
  readonly name: string;
  readonly capabilities: Placement['capabilities'];
  readonly planKey?: PlanKey<Written, Settings>;
  /** Returns the command prefix that starts a process on node `{node}`, if `environment` is that of one of its jobs. */
  nodeLauncher?(environment: NodeJS.ProcessEnv): string | undefined;
}

export interface LaunchOrder {
  readonly run: Command;
  readonly check: Command | null;
  readonly environment: Readonly<Record<string, string>>;
  /** Synced before a success is recorded. */
  readonly outputs: readonly string[];
  /** Descriptors of locks that must stay held for as long as the launch lives. */
  readonly locks: readonly number[];
  /** A lock that others hold for as long as they need this launch. */
  readonly whileLocked: string | null;
}

export interface Term {
  /** When the intent was committed. */
  readonly now: Now;
  readonly allowanceMs: number;
  readonly graceMs: number;
}

/** A launch whose intent has been committed is started with this, exactly once. */
export interface PreparedLaunch {
  start(order: LaunchOrder, term: Term, onEnd: () => void): void;
  /** Gives up what was prepared. It does nothing after `start`. */
  release(): void;
}

/** Runs launches on this machine. All but `prepare` also work on a launch that an earlier daemon started. */
export interface Driver {
  prepare(run: RunPlace, launch: number): PreparedLaunch;
  /** `alive`, or the guard's record, or null if it went without leaving one. */
  observe(run: RunPlace, launch: number): 'alive' | ExitRecord | null;
  /** Whether `onEnd` will be called for it, so that it need not be polled. */
  announcesEnd(run: RunPlace, launch: number): boolean;
  /** Asks the guard to end its tree. It may be repeated. */
  stop(run: RunPlace, launch: number): void;
  /** Ends whatever a lost guard left alive, and returns how many processes that was. */
  endLeftovers(run: RunPlace, launch: number): Promise<number>;
}

export function launchId(run: Pick<RunPlace, 'id'>, launch: number): string {
  return `${run.id}-${launch}`;
}
