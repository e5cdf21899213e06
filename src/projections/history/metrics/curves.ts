/** A run's metrics as curves, in bounded memory. */
import type { LedgerEvent } from '../../../events/vocabulary.js';
import { Restarts, type Origin } from './restarts.js';
import { Trace, type Points } from './trace.js';

export const CURVE_LIMITS = { points: 2_000_000, names: 200 };

/** Thinning a trace of fewer points would gain too little. */
const SHORTEST_THINNED = 16;

/** What one launch reported under one name. */
interface Piece extends Origin {
  readonly name: string;
  readonly stepped: boolean;
  readonly trace: Trace;
}

export interface Curve {
  readonly stage: string;
  readonly name: string;
  /** If not, x counts the reports of a launch. */
  readonly stepped: boolean;
  /** In the order of x, like each stretch that was superseded. */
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
  /** Whether some names were left out, for being too many. */
  overflowed = false;
  private held = 0;
  private readonly names = new Set<string>();
  private readonly pieces = new Map<string, Piece>();
  private readonly restarts = new Restarts();

  constructor(private mostPoints = CURVE_LIMITS.points) {}

  see(event: LedgerEvent): void {
    if (event.type !== 'stage.metric') return this.restarts.see(event);
    const { stage, launch, step } = event.data;
    const stepped = step !== null;
    for (const [name, value] of Object.entries(event.data.values)) {
      const key = `${launch}${stepped ? '+' : '-'}${name}`;
      const piece = this.pieces.get(key) ?? this.begin(key, event, { stage, launch, name, stepped });
      if (!piece) continue;
      const { trace } = piece;
      this.held -= trace.x.length;
      trace.add(step ?? trace.added + 1, Number(value));
      this.held += trace.x.length;
    }
    if (this.held > this.mostPoints) this.thin();
  }

  /** In the order in which they began. */
  curves(): Curve[] {
    const curves = new Map<string, Curve>();
    for (const piece of this.pieces.values()) {
      const { stage, name, stepped, trace } = piece;
      const key = JSON.stringify([stage, name, stepped]);
      const empty = { standing: { x: [], y: [] }, superseded: [], reached: new Map(), reported: 0, kept: 0 };
      const curve: Curve = curves.get(key) ?? { stage, name, stepped, ...empty };
      curves.set(key, curve);
      this.extend(curve, piece);
      curve.reported += trace.added;
      curve.kept += trace.x.length;
    }
    return [...curves.values()].map((curve) => ({ ...curve, standing: sorted(curve.standing) }));
  }

  private extend({ standing, superseded, reached }: Curve, piece: Piece): void {
    const { name, launch, stepped, trace } = piece;
    const limit = this.restarts.supersededFrom(piece, name);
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

  private begin(
    key: string,
    event: LedgerEvent<'stage.metric'>,
    of: Omit<Piece, 'trace'>,
  ): Piece | undefined {
    if (this.names.size >= CURVE_LIMITS.names && !this.names.has(of.name)) {
      this.overflowed = true;
      return undefined;
    }
    this.names.add(of.name);
    this.restarts.see({ ...event, data: { ...event.data, values: { [of.name]: 0 } } });
    const piece = { ...of, trace: new Trace() };
    this.pieces.set(key, piece);
    return piece;
  }

  private thin(): void {
    const traces = [...this.pieces.values()].map(({ trace }) => trace);
    const longest = traces.reduce((most, { x }) => Math.max(most, x.length), SHORTEST_THINNED);
    for (const trace of traces) if (trace.x.length > longest / 2) trace.thin();
    this.held = traces.reduce((total, { x }) => total + x.length, 0);
    // So many short traces cannot be made to fit, and must not be gone through at every event.
    if (this.held > this.mostPoints) this.mostPoints = 2 * this.held;
  }
}
