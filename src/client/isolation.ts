/** Finds out how stages would be isolated. A daemon under a service manager may be allowed less than its client. */
import { randomUUID } from 'node:crypto';
import { errorMessage } from '../errors.js';
import type { Isolation } from '../events/sources.js';
import { probeIsolation } from '../executors/guard.js';
import type { Home } from '../platform/home.js';
import { Connection } from './connection.js';

/** Long enough for systemd to start a daemon on demand. */
const ANSWER_TIMEOUT_MS = 60_000;

export interface IsolationSurvey {
  /** What a daemon that this process starts would get. */
  readonly here: Isolation;
  /** What the home's daemon gets, if one is listening. */
  readonly daemon?: Isolation;
  /** Why a listening daemon did not say. */
  readonly silence?: string;
}

async function askDaemon(home: Home): Promise<Omit<IsolationSurvey, 'here'>> {
  const timeout = AbortSignal.timeout(ANSWER_TIMEOUT_MS);
  let connection: Connection | undefined;
  try {
    connection = await Connection.open(home, timeout);
    const message = { id: randomUUID(), verb: 'probe-isolation' };
    return connection ? { daemon: (await connection.request(message)) as Isolation } : {};
  } catch (error) {
    return { silence: timeout.aborted ? 'it does not answer; restart it' : errorMessage(error) };
  } finally {
    connection?.close();
  }
}

/** Starts no daemon. */
export async function surveyIsolation(home: Home): Promise<IsolationSurvey> {
  const [here, answer] = await Promise.all([probeIsolation(), askDaemon(home)]);
  return { here, ...answer };
}
