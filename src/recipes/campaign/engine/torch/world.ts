/** The engine's ranks as one: they start together, get the same calls, and end together. */
import type { Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { TritiumError } from '../../../../errors.js';
import { freePort } from '../../../../platform/http.js';
import { worldSize, type TorchChoice } from '../../rules/ranks.js';
import { Child, meetingHost, nodeCommands, rankEnvironment } from './commands.js';
import { answer, type Answer, type Request } from './protocol.js';
import { Switchboard } from './rank-server.js';

/** How long a process whose link has closed gets to finish dying. */
const DYING_MS = 5000;
/** A rank that misses a dead one in a collective fails too, and may be heard before that death is. */
const DEATH_LAG_MS = 250;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export type Reply = Exclude<Answer, { type: 'failure' }>;

interface Rank {
  readonly index: number;
  readonly inbox: Answer[];
  socket?: Socket;
}

export class World {
  private readonly ranks: Rank[];
  private readonly switchboard: Switchboard;
  private children: Child[] = [];
  /** Once set, every call fails with it. */
  private end: Promise<TritiumError> | undefined;
  private wake = (): void => undefined;

  constructor(private readonly choice: TorchChoice) {
    this.ranks = Array.from({ length: worldSize(choice) }, (_, index) => ({ index, inbox: [] }));
    this.switchboard = new Switchboard({
      joined: (index, socket) => this.update(index, (rank) => (rank.socket = socket)),
      said: (index, line) => this.update(index, (rank) => this.receive(rank, line)),
      left: (index) => this.fail(() => this.deathOf(index)),
    });
  }

  get size(): number {
    return this.ranks.length;
  }

  async start(
    python: string,
    environment: NodeJS.ProcessEnv,
    threads: number,
    timeoutMs: number,
  ): Promise<void> {
    const host = meetingHost(this.choice, environment);
    const link = await this.switchboard.open(host);
    const commands = nodeCommands(this.choice, { python, host, port: await freePort(host) }, environment);
    const env = rankEnvironment(environment, { host, link, threads });
    this.children = commands.map((command) => new Child(command, env));
    for (const [node, child] of this.children.entries()) {
      const who = this.size === 1 ? `the torch engine (${python})` : `torchrun on node ${node}`;
      void child.ended.then((how) => this.fail(() => obituary(`${who} ${how}`, child)));
    }
    await this.until(this.ranks, ({ socket }) => socket !== undefined, timeoutMs);
  }

  /** To the first `count` ranks. */
  send(requestFor: (rank: number) => Request, count = this.size): void {
    for (const { index, socket } of this.ranks.slice(0, count))
      socket?.write(`${JSON.stringify(requestFor(index))}\n`);
  }

  /** The next answer of each of the first `count` ranks. */
  async next(timeoutMs: number, count = this.size): Promise<Reply[]> {
    const asked = this.ranks.slice(0, count);
    await this.until(asked, ({ inbox }) => inbox.length > 0, timeoutMs);
    return asked.map(({ inbox }) => {
      const reply = inbox.shift() as Answer;
      if (reply.type === 'failure') throw new TritiumError(reply.kind, reply.message);
      return reply;
    });
  }

  /** Settles once no process is left. */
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

  private async deathOf(index: number): Promise<TritiumError> {
    const child = this.children[Math.floor(index / (this.choice.distributed?.ranks_per_node ?? 1))];
    if (this.size > 1) return obituary(`rank ${index} died, so every rank was ended`, child);
    const how = await Promise.race([child?.ended, sleep(DYING_MS, 'closed its link', { ref: false })]);
    return obituary(`the torch engine ${String(how)}`, child);
  }

  /** The first cause is the one that is told. */
  private fail(cause: () => TritiumError | Promise<TritiumError>): void {
    this.end ??= Promise.resolve(cause()).finally(async () => {
      this.switchboard.close();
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
    const timer = timeoutMs <= LONGEST_TIMER_MS ? setTimeout(giveUp, timeoutMs) : undefined;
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

function obituary(what: string, child: Child | undefined): TritiumError {
  const words = child?.lastWords();
  const clue = words ? `its last words were "${words}"` : 'it left no word, as when memory runs out';
  return new TritiumError('stage', `${what}; ${clue}; mend that and repeat the command`);
}
