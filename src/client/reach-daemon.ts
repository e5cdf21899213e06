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

const IDLE_BEFORE_LEAVING = '30s';
const RETRY_MS = 20;
/** How long another daemon may hold the home without listening, as while it replays or leaves. */
const PATIENCE_MS = 120_000;

/** A daemon started from inside a stage or a service must not pass for part of it. */
const NOT_FOR_THE_DAEMON = /^(TRITIUM_LAUNCH|NOTIFY_SOCKET|JOURNAL_STREAM|(LISTEN|WATCHDOG)_.*)$/;

interface Starting {
  /** Why it has exited, once it has. */
  exit?: Failure;
  /** SIGKILL comes from outside, and says nothing of how the next start will fare. */
  wasKilled?: boolean;
  readonly letGo: () => void;
}

function startDaemon(home: Home): Starting {
  // It may have been deleted since this client took its turn.
  makeFolder(home.path, 0o700);
  const log = openSync(home.daemonLog, 'a', 0o600);
  const inherited = Object.entries(process.env).filter(([name]) => !NOT_FOR_THE_DAEMON.test(name));
  const child = spawn(
    process.execPath,
    [packagePath('bin/tritiumd.js'), '--on-demand', IDLE_BEFORE_LEAVING],
    {
      env: { ...Object.fromEntries(inherited), TRITIUM_HOME: home.path, TRITIUM_ANCHORS: home.anchors },
      detached: true,
      stdio: ['ignore', 'pipe', log],
    },
  );
  closeSync(log);
  const starting: Starting = {
    letGo() {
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

/** One client at a time starts daemons. A crowd of them would starve the one that gets the home. */
function takeTurn(home: Home): number | undefined {
  makeFolder(home.path, 0o700);
  return tryLock(home.starterLock);
}

export async function reachDaemon(home: Home): Promise<Connection> {
  let starting: Starting | undefined;
  let turn: number | undefined;
  try {
    for (const giveUpAt = performance.now() + PATIENCE_MS; ; await sleep(RETRY_MS)) {
      const connection = await tryToOpen(home);
      if (connection) return connection;
      const isLate = performance.now() > giveUpAt;
      // A client that is suspended keeps its turn, so the wait for one is bounded.
      if (turn === undefined && !isLate) {
        turn = takeTurn(home);
        continue;
      }
      const exit = starting?.exit;
      const mayPass = exit?.kind === 'held' || starting?.wasKilled;
      if (exit && (!mayPass || isLate)) throw new TritiumError(exit.kind, exit.message);
      if (!starting || exit) starting = startDaemon(home);
    }
  } finally {
    starting?.letGo();
    if (turn !== undefined) closeSync(turn);
  }
}

/** Waits for a daemon that something else starts, as a service manager does after a restart. */
export async function awaitDaemon(home: Home, patienceMs: number): Promise<Connection | undefined> {
  for (
    const giveUpAt = performance.now() + patienceMs;
    performance.now() < giveUpAt;
    await sleep(5 * RETRY_MS)
  ) {
    const connection = await tryToOpen(home);
    if (connection) return connection;
  }
  return undefined;
}
