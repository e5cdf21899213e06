/** Tells current metrics from superseded ones: those of work that was redone, or that an amendment voided. */
import type { LedgerEvent } from '../../../events/vocabulary.js';

interface Start {
  readonly launch: number;
  readonly step: number;
}

/** Each launch's first step since the stage's last reset, by metric. A launch that starts no later replaces it. */
type Starts = Map<string, Start[]>;

export interface ReportingLaunch {
  readonly stage: string;
  readonly launch: number;
}

/** Query only after it has seen all of a run's events. Its memory grows with launches and names, not with steps. */
export class Restarts {
  private readonly byStage = new Map<string, Starts>();
  private readonly byLaunch = new Map<number, Starts>();
  /** The starts that each reset voided, by the seq of the reset. */
  private readonly voided = new Map<number, Starts | undefined>();

  see({ type, data, seq }: LedgerEvent): void {
    if (type === 'stage.reset') {
      this.voided.set(seq, this.byStage.get(data.stage));
      this.byStage.delete(data.stage);
    } else if (type === 'stage.restored') {
      this.byStage.set(data.stage, this.voided.get(data.reset) ?? new Map<string, Start[]>());
    }
    if (type !== 'stage.metric') return;
    const { stage, launch, step } = data;
    const byName = this.byStage.get(stage) ?? new Map<string, Start[]>();
    this.byStage.set(stage, byName);
    this.byLaunch.set(launch, byName);
    if (step === null) return;
    for (const name of Object.keys(data.values)) {
      const starts = byName.get(name) ?? [];
      if (starts.at(-1)?.launch !== launch)
        byName.set(name, [...starts.filter((start) => start.step < step), { launch, step }]);
    }
  }

  /** Returns the step from which a launch's values of this metric are superseded. */
  supersededFrom({ stage, launch }: ReportingLaunch, name: string): number {
    const current = this.byStage.get(stage);
    if ((this.byLaunch.get(launch) ?? current) !== current) return -Infinity;
    return current?.get(name)?.find((start) => start.launch > launch)?.step ?? Infinity;
  }
}
