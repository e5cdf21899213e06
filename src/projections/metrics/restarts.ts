/** Tells the metrics that stand from those of work that was done again, or that an amendment voided. */
import type { LedgerEvent } from '../../events/vocabulary.js';

interface Start {
  readonly launch: number;
  readonly step: number;
}

export interface Origin {
  readonly stage: string;
  readonly launch: number;
}

/** Its answers hold once it has seen all of a run's events. It grows with launches and names, not with steps. */
export class Restarts {
  private lastLaunch = 0;
  private readonly voidedThrough = new Map<string, number>();
  /** By stage and name. A start is dropped once a later launch has gone back as far, so the steps rise. */
  private readonly starts = new Map<string, Map<string, Start[]>>();

  see({ type, data }: LedgerEvent): void {
    if (type === 'launch.started') this.lastLaunch = data.launch;
    if (type === 'stage.reset') this.voidedThrough.set(data.stage, this.lastLaunch);
    if (type !== 'stage.metric' || data.step === null) return;
    const { stage, launch, step } = data;
    const byName = this.starts.get(stage) ?? new Map<string, Start[]>();
    this.starts.set(stage, byName);
    for (const name of Object.keys(data.values)) {
      const starts = byName.get(name) ?? [];
      if (starts.at(-1)?.launch !== launch)
        byName.set(name, [...starts.filter((start) => start.step < step), { launch, step }]);
    }
  }

  /** The step from which a launch's values of this metric no longer stand. */
  supersededFrom({ stage, launch }: Origin, name: string): number {
    if (launch <= (this.voidedThrough.get(stage) ?? 0)) return -Infinity;
    const starts = this.starts.get(stage)?.get(name);
    return starts?.find((start) => start.launch > launch)?.step ?? Infinity;
  }
}
