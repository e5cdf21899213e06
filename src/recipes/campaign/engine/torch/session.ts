/** Calls on a world that has started, one at a time. */
import type { Request } from './protocol.js';
import type { Reply, World } from './world.js';

export class Session {
  private isBusy = false;

  /** `timeoutMs` is the longest that a rank may be silent while it owes an answer. */
  constructor(
    readonly world: World,
    private readonly timeoutMs: number,
  ) {}

  /** Returns what ends the turn. Answers carry no ids, so two calls at once would take each other's. */
  takeTurn(): () => void {
    if (this.isBusy) throw new Error('the torch engine is in the middle of another call');
    this.isBusy = true;
    return () => (this.isBusy = false);
  }

  next(count?: number): Promise<Reply[]> {
    return this.world.next(this.timeoutMs, count);
  }

  /** Each rank's result, or those of the first `count`. */
  async askAll(request: Request, count?: number): Promise<unknown[]> {
    const endTurn = this.takeTurn();
    try {
      this.world.send(() => request, count);
      return (await this.next(count)).map((reply) => (reply.type === 'result' ? reply.value : undefined));
    } finally {
      endTurn();
    }
  }

  /** A long call of rank 0, which cannot be cut short: whoever stops listening ends the engine. */
  async *follow(request: Request): AsyncGenerator<{ done: number; total: number }> {
    const endTurn = this.takeTurn();
    let isAbandoned = false;
    try {
      this.world.send(() => request, 1);
      for (let [reply] = await this.next(1); reply?.type === 'progress'; [reply] = await this.next(1)) {
        isAbandoned = true;
        yield { done: reply.done, total: reply.total };
        isAbandoned = false;
      }
    } finally {
      if (isAbandoned) await this.world.close();
      endTurn();
    }
  }

  /** Rank 0 does whatever one rank can do alone. */
  async ask(request: Request): Promise<unknown> {
    return (await this.askAll(request, 1))[0];
  }
}
