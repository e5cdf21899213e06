/** One connection to a daemon. */
import { once } from 'node:events';
import { closeSync } from 'node:fs';
import { connect, type Socket } from 'node:net';
import { errorCode, TritiumError } from '../errors.js';
import type { LedgerEvent } from '../events/vocabulary.js';
import type { Home } from '../platform/home.js';
import type { Greeting, Reply } from '../protocol/requests.js';
import {
  LONGEST_LINE,
  onLines,
  openSocketPath,
  PROTOCOL_VERSION,
  REQUEST_TOO_LONG,
} from '../protocol/socket.js';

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

  /** Connects and checks the greeting. Returns undefined if no daemon is listening. */
  static async open(home: Home): Promise<Connection | undefined> {
    let connection: Connection;
    let greeted: Promise<unknown>;
    let folder: number | undefined;
    try {
      const { fd, path } = openSocketPath(home);
      folder = fd;
      const socket = connect(path);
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
    if (greeting.protocol === PROTOCOL_VERSION && greeting.home === home.path) return connection;
    connection.close();
    throw new TritiumError(
      'unestablished',
      `the daemon on the socket (pid ${greeting.pid}, version ${greeting.version}, home ${greeting.home}) does not serve ${home.path}, or is of an incompatible version; stop it with SIGTERM, and its stages will be adopted`,
    );
  }

  request(message: { readonly id: string }, onEvents?: Pending['onEvents']): Promise<unknown> {
    const line = JSON.stringify(message);
    if (line.length > LONGEST_LINE) return Promise.reject(new TritiumError('input', REQUEST_TOO_LONG));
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
