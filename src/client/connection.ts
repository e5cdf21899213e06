/** Connects to a home's daemon, and starts one if there is none. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, openSync } from 'node:fs';
import { connect, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { errorCode, TritiumError, type Failure } from '../errors.js';
import type { LedgerEvent } from '../events/vocabulary.js';
import { makeFolder, readTextIfPresent } from '../platform/files/durable.js';
import { tryLock } from '../platform/files/locks.js';
import type { Home } from '../platform/home.js';
import { packagePath } from '../platform/installation.js';
import type { Greeting, Reply } from '../protocol/requests.js';
import {
  MAX_LINE_LENGTH,
  onLines,
  openSocketPath,
  PROTOCOL_VERSION,
  REQUEST_TOO_LONG,
  tokenLine,
} from '../protocol/socket.js';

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
  const giveUpAt = performance.now() + timeoutMs;
  for (; performance.now() < giveUpAt; await sleep(5 * RETRY_MS)) {
    const connection = await tryToOpen(home);
    if (connection) return connection;
  }
  return undefined;
}

/** The daemon disconnected before it answered. `replace` is false if it was stopped on purpose. */
export class Disconnected extends Error {
  constructor(readonly replace: boolean) {
    super('the daemon disconnected');
  }
}

interface Pending {
  readonly resolve: (result: unknown) => void;
  readonly reject: (error: unknown) => void;
  readonly onEvents?: (events: readonly LedgerEvent[]) => void;
}

const GREETING = 'greeting';
const NOT_LISTENING = new Set(['ENOENT', 'ECONNREFUSED', 'ECONNRESET', 'EAGAIN']);

export class Connection {
  private readonly pending = new Map<string, Pending>();
  private closeReason: Error | undefined;

  private constructor(private readonly socket: Socket) {
    onLines(socket, (line) => this.receive(JSON.parse(line) as Reply));
    socket.on('error', () => socket.destroy());
    socket.on('close', () => this.end(new Disconnected(true)));
  }

  /** Connects and checks the greeting. Returns undefined if no daemon is listening. `signal` ends the connection. */
  static async open(home: Home, signal?: AbortSignal): Promise<Connection | undefined> {
    let connection: Connection;
    let greeted: Promise<unknown>;
    let folder: number | undefined;
    try {
      const { fd, path } = openSocketPath(home);
      folder = fd;
      const socket = connect({ path, signal });
      await once(socket, 'connect');
      connection = new Connection(socket);
      greeted = connection.expect(GREETING);
    } catch (error) {
      if (NOT_LISTENING.has(errorCode(error) ?? '')) return undefined;
      throw error;
    } finally {
      if (folder !== undefined) closeSync(folder);
    }
    const greeting = (await greeted) as Greeting;
    if (greeting.protocol === PROTOCOL_VERSION && greeting.home === home.path) {
      connection.socket.write(`${tokenLine(readTextIfPresent(home.socketToken) ?? '')}\n`);
      return connection;
    }
    connection.close();
    throw new TritiumError(
      'unestablished',
      `the daemon on the socket (pid ${greeting.pid}, version ${greeting.version}, home ${greeting.home}) does not serve ${home.path}, or is of an incompatible version; stop it with SIGTERM, and its stages will be adopted`,
    );
  }

  request(message: { readonly id: string }, onEvents?: Pending['onEvents']): Promise<unknown> {
    const line = JSON.stringify(message);
    if (line.length > MAX_LINE_LENGTH) return Promise.reject(new TritiumError('input', REQUEST_TOO_LONG));
    const reply = this.expect(message.id, onEvents);
    if (!this.closeReason) this.socket.write(`${line}\n`);
    return reply;
  }

  close(): void {
    this.socket.destroy();
  }

  private expect(id: string, onEvents?: Pending['onEvents']): Promise<unknown> {
    if (this.closeReason) return Promise.reject(this.closeReason);
    return new Promise((resolve, reject) => this.pending.set(id, { resolve, reject, onEvents }));
  }

  private receive(reply: Reply): void {
    if ('leaving' in reply) {
      const { refusal, replace } = reply.leaving;
      return this.end(refusal ? new TritiumError(refusal.kind, refusal.message) : new Disconnected(replace));
    }
    const pending = this.pending.get('greeting' in reply ? GREETING : reply.id);
    try {
      if ('greeting' in reply) pending?.resolve(reply.greeting);
      else if ('events' in reply) pending?.onEvents?.(reply.events);
      else if ('error' in reply)
        pending?.reject(new TritiumError(reply.error.kind, reply.error.message, reply.error));
      else pending?.resolve(reply.result);
    } catch (error) {
      pending?.reject(error);
    }
  }

  private end(error: Error): void {
    this.closeReason ??= error;
    for (const { reject } of this.pending.values()) reject(this.closeReason);
    this.pending.clear();
    this.socket.destroy();
  }
}
