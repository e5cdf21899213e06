/** A run's metrics as curves, in bounded memory. */
import type { LedgerEvent } from '../../../events/vocabulary.js';
import { Restarts, type ReportingLaunch } from './restarts.js';
import { Trace, type Points } from './trace.js';

export const CURVE_LIMITS = { points: 2_000_000, names: 200 };

/** Thinning a trace with fewer points would save too little. */
const MIN_THINNED_POINTS = 16;

/** What one launch reported under one name. */
interface Segment extends ReportingLaunch {
  readonly name: string;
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
  /** The x that each launch reached. */
  readonly reached: Map<number, number>;
  reported: number;
  kept: number;
}

function sorted(points: Points): Points {
  const { x, y } = points;
  if (x.every((value, index) => value >= (x[index - 1] ?? value))) return points;
  const order = [...x.keys()].sort((left, right) => (x[left] ?? 0) - (x[right] ?? 0));
  return { x: order.map((index) => x[index] ?? 0), y: order.map((index) => y[index] ?? 0) };
}

export class Curves {
  /** Whether some metrics were left out because there were too many names. */
  overflowed = false;
  private pointCount = 0;
  private readonly names = new Set<string>();
  private readonly segments = new Map<string, Segment>();
  private readonly restarts = new Restarts();

  constructor(private maxPoints = CURVE_LIMITS.points) {}

  see(event: LedgerEvent): void {
    if (event.type !== 'stage.metric') return this.restarts.see(event);
    const { launch, step } = event.data;
    for (const [name, value] of Object.entries(event.data.values)) {
      const key = `${launch}${step === null ? '-' : '+'}${name}`;
      const segment = this.segments.get(key) ?? this.begin(key, event, name);
      if (!segment) continue;
      const { trace } = segment;
      this.pointCount -= trace.x.length;
      trace.add(step ?? trace.added + 1, Number(value));
      this.pointCount += trace.x.length;
    }
    if (this.pointCount > this.maxPoints) this.thin();
  }

  /** Returns the curves in the order in which they began. */
  curves(): Curve[] {
    const curves = new Map<string, Curve>();
    for (const segment of this.segments.values()) {
      const { stage, name, stepped, trace } = segment;
      const key = JSON.stringify([stage, name, stepped]);
      const empty = { standing: { x: [], y: [] }, superseded: [], reached: new Map(), reported: 0, kept: 0 };
      const curve: Curve = curves.get(key) ?? { stage, name, stepped, ...empty };
      curves.set(key, curve);
      this.extend(curve, segment);
      curve.reported += trace.added;
      curve.kept += trace.x.length;
    }
    return [...curves.values()].map((curve) => ({ ...curve, standing: sorted(curve.standing) }));
  }

  private extend({ standing, superseded, reached }: Curve, segment: Segment): void {
    const { name, launch, stepped, trace } = segment;
    const limit = this.restarts.supersededFrom(segment, name);
    const before = stepped ? 0 : (standing.x.at(-1) ?? 0);
    const lost: Points = { x: [], y: [] };
    trace.x.forEach((x, index) => {
      const points = (stepped ? x : 0) < limit ? standing : lost;
      points.x.push(before + x);
      points.y.push(trace.y[index] ?? NaN);
    });
    if (lost.x.length > 0) superseded.push(sorted(lost));
    reached.set(launch, before + (trace.x.at(-1) ?? 0));
  }

  private begin(key: string, event: LedgerEvent<'stage.metric'>, name: string): Segment | undefined {
    if (this.names.size >= CURVE_LIMITS.names && !this.names.has(name)) {
      this.overflowed = true;
      return undefined;
    }
    this.names.add(name);
    this.restarts.see({ ...event, data: { ...event.data, values: { [name]: 0 } } });
    const { stage, launch, step } = event.data;
    const segment = { stage, launch, name, stepped: step !== null, trace: new Trace() };
    this.segments.set(key, segment);
    return segment;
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
