/** Tells the metrics that stand from those of work that was done again, or that an amendment voided. */
import type { LedgerEvent } from '../../../events/vocabulary.js';

interface Start {
  readonly launch: number;
  readonly step: number;
}

/** A stage's launches between two resets, by metric. A start is dropped once a later launch has gone back as far. */
type Starts = Map<string, Start[]>;

export interface Origin {
  readonly stage: string;
  readonly launch: number;
}

/** Its answers hold once it has seen all of a run's events. It grows with launches and names, not with steps. */
export class Restarts {
  private readonly byStage = new Map<string, Starts>();
  private readonly byLaunch = new Map<number, Starts>();
  /** By the seq of the reset. */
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

  /** The step from which a launch's values of this metric no longer stand. */
  supersededFrom({ stage, launch }: Origin, name: string): number {
    const standing = this.byStage.get(stage);
    if ((this.byLaunch.get(launch) ?? standing) !== standing) return -Infinity;
    return standing?.get(name)?.find((start) => start.launch > launch)?.step ?? Infinity;
  }
}
