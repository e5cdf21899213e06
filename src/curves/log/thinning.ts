/** A script may print at every step. Nobody asked for those lines to be recorded, so they must not swell the ledger. */
import type { Point } from '../values.js';

const UNTHINNED_POINTS = 10_000;
const MAX_CURVES = 32;

/**
 * Keeps evenly spaced points of each curve, and its last one. The spacing grows with the launch's `count` of points,
 * so each tenfold of that adds about 23,000.
 */
export function thinned<Each extends Point & { readonly writer: string }>(
  points: readonly Each[],
  count: number,
): Each[] {
  const stride = Math.ceil(count / UNTHINNED_POINTS);
  if (stride <= 1) return [...points];
  const curves = new Map<string, Each[]>();
  for (const point of points) {
    const names = [point.writer, ...point.values.map(([name]) => name)].join();
    // A script that makes up a name for each line has no curves to tell apart.
    const key = curves.has(names) || curves.size < MAX_CURVES ? names : '';
    if (!curves.get(key)?.push(point)) curves.set(key, [point]);
  }
  const kept = new Set(
    [...curves.values()].flatMap((curve) =>
      curve.filter((_point, index) => (curve.length - 1 - index) % stride === 0),
    ),
  );
  return points.filter((point) => kept.has(point));
}
