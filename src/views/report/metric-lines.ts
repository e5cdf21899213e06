/** Sorts a run's curves by metric, and joins those of stages that continue one another. */
import type { Curve } from '../../projections/history/metrics/curves.js';
import { familyOf } from '../../projections/history/stage-names.js';

const LEADING = [/^(train[/_.])?loss$/i, /loss$/i, /(reward|perplexity|accuracy)$/i, /(^lr|_rate|_norm)$/i];

export function byInterest(left: string, right: string): number {
  const rank = (name: string): number => [...LEADING, /^/].findIndex((pattern) => pattern.test(name));
  return rank(left) - rank(right);
}

function continues(earlier: Curve, curve: Curve): boolean {
  return (
    curve.stepped &&
    earlier.stepped &&
    familyOf(curve.stage) === familyOf(earlier.stage) &&
    (curve.standing.x[0] ?? Infinity) > (earlier.standing.x.at(-1) ?? -Infinity)
  );
}

function joined(earlier: Curve, curve: Curve): Curve {
  return {
    ...curve,
    stage: familyOf(curve.stage),
    standing: {
      x: earlier.standing.x.concat(curve.standing.x),
      y: earlier.standing.y.concat(curve.standing.y),
    },
    superseded: [...earlier.superseded, ...curve.superseded],
    reached: new Map([...earlier.reached, ...curve.reached]),
    reported: earlier.reported + curve.reported,
    kept: earlier.kept + curve.kept,
  };
}

/** `train[64]` and `train[128]` become one curve if the second goes on from the first, and stay two in a sweep. */
export function curvesByName(curves: readonly Curve[]): Map<string, Curve[]> {
  const byName = new Map<string, Curve[]>();
  for (const curve of curves) {
    const named = byName.get(curve.name) ?? [];
    const earlier = named.at(-1);
    if (earlier && continues(earlier, curve)) named.splice(-1, 1, joined(earlier, curve));
    else named.push(curve);
    byName.set(curve.name, named);
  }
  return byName;
}
