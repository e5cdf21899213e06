/** All that a report needs of a run beyond its state, gathered in one pass over its events. */
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { EventData, LedgerEvent } from '../../events/vocabulary.js';
import { runsAsJob } from '../run/placement.js';
import { Curves } from './metrics/curves.js';
import { Spending } from './spending.js';
import { Timeline } from './timeline.js';

export type StageRecord = EventData<'stage.record'>;

export class Chronicle {
  readonly timeline: Timeline;
  readonly spending = new Spending();
  readonly curves: Curves;
  /** A recipe's results, less those that an amendment voided. */
  results: StageRecord[] = [];
  /** By the seq of the reset. */
  private readonly voided = new Map<number, StageRecord[]>();

  constructor(
    readonly plan: FrozenPlan,
    /** The kinds of record to keep as results. */
    private readonly resultKinds: readonly string[],
    mostPoints?: number,
  ) {
    const jobs = new Set(plan.stages.filter(runsAsJob).map(({ name }) => name));
    this.timeline = new Timeline((stage) => jobs.has(stage));
    this.curves = new Curves(mostPoints);
  }

  see(event: LedgerEvent): void {
    this.timeline.see(event);
    this.spending.see(event);
    this.curves.see(event);
    const { type, data } = event;
    if (type === 'stage.reset') {
      this.voided.set(
        event.seq,
        this.results.filter(({ stage }) => stage === data.stage),
      );
      this.results = this.results.filter(({ stage }) => stage !== data.stage);
    }
    if (type === 'stage.restored') this.results.push(...(this.voided.get(data.reset) ?? []));
    if (type === 'stage.record' && this.resultKinds.includes(data.kind)) this.results.push(data);
  }
}
