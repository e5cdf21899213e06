/** Calls on a world that has started, one at a time. */
import type { StepInput, StepResult } from '../engine.js';
import { demandSame, MATTERS, type Request, type StepReport } from './protocol.js';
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

/** Keeps the ranks supplied with steps, so that none waits for this process or for the ledger. */

/** Every step that was sent is taken, so this is also about how long a pause waits. */
const LEAD_MS = 2000;
const LEAST_LEAD = 2;
const MOST_LEAD = 64;

function leadAfter(elapsedMs: number): number {
  return Math.max(LEAST_LEAD, Math.min(MOST_LEAD, Math.floor(LEAD_MS / elapsedMs)));
}

/** Rank r takes the r-th of equal runs of a step's windows. */
function shareOf(input: StepInput, rank: number, ranks: number): StepInput {
  const each = input.windows.length / ranks;
  return { ...input, windows: input.windows.slice(rank * each, (rank + 1) * each) };
}

function resultOf(reports: readonly StepReport[], due: number | undefined): StepResult {
  const steps = reports.map(({ step }) => step);
  demandSame(MATTERS.step, steps, due);
  const [{ step, loss, gradientNorm }] = reports as [StepReport];
  return {
    step,
    loss,
    ...(gradientNorm !== undefined && { gradientNorm }),
    elapsedMs: Math.max(...reports.map(({ elapsedMs }) => elapsedMs)),
    residentBytes: Math.max(...reports.map(({ residentBytes }) => residentBytes)),
    ranks: reports.map(({ elapsedMs, memory }) => ({ elapsedMs, memory })),
  };
}

export class StepStream {
  private lead = LEAST_LEAD;

  constructor(
    private readonly session: Session,
    private readonly handle: number,
  ) {}

  async *train(steps: Iterable<StepInput>): AsyncGenerator<StepResult> {
    const { session } = this;
    const { world } = session;
    const inputs = steps[Symbol.iterator]();
    const unanswered: number[] = [];
    const state = { isFeeding: true, isAnswering: true };
    const send = (input: StepInput | null) => {
      if (input) unanswered.push(input.step);
      else state.isFeeding = false;
      world.send((rank) => ({ call: 'step', input: input && shareOf(input, rank, world.size) }));
    };
    const nextReports = async () => {
      // A failure ends the call as a result does.
      state.isAnswering = false;
      const reports = (await session.next()).filter((reply) => reply.type === 'step');
      state.isAnswering = reports.length > 0;
      return reports;
    };

    const endTurn = session.takeTurn();
    world.send(() => ({ call: 'train', handle: this.handle }));
    try {
      for (;;) {
        while (state.isFeeding && unanswered.length < this.lead) {
          const next = inputs.next();
          send(next.done ? null : next.value);
        }
        const reports = await nextReports();
        if (reports.length === 0) return;
        const result = resultOf(reports, unanswered.shift());
        this.lead = leadAfter(result.elapsedMs);
        yield result;
      }
    } finally {
      // Whoever stopped listening must not leave answers behind for the next call.
      if (state.isFeeding) send(null);
      while (state.isAnswering) await nextReports().catch(() => undefined);
      endTurn();
    }
  }
}
