/** The daemon's end of the socket. */
import { randomBytes, timingSafeEqual } from 'node:crypto';
import { once } from 'node:events';
import { chmodSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { createServer, type Server as NetServer, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { TritiumError } from '../errors.js';
import type { Home } from '../platform/home.js';
import { packageVersion } from '../platform/installation.js';
import { os } from '../platform/os.js';
import { parseRequest } from '../protocol/parse-request.js';
import type { Reply, Request } from '../protocol/requests.js';
import {
  onLines,
  openSocketPath,
  PROTOCOL_VERSION,
  REQUEST_TOO_LONG,
  tokenLine,
} from '../protocol/socket.js';
import { toFailure, type Log } from './log.js';
import type { Follower } from './requests/follow.js';

const HANG_UP_TIMEOUT_MS = 1000;

export type Handler = (request: Request, follower: Follower) => Promise<unknown>;
type ShutdownNotice = Extract<Reply, { leaving: unknown }>;

function peerUid(socket: Socket): number {
  // Node offers no public way to get a socket's descriptor.
  return os().peerUid((socket as unknown as { _handle: { fd: number } })._handle.fd);
}

export class Server {
  private readonly listener: NetServer = createServer((socket) => this.accept(socket));
  private readonly sockets = new Set<Socket>();
  /** Set once the daemon is shutting down. Clients are then sent nothing else. */
  private shutdownNotice: ShutdownNotice | undefined;
  private readonly token = randomBytes(32).toString('hex');
  private socketFile: { path: string; ino: number } | undefined;

  constructor(
    private readonly home: Home,
    private readonly log: Log,
    private readonly handle: Handler,
  ) {}

  get hasClients(): boolean {
    return this.sockets.size > 0;
  }

  /** Listens on systemd's socket or the home's. The caller holds the daemon lock, so an existing socket file is stale. */
  async listen(passedFd: number | undefined): Promise<void> {
    // A server that only refuses may not own the home.
    if (!this.shutdownNotice) writeFileSync(this.home.socketToken, this.token, { mode: 0o600 });
    if (passedFd !== undefined) {
      await once(this.listener.listen({ fd: passedFd }), 'listening');
      return;
    }
    const { path } = openSocketPath(this.home);
    // Node unlinks the name that it bound when it closes, and by then that name may be systemd's socket.
    const bound = `${path}.new`;
    rmSync(bound, { force: true });
    await once(this.listener.listen(bound), 'listening');
    chmodSync(bound, 0o600);
    this.socketFile = { path, ino: statSync(bound).ino };
    renameSync(bound, path);
  }

  /** Stops answering requests. Clients hear nothing more until `close`. */
  stopAnswering(notice: ShutdownNotice): void {
    this.shutdownNotice = notice;
  }

  async close(notice: ShutdownNotice): Promise<void> {
    this.shutdownNotice = notice;
    this.removeOwnSocketFile();
    this.listener.close();
    // A client that writes to a closed socket loses what it has not read, so each gets time to hang up first.
    const closed = [...this.sockets].map(
      (socket) => new Promise((done) => socket.end(`${JSON.stringify(notice)}\n`).once('close', done)),
    );
    await Promise.race([Promise.all(closed), sleep(HANG_UP_TIMEOUT_MS)]);
  }

  private removeOwnSocketFile(): void {
    if (!this.socketFile) return;
    const { path, ino } = this.socketFile;
    try {
      if (statSync(path).ino === ino) rmSync(path);
    } catch {
      // The next daemon replaces it.
    }
  }

  private accept(socket: Socket): void {
    socket.on('error', () => socket.destroy());
    const uid = peerUid(socket);
    if (uid !== process.getuid?.()) {
      const message = `${this.home.path} is another user's home; set TRITIUM_HOME to one of your own`;
      return this.refuse(socket, `from user ${uid}`, message);
    }
    const gone = new AbortController();
    this.sockets.add(socket);
    socket.on('close', () => {
      this.sockets.delete(socket);
      gone.abort();
    });
    const greeting = {
      protocol: PROTOCOL_VERSION,
      version: packageVersion(),
      home: this.home.path,
      pid: process.pid,
    };
    void this.send(socket, { greeting });
    socket.on('drain', () => socket.resume());
    let isAdmitted: boolean | undefined;
    onLines(
      socket,
      (line) => {
        if (isAdmitted) void this.answer(socket, line, gone.signal);
        else isAdmitted ??= this.admit(socket, line);
      },
      () => void this.send(socket, { id: '', error: { kind: 'input', message: REQUEST_TOO_LONG } }),
    );
  }

  private admit(socket: Socket, firstLine: string): boolean {
    const [given, expected] = [Buffer.from(firstLine), Buffer.from(tokenLine(this.token))];
    if (given.length === expected.length && timingSafeEqual(given, expected)) return true;
    const message = `this client lacks the token in ${this.home.socketToken}; upgrade it if it is older than tritiumd ${packageVersion()}, or restart the daemon if that file is gone`;
    if (!this.shutdownNotice) this.refuse(socket, 'without the token', message);
    return false;
  }

  private refuse(socket: Socket, whose: string, message: string): void {
    this.log('warning', `refused a connection ${whose}`);
    socket.end(`${JSON.stringify({ leaving: { replace: false, refusal: { kind: 'held', message } } })}\n`);
  }

  private send(socket: Socket, reply: Reply): Promise<void> {
    if (this.shutdownNotice || !socket.writable) return Promise.resolve();
    return new Promise((written) => {
      // A client that reads no replies is not read either, so they cannot pile up here.
      if (!socket.write(`${JSON.stringify(reply)}\n`, () => written())) socket.pause();
    });
  }

  private async answer(socket: Socket, line: string, gone: AbortSignal): Promise<void> {
    if (this.shutdownNotice) return;
    const { id, parsed } = parseRequest(line);
    try {
      if (parsed instanceof TritiumError) throw parsed;
      const result = await this.handle(parsed, { gone, send: (events) => this.send(socket, { id, events }) });
      await this.send(socket, { id, result });
    } catch (error) {
      await this.send(socket, { id, error: toFailure(error, this.log) });
    }
  }
}
