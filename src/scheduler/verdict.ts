/** What the end of a stage's launch means, before its files are looked at. */
// eslint-disable-next-line @typescript-eslint/no-restricted-imports -- It is only a table of signal numbers.
import { constants } from 'node:os';
import type { Failure } from '../errors.js';
import type { Draft, EventData, ExitDoubt } from '../events/vocabulary.js';
import { failureWithLog } from '../projections/run/log-pointer.js';
import { succeeded } from '../projections/run/rules.js';
import { isQueued, launchEnding, type Launch, type RunState } from '../projections/run/state.js';
import { peakText } from '../projections/usage.js';

const { SIGHUP, SIGKILL, SIGTERM } = constants.signals;
/** A shell reports a child that a signal ended as 128 plus the signal. */
const SHELL_SIGNAL_BASE = 128;

export type Verdict = Draft<'stage.failed' | 'stage.interrupted'>;

/** The launch exited 0, but its outputs may be incomplete. They are held for the user to accept or discard. */
export interface InDoubt {
  readonly type: 'in doubt';
  readonly data: ExitDoubt;
}

/** The doubt that a launch's background processes cast on its outputs, from the notes in the guard's exit record. */
export function backgroundDoubt(notes: {
  unfinished?: readonly string[];
  check_skipped?: boolean;
  crashed_early?: string;
}): ExitDoubt | undefined {
  const { unfinished, check_skipped, crashed_early } = notes;
  const remedy =
    'next time, end the command with `wait` for a process that writes an output, or with `kill $!` for one that does not';
  const failure = crashed_early === undefined ? [] : [`${crashed_early} had failed in the background`];
  if (!unfinished)
    return failure[0] === undefined
      ? undefined
      : { reason: failure[0], remedy: "the stage's log may say why" };
  const check = check_skipped ? " before the stage's `check` could run" : '';
  const killed = `${unfinished.join(', ')} ${unfinished.length > 1 ? 'were' : 'was'} still running in the background and had to be killed${check}`;
  return { reason: [...failure, killed].join(', and '), remedy };
}

export function describeExit({ code, signal }: { code: number | null; signal: number | null }): string {
  if (signal === null) return `exited with status ${String(code)}`;
  const name = Object.entries(constants.signals).find(([, number]) => number === signal)?.[0];
  return `was ended by ${name ?? `signal ${signal}`}`;
}

export function describeFailedExit(
  { name }: Launch,
  ended: Pick<EventData<'launch.ended'>, 'phase' | 'code' | 'signal'>,
): string {
  return `${ended.phase === 'check' ? 'the check of ' : ''}stage ${name} ${describeExit(ended)}`;
}

/** Whether a process was ended by one of the signals that a shutdown or a scheduler sends. */
export function endedFromOutside({ code, signal }: { code: number | null; signal: number | null }): boolean {
  return [SIGHUP, SIGKILL, SIGTERM].includes(signal ?? (code ?? 0) - SHELL_SIGNAL_BASE);
}

export function wasKilled({ code, signal }: { code: number | null; signal: number | null }): boolean {
  return signal === SIGKILL || code === SHELL_SIGNAL_BASE + SIGKILL;
}

export function failed({ name, launch }: Launch, failure: Failure): Verdict {
  return { type: 'stage.failed', data: { stage: name, launch, failure } };
}

/** Returns an ended launch's verdict. Undefined means that it may seal, if its inputs and outputs are in order. */
export function verdictOf(run: RunState, launch: Launch): Verdict | InDoubt | undefined {
  const [{ name }, ended] = [launch, launchEnding(launch)];
  if (!ended) return undefined;
  if (succeeded(launch)) return ended.doubt && { type: 'in doubt', data: ended.doubt };
  const interrupted = (by: EventData<'stage.interrupted'>['by']): Verdict => ({
    type: 'stage.interrupted',
    data: { stage: name, launch: launch.launch, by },
  });
  const failedBy = (what: string): Verdict => failed(launch, failureWithLog(run.id, launch, what));

  const { job } = launch;
  if (job && !launch.stopping && !launch.failure) {
    const { job: id, state, reason, meaning, remedy } = job.report;
    const ofStage = `job ${String(id)} of stage ${name}`;
    if (isQueued(launch) && (meaning === 'finished' || meaning === 'out of memory')) {
      const how = [state, reason].filter(Boolean).join(', ');
      return failedBy(
        `${ofStage} ended (${how}) before its guard could start; every node must see the run's folder and this tritium at the same paths`,
      );
    }
    // These would repeat forever if they had a lasting cause, so they count as crashes.
    if (isQueued(launch) || (ended.cause === 'deadline' && launch.bound === null))
      return interrupted('crash');
    if (meaning === 'out of memory')
      return failedBy(
        `${ofStage} ran out of memory${peakText(ended.usage?.peak_memory_bytes)}${remedy ? `; ${remedy}` : ''}`,
      );
    if (ended.cause === 'stopped' || (ended.cause === 'lost' && meaning === 'evicted'))
      return interrupted('scheduler');
  }

  if (ended.cause === 'lost') return interrupted('crash');
  if (ended.cause === 'deadline' && launch.bound !== 'limit') return interrupted('budget');
  if (launch.failure) return failed(launch, launch.failure);
  if (ended.cause === 'deadline')
    return failedBy(`stage ${name} reached its \`limit\` of ${(launch.allowance_ms ?? 0) / 1000}s`);
  if (ended.cause === 'stopped' && !launch.stopping) return interrupted('shutdown');
  if (launch.stranded) return interrupted('crash');
  if (ended.cause !== 'exit') return interrupted(launch.stopping ? 'request' : 'crash');
  if (ended.phase === 'sync') {
    const message = `the outputs of stage ${name} could not be synced (errno ${String(ended.code)}); free space or fix the disk, then repeat the command`;
    return failed(launch, { kind: 'storage', message });
  }

  // What killed the daemon may have killed the stage too, and that is no fault of the stage's.
  const unwatched = launch.attempt < run.attempts.length && !launch.adopted;
  if (unwatched && endedFromOutside(ended)) return interrupted('crash');
  return failedBy(describeFailedExit(launch, ended));
}
