/** What the end of a stage's launch means, before its files are looked at. */
import { constants } from 'node:os';
import type { Failure } from '../events/errors.js';
import type { Draft } from '../events/vocabulary.js';
import { succeeded } from '../projections/rules.js';
import type { Launch, RunState } from '../projections/state.js';

const { SIGHUP, SIGKILL, SIGTERM } = constants.signals;
/** A shell reports a child that a signal ended as 128 plus the signal. */
const SHELL_SIGNAL_BASE = 128;

export type Verdict = Draft<'stage.failed' | 'stage.interrupted'>;

export function describeExit({ code, signal }: { code: number | null; signal: number | null }): string {
  if (signal === null) return `exited with status ${String(code)}`;
  const name = Object.entries(constants.signals).find(([, number]) => number === signal)?.[0];
  return `was ended by ${name ?? `signal ${signal}`}`;
}

export function failed({ name, launch }: Launch, failure: Failure): Verdict {
  return { type: 'stage.failed', data: { stage: name, launch, failure } };
}

/** Undefined means that it may seal, if its inputs and outputs are in order. */
export function verdictOf(run: RunState, launch: Launch): Verdict | undefined {
  const { ended, name } = launch;
  if (!ended || succeeded(launch)) return undefined;
  const interrupted = (by: 'request' | 'crash' | 'budget'): Verdict => ({
    type: 'stage.interrupted',
    data: { stage: name, launch: launch.launch, by },
  });
  const failedBy = (what: string): Verdict =>
    failed(launch, { kind: 'stage', message: `${what}; see \`tritium logs ${run.id} '${name}'\`` });

  if (ended.cause === 'lost') return interrupted('crash');
  if (ended.cause === 'deadline' && launch.bound !== 'limit') return interrupted('budget');
  if (launch.failure) return failed(launch, launch.failure);
  if (ended.cause === 'deadline')
    return failedBy(`stage ${name} reached its \`limit\` of ${(launch.allowance_ms ?? 0) / 1000}s`);
  if (launch.stranded) return interrupted('crash');
  if (ended.cause !== 'exit') return interrupted(launch.stopping ? 'request' : 'crash');
  if (ended.phase === 'sync') {
    const message = `the outputs of stage ${name} could not be synced (errno ${String(ended.code)}); free space or mend the disk, then repeat the command`;
    return failed(launch, { kind: 'storage', message });
  }

  // What killed the daemon may have killed the stage too, and that is no fault of the stage's.
  const unwatched = launch.attempt < run.attempts.length && !launch.adopted;
  const signal = ended.signal ?? (ended.code ?? 0) - SHELL_SIGNAL_BASE;
  if (unwatched && [SIGHUP, SIGKILL, SIGTERM].includes(signal)) return interrupted('crash');
  return failedBy(`${ended.phase === 'check' ? 'the check of ' : ''}stage ${name} ${describeExit(ended)}`);
}
