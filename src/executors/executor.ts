import type { Command } from '../events/frozen-plan.js';
import type { Now } from '../events/values.js';
import type { RunPlace } from '../platform/run-folder.js';
import type { ExitRecord } from '../scheduler/decide.js';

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
export interface Executor {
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
