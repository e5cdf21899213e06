/** The environments in which a run has worked, and what `status` and `verify` say of them. */
import type { EnvironmentSummary, GitState } from '../../events/environment.js';
import type { EventData, LedgerEvent } from '../../events/vocabulary.js';
import { assertLegal } from './rules.js';
import { isOver, openAttempt, type RunState } from './state.js';

export interface RecordedEnvironment extends EventData<'environment.recorded'> {
  readonly attempt: number;
  readonly at: number;
}

export type EnvironmentChange = Pick<
  RecordedEnvironment,
  'attempt' | 'at' | 'changes' | 'during' | 'accepted'
>;

export interface EnvironmentStatus extends EnvironmentSummary {
  /** The blob that lists every package, and the Python of each command. */
  digest: string;
  /** Only if the working tree has since gone to another commit: its state at the first attempt on the current sources. */
  frozen_git?: GitState;
  /** The run does not resume under this Python until the user accepts it. */
  pending: boolean;
  /** Every change since the first attempt, oldest first. */
  changes: EnvironmentChange[];
}

export function recordEnvironment(run: RunState, { data, at }: LedgerEvent<'environment.recorded'>): void {
  const isOpen = openAttempt(run) !== undefined;
  assertLegal(isOpen || data.accepted !== null, 'an environment was recorded outside an attempt');
  assertLegal(!data.pending || data.accepted === null, 'an accepted environment was left pending');
  // An acceptance belongs to the attempt that it lets start.
  run.environments.push({ ...data, at, attempt: run.attempts.length + (isOpen ? 0 : 1) });
}

/** The record with which a resume is compared. */
export function agreedEnvironment(run: RunState): RecordedEnvironment | undefined {
  return run.environments.findLast(({ pending }) => !pending);
}

export function changesIn(records: readonly RecordedEnvironment[]): EnvironmentChange[] {
  return records
    .filter(({ changes }) => changes.length > 0)
    .map(({ attempt, at, changes, during, accepted }) => ({ attempt, at, changes, during, accepted }));
}

/** Returns null for a run from before environments were recorded. */
export function environmentStatus(run: RunState): EnvironmentStatus | null {
  const latest = run.environments.at(-1);
  if (!latest) return null;
  const changes = changesIn(run.environments);
  const { git } = run.environments.find(({ attempt }) => attempt > run.frozenAfter)?.summary ?? {};
  return {
    ...latest.summary,
    ...(git && git.commit !== latest.summary.git?.commit && { frozen_git: git }),
    digest: latest.environment,
    pending: latest.pending && !isOver(run),
    changes,
  };
}
