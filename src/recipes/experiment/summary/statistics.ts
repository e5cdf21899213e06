/** Student's paired confidence interval, as scipy.stats.ttest_rel gives it. */

export const CONFIDENCE = 0.95;
const BISECTIONS = 60;
const ROUNDING = 1e-12;

export interface Comparison {
  readonly items: number;
  readonly baseline: number;
  readonly candidate: number;
  readonly difference: number;
  /** Null when every item differs by the same amount, which gives no estimate of the spread. */
  readonly interval: readonly [low: number, high: number] | null;
}

/** P(|T| < t), where t = sqrt(degrees) * tan(angle). Abramowitz and Stegun, 26.7.3 and 26.7.4. */
function centralMass(angle: number, degrees: number): number {
  const isOdd = degrees % 2 === 1;
  let term = isOdd ? Math.cos(angle) : 1;
  let sum = 0;
  for (let power = degrees % 2; power <= degrees - 2; power += 2) {
    sum += term;
    term *= (Math.cos(angle) ** 2 * (power + 1)) / (power + 2);
  }
  return isOdd ? (2 / Math.PI) * (angle + Math.sin(angle) * sum) : Math.sin(angle) * sum;
}

export function criticalT(degrees: number): number {
  let [low, high] = [0, Math.PI / 2];
  for (let round = 0; round < BISECTIONS; round++) {
    const middle = (low + high) / 2;
    if (centralMass(middle, degrees) < CONFIDENCE) low = middle;
    else high = middle;
  }
  return Math.sqrt(degrees) * Math.tan(low);
}

export function mean(values: readonly number[]): number {
  return values.reduce((sum, value) => sum + value, 0) / values.length;
}

/** Compares two lists that hold the scores of the same items, of which there must be at least two. */
export function comparePaired(baseline: readonly number[], candidate: readonly number[]): Comparison {
  const items = baseline.length;
  if (items < 2 || candidate.length !== items) throw new RangeError('the scores are not paired');
  const differences = candidate.map((score, index) => score - (baseline[index] ?? NaN));
  const difference = mean(differences);
  const varianceOfMean = mean(differences.map((each) => (each - difference) ** 2)) / (items - 1);
  const halfWidth = criticalT(items - 1) * Math.sqrt(varianceOfMean);
  return {
    items,
    baseline: mean(baseline),
    candidate: mean(candidate),
    difference,
    interval: halfWidth < ROUNDING ? null : [difference - halfWidth, difference + halfWidth],
  };
}
