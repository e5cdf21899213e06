/** A script may print at every step. Nobody asked for those lines to be recorded, so they must not swell the ledger. */
import type { Point } from '../values.js';

export const UNTHINNED_POINTS = 10_000;
const POINTS_PER_READ = 100;

/** Keeps evenly spaced points of each curve, and its last one. */
export function thinned<Each extends Point>(points: readonly Each[]): Each[] {
  const curves = new Map<string, Each[]>();
  for (const point of points) {
    const names = point.values.map(([name]) => name).join();
    if (!curves.get(names)?.push(point)) curves.set(names, [point]);
  }
  const kept = new Set(
    [...curves.values()].flatMap((curve) => {
      const stride = Math.ceil(curve.length / POINTS_PER_READ);
      return curve.filter((_point, index) => (curve.length - 1 - index) % stride === 0);
    }),
  );
  return points.filter((point) => kept.has(point));
}
