import { fstatSync, writeSync } from 'node:fs';
import { errorMessage, expectedFailure, type Failure } from '../errors.js';
import type { LedgerEvent } from '../events/vocabulary.js';

const SYSLOG_LEVEL = { error: 3, warning: 4, info: 6 } as const;

export type Log = (level: keyof typeof SYSLOG_LEVEL, message: string) => void;

function stderrIsJournal(): boolean {
  const { dev, ino } = fstatSync(2);
  return process.env.JOURNAL_STREAM === `${dev}:${ino}`;
}

/** Logs to standard error. systemd's journal adds timestamps itself, and reads each line's level from a prefix. */
export function standardErrorLog(): Log {
  const toJournal = stderrIsJournal();
  return (level, message) => {
    const prefix = toJournal ? `<${SYSLOG_LEVEL[level]}>` : `${new Date().toISOString()} ${level}: `;
    try {
      writeSync(2, `${message.replace(/[^\P{Cc}\n\t]/gu, '?').replace(/^/gm, prefix)}\n`);
    } catch {
      // A full disk or a closed terminal must not prevent a clean shutdown.
    }
  };
}

const MAX_MESSAGE_LENGTH = 4000;

/** Converts any error to a failure, so that the work ends cleanly. A bug in tritium is also logged with its stack. */
export function toFailure(error: unknown, log: Log): Failure {
  const expected = expectedFailure(error);
  if (expected) return { kind: expected.kind, message: expected.message.slice(0, MAX_MESSAGE_LENGTH) };
  log('error', error instanceof Error ? (error.stack ?? error.message) : String(error));
  const cause = errorMessage(error).slice(0, MAX_MESSAGE_LENGTH);
  return {
    kind: 'unestablished',
    message: `tritiumd hit an internal defect (${cause}); please report it with its log`,
  };
}

/** Logs the events that an operator wants to see: changes of state, but not training progress. */
export function logEvent(log: Log, event: LedgerEvent): void {
  const run = `run ${String(event.run)}`;
  switch (event.type) {
    case 'run.created':
      return log('info', `${run} created in ${event.data.folder}`);
    case 'launch.started':
      return log('info', `${run} started ${event.data.role} ${event.data.name}`);
    case 'job.started':
      return log('info', `${run}: job ${event.data.job} started on ${event.data.node}`);
    case 'stage.sealed':
      return log('info', `${run} sealed ${event.data.stage}`);
    case 'stage.reused':
      return log('info', `${run} reused ${event.data.stage} from run ${event.data.made_by.run}`);
    case 'stage.failed':
      return log('warning', `${run}: ${event.data.failure.message}`);
    case 'evidence.altered':
      return log('warning', `${run}: the sealed output ${event.data.path} was altered`);
    case 'launch.adopted':
      return log('info', `${run} adopted launch ${event.data.launch}, which kept running`);
    case 'stage.interrupted':
      return log('info', `${run}: stage ${event.data.stage} was interrupted (${event.data.by})`);
    case 'attempt.ended':
      // The next attempt begins in the same commit, so the run has not stopped.
      return event.data.outcome === 'interrupted'
        ? log('info', `${run} continues in attempt ${event.data.attempt + 1}`)
        : log('info', `${run} ${event.data.outcome} in attempt ${event.data.attempt}`);
    case 'gc.started':
      return log('info', `${run} is freeing ${event.data.bytes} bytes`);
    case 'hook.ended':
      return event.data.message === null
        ? undefined
        : log('warning', `${run}: the hook ${event.data.message}`);
    default:
  }
}
