/** The torch engine's ranks as a group: they start together, get the same calls, and exit together. */
import type { Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { TritiumError } from '../../../../errors.js';
import { freePort } from '../../../../platform/http.js';
import { worldSize, type TorchChoice } from '../../rules/ranks.js';
import { ChildMonitor, nodeCommands, rankEnvironment, rendezvousHost } from './processes.js';
import { answer, type Answer, type Request } from './protocol.js';
import { RankServer } from './rank-server.js';

/** How long to wait for a process to exit after its connection has closed. */
const DYING_MS = 5000;
/** When a rank dies, its peers fail in a collective and may report first. This delay lets the real cause win. */
const DEATH_LAG_MS = 250;
const MAX_TIMER_MS = 2 ** 31 - 1;

export type Reply = Exclude<Answer, { type: 'failure' }>;

interface Rank {
  readonly index: number;
  readonly inbox: Answer[];
  socket?: Socket;
}

export class RankGroup {
  private readonly ranks: Rank[];
  private readonly server: RankServer;
  private children: ChildMonitor[] = [];
  /** Set once the group has failed or closed. Every later call throws it. */
  private end: Promise<TritiumError> | undefined;
  private wake = (): void => undefined;

  constructor(private readonly choice: TorchChoice) {
    this.ranks = Array.from({ length: worldSize(choice) }, (_, index) => ({ index, inbox: [] }));
    this.server = new RankServer({
      onConnect: (index, socket) => this.update(index, (rank) => (rank.socket = socket)),
      onLine: (index, line) => this.update(index, (rank) => this.receive(rank, line)),
      onClose: (index) => this.fail(() => this.describeDeath(index)),
    });
  }

  get size(): number {
    return this.ranks.length;
  }

  async spawn(python: string, environment: NodeJS.ProcessEnv, threads: number): Promise<void> {
    const host = rendezvousHost(this.choice, environment);
    const link = await this.server.open(host);
    const commands = nodeCommands(this.choice, { python, host, port: await freePort(host) }, environment);
    const env = rankEnvironment(environment, { host, link, threads });
    this.children = commands.map((command) => new ChildMonitor(command, env));
    for (const [node, child] of this.children.entries()) {
      const who = this.size === 1 ? `the torch engine (${python})` : `torchrun on node ${node}`;
      void child.ended.then((how) => this.fail(() => exitError(`${who} ${how}`, child)));
    }
  }

  connected(timeoutMs: number): Promise<void> {
    return this.until(this.ranks, ({ socket }) => socket !== undefined, timeoutMs);
  }

  /** Sends a request to each of the first `count` ranks. */
  send(requestFor: (rank: number) => Request, count = this.size): void {
    for (const { index, socket } of this.ranks.slice(0, count))
      socket?.write(`${JSON.stringify(requestFor(index))}\n`);
  }

  /** Waits for the next answer of each of the first `count` ranks. */
  async next(timeoutMs: number, count = this.size): Promise<Reply[]> {
    const asked = this.ranks.slice(0, count);
    await this.until(asked, ({ inbox }) => inbox.length > 0, timeoutMs);
    return asked.map(({ inbox }) => {
      const reply = inbox.shift() as Answer;
      if (reply.type === 'failure') throw new TritiumError(reply.kind, reply.message);
      return reply;
    });
  }

  /** Resolves once every process has exited. */
  async close(): Promise<void> {
    this.fail(() => new TritiumError('stage', 'the torch engine is closed'));
    await this.end;
  }

  private update(index: number, change: (rank: Rank) => unknown): void {
    const rank = this.ranks[index];
    if (rank) change(rank);
    this.wake();
  }

  private receive({ index, inbox }: Rank, line: string): void {
    const said = answer.parse(JSON.parse(line));
    if (said.type !== 'failure' || this.size === 1) return void inbox.push(said);
    // The others may be waiting for this rank in a collective, and would never answer.
    const cause = () => new TritiumError(said.kind, `rank ${index}: ${said.message}`);
    setTimeout(() => this.fail(cause), DEATH_LAG_MS);
  }

  private async describeDeath(index: number): Promise<TritiumError> {
    const child = this.children[Math.floor(index / (this.choice.distributed?.ranks_per_node ?? 1))];
    if (this.size > 1) return exitError(`rank ${index} died, so every rank was ended`, child);
    const how = await Promise.race([child?.ended, sleep(DYING_MS, 'closed its link', { ref: false })]);
    return exitError(`the torch engine ${String(how)}`, child);
  }

  /** Ends every rank. Only the first cause is reported. */
  private fail(cause: () => TritiumError | Promise<TritiumError>): void {
    this.end ??= Promise.resolve(cause()).finally(async () => {
      this.server.close();
      await Promise.all(this.children.map((child) => child.kill()));
    });
    this.wake();
  }

  private async until(ranks: readonly Rank[], isReady: (rank: Rank) => boolean, timeoutMs: number) {
    const giveUp = () => {
      const silent = ranks.filter((rank) => !isReady(rank)).map(({ index }) => index);
      const message = `no answer came from rank ${silent.join(', ')} in ${timeoutMs / 1000} s, so every rank was ended; if that work can take longer, raise distributed.worker_timeout_seconds`;
      this.fail(() => new TritiumError('stage', message));
    };
    const timer = timeoutMs <= MAX_TIMER_MS ? setTimeout(giveUp, timeoutMs) : undefined;
    try {
      while (!ranks.every(isReady)) {
        if (this.end) throw await this.end;
        await new Promise<void>((resolve) => (this.wake = resolve));
      }
    } finally {
      clearTimeout(timer);
    }
  }
}

function exitError(what: string, child: ChildMonitor | undefined): TritiumError {
  const error = child?.lastError();
  const clue = error ? `its last output was "${error}"` : 'it printed nothing, as when memory runs out';
  return new TritiumError('stage', `${what}; ${clue}; fix this and run the command again`);
}
