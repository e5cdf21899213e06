/** The samples of a run's launches, as curves. x is milliseconds since the run was created. */
import type { UsageSample } from '../../events/usage.js';
import type { LedgerEvent } from '../../events/vocabulary.js';
import { usageBetween, type CurrentUsage } from '../usage.js';
import { Trace } from './metrics/trace.js';

const MAX_POINTS = 4000;

export interface LaunchCurves {
  /** The stage or service. */
  readonly name: string;
  readonly traces: Map<keyof CurrentUsage, Trace>;
}

export class UsageCurves {
  /** The launches that have samples, oldest first. */
  readonly launches: LaunchCurves[] = [];
  private readonly open = new Map<number, LaunchCurves & { startedAt: number; last?: UsageSample }>();
  private createdAt = 0;

  see({ type, data, at }: LedgerEvent): void {
    if (type === 'run.created') this.createdAt = at;
    if (type === 'launch.started')
      this.open.set(data.launch, { name: data.name, traces: new Map(), startedAt: at });
    if (type === 'job.started')
      Object.assign(this.open.get(data.launch) ?? {}, { startedAt: data.started_at });
    if (type === 'launch.sampled') this.add(data.launch, data);
    if (type === 'launch.ended') this.open.delete(data.launch);
  }

  private add(number: number, sample: UsageSample): void {
    const launch = this.open.get(number);
    if (!launch) return;
    if (!launch.last) this.launches.push(launch);
    const usage = usageBetween(launch.last, sample);
    launch.last = sample;
    for (const figure of Object.keys(usage) as (keyof CurrentUsage)[]) {
      const value = usage[figure];
      if (value === null) continue;
      const trace = launch.traces.get(figure) ?? new Trace();
      launch.traces.set(figure, trace);
      trace.add(launch.startedAt - this.createdAt + sample.elapsed_ms, value);
      if (trace.x.length > MAX_POINTS) trace.thin();
    }
  }
}
