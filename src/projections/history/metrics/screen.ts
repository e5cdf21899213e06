/** Prepares a curve for a screen: against steps or time, smoothed, and with few enough points to draw at once. */
import { sorted, type Curve } from './curves.js';
import type { Points } from './trace.js';

/** The intervals across a chart. Each keeps at most its minimum, its maximum and a value that is not finite. */
const INTERVALS = 2000;
/** The same for what lies on either side of the range that is looked at. */
const INTERVALS_ASIDE = 200;

export interface Drawing {
  /** If set, x is the milliseconds since this wall time. The curve must have kept its times. */
  readonly since?: number;
  readonly smoothing?: number;
  /** The range of x that is looked at. */
  readonly from?: number;
  readonly to?: number;
}

/** An exponential moving average without the bias towards zero at its start, as in TensorBoard. */
export function smoothed(values: readonly number[], weight: number): number[] {
  let [sum, total] = [0, 0];
  return values.map((value) => {
    if (!Number.isFinite(value)) return value;
    sum = sum * weight + value * (1 - weight);
    total = total * weight + (1 - weight);
    return sum / total;
  });
}

/** The indexes to keep of those from `start` to before `end`, in order. The first and the last are among them. */
function keptIndexes({ x, y }: Points, start: number, end: number, intervals: number): number[] {
  if (end - start <= 2 * intervals) return Array.from({ length: end - start }, (_, index) => start + index);
  const [left = 0, right = 0] = [x[start], x[end - 1]];
  const width = (right - left) / intervals || 1;
  const kept = new Set([start, end - 1]);
  for (let index = start; index < end;) {
    const edge = left + (Math.floor(((x[index] ?? 0) - left) / width) + 1) * width;
    let [min, max, odd, lowest, highest] = [index, index, index, Infinity, -Infinity];
    do {
      const value = y[index] ?? NaN;
      if (!Number.isFinite(value)) odd = index;
      else {
        if (value < lowest) [min, lowest] = [index, value];
        if (value > highest) [max, highest] = [index, value];
      }
    } while (++index < end && (x[index] ?? 0) < edge);
    kept.add(min).add(max);
    if (!Number.isFinite(y[odd])) kept.add(odd);
  }
  return [...kept].sort((first, second) => first - second);
}

function drawnPoints(given: Points, { since, smoothing, from = -Infinity, to = Infinity }: Drawing): Points {
  const y = smoothing ? smoothed(given.y, smoothing) : given.y;
  const times = since === undefined ? undefined : given.at?.map((at) => at - since);
  const points = times ? sorted({ x: times, y }) : { x: given.x, y };
  const start = points.x.findLastIndex((x) => x < from) + 1;
  const end = Math.max(start, points.x.findLastIndex((x) => x <= to) + 1);
  const kept = [
    ...keptIndexes(points, 0, start, INTERVALS_ASIDE),
    ...keptIndexes(points, start, end, INTERVALS),
    ...keptIndexes(points, end, y.length, INTERVALS_ASIDE),
  ];
  return { x: kept.map((index) => points.x[index] ?? 0), y: kept.map((index) => points.y[index] ?? NaN) };
}

export function drawnCurve(curve: Curve, drawing: Drawing): Curve {
  const standing = drawnPoints(curve.standing, drawing);
  const superseded = curve.superseded.map((points) => drawnPoints(points, drawing));
  return {
    ...curve,
    standing,
    superseded,
    ...(drawing.smoothing && { unsmoothed: drawnPoints(curve.standing, { ...drawing, smoothing: 0 }) }),
    // What each launch reached is a step, and means nothing on an axis of time.
    reached: drawing.since === undefined ? curve.reached : new Map<number, number>(),
    kept: superseded.reduce((total, { x }) => total + x.length, standing.x.length),
  };
}
