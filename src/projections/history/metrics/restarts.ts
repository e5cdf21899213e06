/** Tells current metrics from superseded ones: those of work that was redone, or that an amendment voided. */
import type { EventData, LedgerEvent } from '../../../events/vocabulary.js';
import { seriesKey, seriesOf } from '../../reported/series.js';

interface Start {
  readonly launch: number;
  readonly step: number;
}

/** Each launch's first step since the stage's last reset, by series. A launch that starts no later replaces it. */
type Starts = Map<string, Start[]>;

export interface ReportingLaunch {
  readonly stage: string;
  readonly launch: number;
  /** The event that reported the value. */
  readonly seq: number;
}

interface Purge {
  readonly seq: number;
  readonly step: number;
}

/** Query only after it has seen all of a run's events. Its memory grows with launches and names, not with steps. */
export class Restarts {
  private readonly byStage = new Map<string, Starts>();
  private readonly byLaunch = new Map<number, Starts>();
  /** The starts that each reset voided, by the seq of the reset. */
  private readonly voided = new Map<number, Starts | undefined>();
  /** Each writer's purges, for the work of those starts. */
  private readonly purges = new Map<Starts, Map<string, Purge[]>>();

  see({ type, data, seq }: LedgerEvent): void {
    if (type === 'stage.reset') {
      this.voided.set(seq, this.byStage.get(data.stage));
      this.byStage.delete(data.stage);
    } else if (type === 'stage.restored') {
      this.byStage.set(data.stage, this.voided.get(data.reset) ?? new Map<string, Start[]>());
    }
    if (type === 'metrics.purged') return this.purge(data, seq);
    if (type !== 'stage.metric') return;
    const { stage, launch, step } = data;
    const byName = this.byStage.get(stage) ?? new Map<string, Start[]>();
    this.byStage.set(stage, byName);
    this.byLaunch.set(launch, byName);
    if (step === null) return;
    for (const own of Object.keys(data.values)) {
      const name = seriesKey(own, data.writer);
      const starts = byName.get(name) ?? [];
      if (starts.at(-1)?.launch !== launch)
        byName.set(name, [...starts.filter((start) => start.step < step), { launch, step }]);
    }
  }

  /** Returns the step from which a report's values of this series are superseded. */
  supersededFrom({ stage, launch, seq }: ReportingLaunch, key: string): number {
    const current = this.byStage.get(stage);
    if ((this.byLaunch.get(launch) ?? current) !== current) return -Infinity;
    const restart = current?.get(key)?.find((start) => start.launch > launch);
    const purges = current && this.purges.get(current)?.get(seriesOf(key).writer);
    return Math.min(restart?.step ?? Infinity, purges?.find((purge) => purge.seq > seq)?.step ?? Infinity);
  }

  private purge({ stage, writer, step }: EventData<'metrics.purged'>, seq: number): void {
    const starts = this.byStage.get(stage);
    if (!starts) return;
    const byWriter = this.purges.get(starts) ?? new Map<string, Purge[]>();
    this.purges.set(starts, byWriter);
    byWriter.set(writer, [
      ...(byWriter.get(writer) ?? []).filter((purge) => purge.step < step),
      { seq, step },
    ]);
  }
}
