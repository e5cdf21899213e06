/** A run's spend against wall time: x is milliseconds since the run was created, and y is seconds. */
import type { LedgerEvent } from '../../events/vocabulary.js';
import { Trace } from './metrics/trace.js';

const MOST_POINTS = 20_000;

export class Spending {
  readonly spent = new Trace();
  /** Only while there is a limit. */
  readonly left = new Trace();
  private createdAt = 0;
  private spentMs = 0;
  private limitMs: number | null = null;

  see({ type, data, at }: LedgerEvent): void {
    if (type === 'run.created') {
      [this.createdAt, this.spentMs, this.limitMs] = [at, data.carry?.spent_ms ?? 0, data.budget.limit_ms];
    } else if (type === 'run.amended') {
      this.mark(at - 1);
      this.limitMs = data.budget.limit_ms;
    } else if (type === 'budget.tick') {
      this.spentMs = data.spent_ms;
    } else if (type === 'job.started') {
      return this.mark(data.started_at);
    } else if (type !== 'launch.started' && type !== 'attempt.ended') {
      return;
    }
    this.mark(at);
  }

  /** Counts on from the last tick, for a run that still spends. */
  close(at: number, spentMs: number): void {
    if (spentMs <= this.spentMs) return;
    this.spentMs = spentMs;
    this.mark(at);
  }

  private mark(at: number): void {
    // The wall clock may have been set back.
    const x = Math.max(at - this.createdAt, this.spent.x.at(-1) ?? 0);
    this.spent.add(x, this.spentMs / 1000);
    if (this.limitMs !== null) this.left.add(x, Math.max(0, this.limitMs - this.spentMs) / 1000);
    for (const trace of [this.spent, this.left]) if (trace.x.length > MOST_POINTS) trace.thin();
  }
}
