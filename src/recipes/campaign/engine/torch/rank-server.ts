/** The TCP server to which ranks connect. A connection must start by sending the secret token. */
import { randomBytes, timingSafeEqual } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type AddressInfo, type Socket } from 'node:net';
import { errorMessage, TritiumError } from '../../../../errors.js';
import { greeting } from './protocol.js';

const MAX_GREETING_LENGTH = 1024;

interface RankListener {
  onConnect(rank: number, socket: Socket): void;
  onLine(rank: number, line: string): void;
  onClose(rank: number): void;
}

export class RankServer {
  private readonly token = randomBytes(16).toString('hex');
  private readonly sockets = new Set<Socket>();
  private readonly server = createServer({ noDelay: true }, (socket) => this.accept(socket));

  constructor(private readonly listener: RankListener) {}

  /** Starts listening, and returns the token, port and host that a rank needs to connect. */
  async open(host: string): Promise<string> {
    try {
      await once(this.server.listen(0, host), 'listening');
    } catch (cause) {
      const message = `cannot listen for ranks on ${host} (${errorMessage(cause)}); set TRITIUM_NODE_ADDRESS to an address of this machine`;
      throw new TritiumError('input', message, { cause });
    }
    return `${this.token}:${(this.server.address() as AddressInfo).port}:${host}`;
  }

  /** Closes all connections, which tells each connected process to exit. */
  close(): void {
    this.server.close();
    for (const socket of this.sockets) socket.destroy();
  }

  /** Returns the rank in a greeting, or undefined if the greeting or its token is invalid. */
  private rankIn(line: string): number | null | undefined {
    try {
      const { token, rank } = greeting.parse(JSON.parse(line));
      return timingSafeEqual(Buffer.from(token), Buffer.from(this.token)) ? rank : undefined;
    } catch {
      return undefined;
    }
  }

  private accept(socket: Socket): void {
    let rank: number | null | undefined;
    let unfinished = '';
    this.sockets.add(socket);
    // 'close' follows every error, and handles it.
    socket.on('error', () => undefined);
    socket.on('close', () => {
      this.sockets.delete(socket);
      if (typeof rank === 'number') this.listener.onClose(rank);
    });
    socket.setEncoding('utf8').on('data', (text: string) => {
      const lines = (unfinished + text).split('\n');
      unfinished = lines.pop() ?? '';
      if (rank === undefined) {
        const first = lines.shift();
        if (first === undefined && unfinished.length <= MAX_GREETING_LENGTH) return;
        rank = this.rankIn(first ?? '');
        if (rank === undefined) socket.destroy();
        else if (rank !== null) this.listener.onConnect(rank, socket);
      }
      if (typeof rank === 'number') for (const line of lines) this.listener.onLine(rank, line);
    });
  }
}
