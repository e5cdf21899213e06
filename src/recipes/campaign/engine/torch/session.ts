/** Makes calls on started ranks, one at a time, and streams training steps to them. */
import type { StepInput, StepResult } from '../engine.js';
import { CONSISTENCY_CHECKS, requireSame, type Request, type StepReport } from './protocol.js';
import type { RankGroup, Reply } from './rank-group.js';

export class Session {
  private isBusy = false;

  /** `timeoutMs` is how long a rank may be silent while an answer is due. */
  constructor(
    readonly group: RankGroup,
    private readonly timeoutMs: number,
  ) {}

  /** Locks the session, and returns the unlock function. Answers carry no ids, so calls must not overlap. */
  acquire(): () => void {
    if (this.isBusy) throw new Error('the torch engine is in the middle of another call');
    this.isBusy = true;
    return () => (this.isBusy = false);
  }

  next(count?: number): Promise<Reply[]> {
    return this.group.next(this.timeoutMs, count);
  }

  /** Calls every rank, or the first `count`, and returns their results. */
  async askAll(request: Request, count?: number): Promise<unknown[]> {
    const release = this.acquire();
    try {
      this.group.send(() => request, count);
      return (await this.next(count)).map((reply) => (reply.type === 'result' ? reply.value : undefined));
    } finally {
      release();
    }
  }

  /** Yields the progress of a long call on rank 0. It cannot be cancelled, so abandoning it closes the engine. */
  async *follow(request: Request): AsyncGenerator<{ done: number; total: number }> {
    const release = this.acquire();
    let isAbandoned = false;
    try {
      this.group.send(() => request, 1);
      for (let [reply] = await this.next(1); reply?.type === 'progress'; [reply] = await this.next(1)) {
        isAbandoned = true;
        yield { done: reply.done, total: reply.total };
        isAbandoned = false;
      }
    } finally {
      if (isAbandoned) await this.group.close();
      release();
    }
  }

  /** Calls rank 0 only, for work that one rank can do alone. */
  async ask(request: Request): Promise<unknown> {
    return (await this.askAll(request, 1))[0];
  }
}

/** How far ahead steps are sent, so that no rank waits for this process. A pause waits for about as long. */
const LEAD_MS = 2000;
const MIN_LEAD = 2;
const MAX_LEAD = 64;

/** Returns a rank's part of a step. Rank r takes the r-th of equal runs of the windows. */
function rankShare(input: StepInput, rank: number, ranks: number): StepInput {
  const each = input.windows.length / ranks;
  return { ...input, windows: input.windows.slice(rank * each, (rank + 1) * each) };
}

function combineReports(reports: readonly StepReport[], due: number | undefined): StepResult {
  const steps = reports.map(({ step }) => step);
  requireSame(CONSISTENCY_CHECKS.step, steps, due);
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
  private lead = MIN_LEAD;

  constructor(
    private readonly session: Session,
    private readonly handle: number,
  ) {}

  async *train(steps: Iterable<StepInput>): AsyncGenerator<StepResult> {
    const { session } = this;
    const { group } = session;
    const inputs = steps[Symbol.iterator]();
    const unanswered: number[] = [];
    const state = { isFeeding: true, isAnswering: true };
    const send = (input: StepInput | null) => {
      if (input) unanswered.push(input.step);
      else state.isFeeding = false;
      group.send((rank) => ({ call: 'step', input: input && rankShare(input, rank, group.size) }));
    };
    const nextReports = async () => {
      // Cleared first, since a failure ends the call just as a result does.
      state.isAnswering = false;
      const reports = (await session.next()).filter((reply) => reply.type === 'step');
      state.isAnswering = reports.length > 0;
      return reports;
    };

    const release = session.acquire();
    group.send(() => ({ call: 'train', handle: this.handle }));
    try {
      for (;;) {
        while (state.isFeeding && unanswered.length < this.lead) {
          const next = inputs.next();
          send(next.done ? null : next.value);
        }
        const reports = await nextReports();
        if (reports.length === 0) return;
        const result = combineReports(reports, unanswered.shift());
        this.lead = Math.max(MIN_LEAD, Math.min(MAX_LEAD, Math.floor(LEAD_MS / result.elapsedMs)));
        yield result;
      }
    } finally {
      // If the caller stopped early, drain the remaining answers so that the next call does not get them.
      if (state.isFeeding) send(null);
      while (state.isAnswering) await nextReports().catch(() => undefined);
      release();
    }
  }
}
