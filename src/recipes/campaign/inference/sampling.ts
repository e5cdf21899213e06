/** Samples a token from logits. The same seed and logits always give the same token. */
import { hash } from 'node:crypto';

const DRAW_BYTES = 6;

export interface Sampling {
  readonly temperature: number;
  readonly topP: number;
  readonly seed: number;
}

/** A number in [0, 1). */
function drawAt(seed: number, position: number): number {
  return hash('sha256', `${seed}:${position}`, 'buffer').readUIntBE(0, DRAW_BYTES) / 256 ** DRAW_BYTES;
}

function likeliest(logits: Float32Array): number {
  let best = 0;
  for (let token = 1; token < logits.length; token++)
    if ((logits[token] ?? 0) > (logits[best] ?? 0)) best = token;
  return best;
}

/** Returns the first index at which the running sum exceeds this share of the total. */
function indexOfShare(weights: Float64Array, share: number): number {
  let left = share * weights.reduce((sum, weight) => sum + weight, 0);
  const index = weights.findIndex((weight) => (left -= weight) < 0);
  return index >= 0 ? index : weights.findLastIndex((weight) => weight > 0);
}

/** Keeps the fewest tokens that have `topP` of the weight, and any that tie with the last of them. */
function nucleus(weights: Float64Array, topP: number): Float64Array {
  const falling = weights.toSorted().reverse();
  const cutoff = falling[indexOfShare(falling, topP)] ?? 0;
  return weights.map((weight) => (weight >= cutoff ? weight : 0));
}

/** `position` gives each token of a text its own random draw. */
export function chooseToken(
  logits: Float32Array,
  { temperature, topP, seed }: Sampling,
  position: number,
): number {
  const best = likeliest(logits);
  if (temperature === 0) return best;
  const peak = logits[best] ?? 0;
  const weights = new Float64Array(logits).map((logit) => Math.exp((logit - peak) / temperature));
  return indexOfShare(topP < 1 ? nucleus(weights, topP) : weights, drawAt(seed, position));
}
