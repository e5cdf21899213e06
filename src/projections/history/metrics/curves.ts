/** A run's metrics as curves, in bounded memory. */
import type { LedgerEvent } from '../../../events/vocabulary.js';
import { metricRank } from '../../reported/headline.js';
import { seriesKey, seriesNames, seriesOf } from '../../reported/series.js';
import { Restarts, type ReportingLaunch } from './restarts.js';
import { Trace, type Points } from './trace.js';

export const CURVE_LIMITS = { points: 2_000_000, names: 200 };

/** Thinning a trace with fewer points would save too little. */
const MIN_THINNED_POINTS = 16;

/** What one launch reported of one series, up to a purge. */
interface Segment extends ReportingLaunch {
  readonly series: string;
  readonly stepped: boolean;
  readonly trace: Trace;
}

export interface Curve {
  readonly stage: string;
  readonly name: string;
  /** Whether x is the step. If not, x counts a launch's reports. */
  readonly stepped: boolean;
  /** The points that still count, sorted by x. So is each superseded segment. */
  readonly standing: Points;
  readonly superseded: Points[];
  /** Only if `standing` was smoothed for a screen: the values as they were reported. */
  readonly unsmoothed?: Points;
  /** The x that each launch reached. */
  readonly reached: Map<number, number>;
  reported: number;
  kept: number;
}

export function sorted(points: Points): Points {
  const { x, y, at } = points;
  if (x.every((value, index) => value >= (x[index - 1] ?? value))) return points;
  const order = [...x.keys()].sort((left, right) => (x[left] ?? 0) - (x[right] ?? 0));
  const inOrder = (values: number[]): number[] => order.map((index) => values[index] ?? 0);
  return { x: inOrder(x), y: inOrder(y), ...(at && { at: inOrder(at) }) };
}

export class Curves {
  /** Whether some metrics were left out because there were too many names. */
  overflowed = false;
  /** How many points it holds. */
  pointCount = 0;
  /** The rank of each series that is held. */
  private readonly ranks = new Map<string, number>();
  private worstRank = -Infinity;
  /** How often each writer has purged. */
  private readonly purges = new Map<string | undefined, number>();
  private readonly segments = new Map<string, Segment>();
  private readonly restarts = new Restarts();

  constructor(
    private maxPoints = CURVE_LIMITS.points,
    private readonly keepsTimes = false,
  ) {}

  see(event: LedgerEvent): void {
    if (event.type === 'metrics.purged')
      this.purges.set(event.data.writer, (this.purges.get(event.data.writer) ?? 0) + 1);
    if (event.type !== 'stage.metric') return this.restarts.see(event);
    const { launch, step, writer } = event.data;
    const stretch = `${launch}.${this.purges.get(writer) ?? 0}${step === null ? '-' : '+'}`;
    for (const [name, value] of Object.entries(event.data.values)) {
      const key = stretch + seriesKey(name, writer);
      const segment = this.segments.get(key) ?? this.begin(key, event, name);
      if (!segment) continue;
      const { trace } = segment;
      this.pointCount -= trace.x.length;
      trace.add(step ?? trace.added + 1, Number(value), event.at);
      this.pointCount += trace.x.length;
    }
    if (this.pointCount > this.maxPoints) this.thin();
  }

  /** Returns the curves in the order in which they began. */
  curves(): Curve[] {
    const curves = new Map<string, Curve>();
    const names = this.namesByStage();
    for (const segment of this.segments.values()) {
      const { stage, series, stepped, trace } = segment;
      const name = names.get(stage)?.get(series) ?? series;
      const key = JSON.stringify([stage, name, stepped]);
      const empty = { standing: this.noPoints(), superseded: [], reached: new Map(), reported: 0, kept: 0 };
      const curve: Curve = curves.get(key) ?? { stage, name, stepped, ...empty };
      curves.set(key, curve);
      this.extend(curve, segment);
      curve.reported += trace.added;
      curve.kept += trace.x.length;
    }
    return [...curves.values()].map((curve) => ({ ...curve, standing: sorted(curve.standing) }));
  }

  private noPoints(): Points {
    return { x: [], y: [], ...(this.keepsTimes && { at: [] }) };
  }

  private namesByStage(): Map<string, Map<string, string>> {
    const keys = new Map<string, Set<string>>();
    for (const { stage, series } of this.segments.values())
      keys.set(stage, (keys.get(stage) ?? new Set<string>()).add(series));
    return new Map([...keys].map(([stage, each]) => [stage, seriesNames(each)]));
  }

  private extend({ standing, superseded, reached }: Curve, segment: Segment): void {
    const { series, launch, stepped, trace } = segment;
    const limit = this.restarts.supersededFrom(segment, series);
    const before = stepped ? 0 : (standing.x.at(-1) ?? 0);
    const lost = this.noPoints();
    trace.x.forEach((x, index) => {
      const points = (stepped ? x : 0) < limit ? standing : lost;
      points.x.push(before + x);
      points.y.push(trace.y[index] ?? NaN);
      points.at?.push(trace.at?.[index] ?? 0);
    });
    if (lost.x.length > 0) superseded.push(sorted(lost));
    reached.set(launch, before + (trace.x.at(-1) ?? 0));
  }

  private begin(key: string, event: LedgerEvent<'stage.metric'>, name: string): Segment | undefined {
    const series = seriesKey(name, event.data.writer);
    if (!this.admit(series)) return undefined;
    this.restarts.see({ ...event, data: { ...event.data, values: { [name]: 0 } } });
    const { stage, launch, step } = event.data;
    const trace = new Trace(this.noPoints().at);
    const segment = { stage, launch, seq: event.seq, series, stepped: step !== null, trace };
    this.segments.set(key, segment);
    return segment;
  }

  /** When there are too many series, a more telling one takes the place of the least telling. */
  private admit(series: string): boolean {
    if (this.ranks.has(series)) return true;
    const rank = metricRank(seriesOf(series).name);
    if (this.ranks.size >= CURVE_LIMITS.names) {
      this.overflowed = true;
      if (rank >= this.worstRank) return false;
      const [dropped = ''] = [...this.ranks].findLast(([, each]) => each === this.worstRank) ?? [];
      this.ranks.delete(dropped);
      for (const [key, segment] of this.segments) {
        if (segment.series !== dropped) continue;
        this.pointCount -= segment.trace.x.length;
        this.segments.delete(key);
      }
    }
    this.ranks.set(series, rank);
    this.worstRank = Math.max(...this.ranks.values());
    return true;
  }

  private thin(): void {
    const traces = [...this.segments.values()].map(({ trace }) => trace);
    const longest = traces.reduce((max, { x }) => Math.max(max, x.length), MIN_THINNED_POINTS);
    for (const trace of traces) if (trace.x.length > longest / 2) trace.thin();
    this.pointCount = traces.reduce((total, { x }) => total + x.length, 0);
    // Many short traces cannot be thinned to fit. Raise the limit, to avoid trying again at every event.
    if (this.pointCount > this.maxPoints) this.maxPoints = 2 * this.pointCount;
  }
}
