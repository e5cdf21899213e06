/** Reaches the home's daemon, and starts one when there is none. */
import { spawn } from 'node:child_process';
import { closeSync, openSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { TritiumError, type Failure } from '../errors.js';
import { makeFolder } from '../platform/files/durable.js';
import { tryLock } from '../platform/files/locks.js';
import type { Home } from '../platform/home.js';
import { packagePath } from '../platform/installation.js';
import { Connection, Disconnected } from './connection.js';

const IDLE_TIMEOUT = '30s';
const RETRY_MS = 20;
/** How long another daemon may hold the home without listening, such as while it replays the ledger or shuts down. */
const START_TIMEOUT_MS = 120_000;

/** A daemon started from inside a stage or a service must not be mistaken for part of it. */
const NOT_INHERITED = /^(TRITIUM_LAUNCH|NOTIFY_SOCKET|JOURNAL_STREAM|(LISTEN|WATCHDOG)_.*)$/;

interface StartingDaemon {
  /** Why the daemon exited, if it has. */
  exit?: Failure;
  /** SIGKILL comes from outside, so the next start may well succeed. */
  wasKilled?: boolean;
  readonly detach: () => void;
}

function startDaemon(home: Home): StartingDaemon {
  // The home may have been deleted since this client took the starter lock.
  makeFolder(home.path, 0o700);
  const log = openSync(home.daemonLog, 'a', 0o600);
  const inherited = Object.entries(process.env).filter(([name]) => !NOT_INHERITED.test(name));
  const child = spawn(process.execPath, [packagePath('bin/tritiumd.js'), '--on-demand', IDLE_TIMEOUT], {
    env: { ...Object.fromEntries(inherited), TRITIUM_HOME: home.path, TRITIUM_ANCHORS: home.anchors },
    detached: true,
    stdio: ['ignore', 'pipe', log],
  });
  closeSync(log);
  const starting: StartingDaemon = {
    detach() {
      child.stdout?.destroy();
      child.unref();
    },
  };
  let refusal = '';
  child.stdout?.setEncoding('utf8').on('data', (text: string) => (refusal += text));
  const unexplained: Failure = {
    kind: 'unestablished',
    message: `tritiumd stopped as it started; see ${home.daemonLog}`,
  };
  child.on('error', () => (starting.exit = unexplained));
  child.on('close', (_status, signal) => {
    starting.wasKilled = signal === 'SIGKILL';
    starting.exit = refusal.startsWith('{') ? (JSON.parse(refusal) as Failure) : unexplained;
  });
  return starting;
}

async function tryToOpen(home: Home): Promise<Connection | undefined> {
  try {
    return await Connection.open(home);
  } catch (error) {
    if (error instanceof Disconnected) return undefined;
    throw error;
  }
}

/** Only one client at a time starts daemons, since a crowd of daemons would starve the one that wins the home. */
function tryStarterLock(home: Home): number | undefined {
  makeFolder(home.path, 0o700);
  return tryLock(home.starterLock);
}

export async function reachDaemon(home: Home): Promise<Connection> {
  let starting: StartingDaemon | undefined;
  let lock: number | undefined;
  try {
    for (const giveUpAt = performance.now() + START_TIMEOUT_MS; ; await sleep(RETRY_MS)) {
      const connection = await tryToOpen(home);
      if (connection) return connection;
      const isLate = performance.now() > giveUpAt;
      // A suspended client keeps the lock, so the wait for it is bounded.
      if (lock === undefined && !isLate) {
        lock = tryStarterLock(home);
        continue;
      }
      const exit = starting?.exit;
      const isTemporary = exit?.kind === 'held' || starting?.wasKilled;
      if (exit && (!isTemporary || isLate)) throw new TritiumError(exit.kind, exit.message);
      if (!starting || exit) starting = startDaemon(home);
    }
  } finally {
    starting?.detach();
    if (lock !== undefined) closeSync(lock);
  }
}

/** Waits for a daemon that something else starts, as a service manager does after a restart. */
export async function awaitDaemon(home: Home, timeoutMs: number): Promise<Connection | undefined> {
  for (
    const giveUpAt = performance.now() + timeoutMs;
    performance.now() < giveUpAt;
    await sleep(5 * RETRY_MS)
  ) {
    const connection = await tryToOpen(home);
    if (connection) return connection;
  }
  return undefined;
}
