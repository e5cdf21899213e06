/** The socket on which ranks reach their worker. Only who knows its token gets in. */
import { randomBytes, timingSafeEqual } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type AddressInfo, type Socket } from 'node:net';
import { errorMessage, TritiumError } from '../../../../errors.js';
import { greeting } from './protocol.js';

const LONGEST_GREETING = 1024;

export interface Calls {
  joined(rank: number, socket: Socket): void;
  said(rank: number, line: string): void;
  left(rank: number): void;
}

export class Switchboard {
  private readonly token = randomBytes(16).toString('hex');
  private readonly sockets = new Set<Socket>();
  private readonly server = createServer({ noDelay: true }, (socket) => this.accept(socket));

  constructor(private readonly calls: Calls) {}

  /** Returns what a rank needs to get in. */
  async open(host: string): Promise<string> {
    try {
      await once(this.server.listen(0, host), 'listening');
    } catch (cause) {
      const message = `cannot listen for ranks on ${host} (${errorMessage(cause)}); set TRITIUM_NODE_ADDRESS to an address of this machine`;
      throw new TritiumError('input', message, { cause });
    }
    return `${this.token}:${(this.server.address() as AddressInfo).port}:${host}`;
  }

  /** Every process that is connected takes this as its end. */
  close(): void {
    this.server.close();
    for (const socket of this.sockets) socket.destroy();
  }

  /** Undefined for a stranger. */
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
    // An error is followed by the close.
    socket.on('error', () => undefined);
    socket.on('close', () => {
      this.sockets.delete(socket);
      if (typeof rank === 'number') this.calls.left(rank);
    });
    socket.setEncoding('utf8').on('data', (text: string) => {
      const lines = (unfinished + text).split('\n');
      unfinished = lines.pop() ?? '';
      if (rank === undefined) {
        const first = lines.shift();
        if (first === undefined && unfinished.length <= LONGEST_GREETING) return;
        rank = this.rankIn(first ?? '');
        if (rank === undefined) socket.destroy();
        else if (rank !== null) this.calls.joined(rank, socket);
      }
      if (typeof rank === 'number') for (const line of lines) this.calls.said(rank, line);
    });
  }
}
