/** What a report needs of a run beyond its state, gathered in one pass over its events. */
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { EventData, LedgerEvent } from '../../events/vocabulary.js';
import { runsAsJob } from '../run/placement.js';
import type { RunStatus } from '../status.js';
import { Curves } from './metrics/curves.js';
import { Trace } from './metrics/trace.js';
import { Timeline } from './timeline.js';
import { UsageCurves } from './usage.js';

export type StageRecord = EventData<'stage.record'>;

export class ReportHistory {
  readonly timeline: Timeline;
  readonly spending = new Spending();
  readonly usage = new UsageCurves();
  readonly curves: Curves;
  /** A recipe's results, except those that an amendment voided. */
  results: StageRecord[] = [];
  /** The results that each reset voided, by the seq of the reset. */
  private readonly voided = new Map<number, StageRecord[]>();

  constructor(
    readonly plan: FrozenPlan,
    /** The kinds of record to keep as results. */
    private readonly resultKinds: readonly string[],
    maxPoints?: number,
    keepsTimes?: boolean,
  ) {
    const jobs = new Set(plan.stages.filter(runsAsJob).map(({ name }) => name));
    this.timeline = new Timeline((stage) => jobs.has(stage));
    this.curves = new Curves(maxPoints, keepsTimes);
  }

  see(event: LedgerEvent): void {
    this.timeline.see(event);
    this.spending.see(event);
    this.usage.see(event);
    this.curves.see(event);
    const { type, data } = event;
    if (type === 'stage.reset') {
      const voided = this.results.filter(({ stage }) => stage === data.stage);
      this.voided.set(event.seq, voided);
      this.results = this.results.filter(({ stage }) => stage !== data.stage);
    }
    if (type === 'stage.restored') this.results.push(...(this.voided.get(data.reset) ?? []));
    if (type === 'stage.record' && this.resultKinds.includes(data.kind)) this.results.push(data);
  }

  /** Returns the history with its open spans ended at `now`, for drawing. This one can go on seeing events. */
  closed({ state, budget }: RunStatus, now: number): ReportHistory {
    const [timeline, spending] = [this.timeline.copy(), this.spending.copy()];
    timeline.close({ lives: state !== 'interrupted', now });
    spending.close(now, Math.round(budget.spent_seconds * 1000));
    const { usage, curves, results } = this;
    const closed = new ReportHistory(this.plan, this.resultKinds);
    return Object.assign(closed, { timeline, spending, usage, curves, results });
  }
}

const MAX_SPENDING_POINTS = 20_000;

/** A run's spend against wall time: x is milliseconds since the run was created, and y is seconds. */
class Spending {
  readonly spent = new Trace();
  /** The budget left. It has points only while there is a limit. */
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

  /** Adds the spend since the last tick, for a run that is still going. */
  close(at: number, spentMs: number): void {
    if (spentMs <= this.spentMs) return;
    this.spentMs = spentMs;
    this.mark(at);
  }

  copy(): Spending {
    return Object.assign(new Spending(), this, { spent: this.spent.copy(), left: this.left.copy() });
  }

  private mark(at: number): void {
    // The wall clock may have been set back.
    const x = Math.max(at - this.createdAt, this.spent.x.at(-1) ?? 0);
    this.spent.add(x, this.spentMs / 1000);
    if (this.limitMs !== null) this.left.add(x, Math.max(0, this.limitMs - this.spentMs) / 1000);
    for (const trace of [this.spent, this.left]) if (trace.x.length > MAX_SPENDING_POINTS) trace.thin();
  }
}
