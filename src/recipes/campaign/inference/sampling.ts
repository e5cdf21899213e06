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

// These run on the whole vocabulary for every token, where plain loops are several times faster than callbacks.

function likeliest(logits: Float32Array): number {
  let [best, highest] = [0, -Infinity];
  for (let token = 0; token < logits.length; token++) {
    const logit = logits[token] ?? 0;
    if (logit <= highest) continue;
    best = token;
    highest = logit;
  }
  return best;
}

function totalOf(weights: Float64Array): number {
  let total = 0;
  for (let index = 0; index < weights.length; index++) total += weights[index] ?? 0;
  return total;
}

/** Returns the first index at which the running sum exceeds `amount`. */
function indexOfAmount(weights: Float64Array, amount: number): number {
  for (let index = 0, left = amount; index < weights.length; index++)
    if ((left -= weights[index] ?? 0) < 0) return index;
  return weights.findLastIndex((weight) => weight > 0);
}

/** Zeroes all but the fewest tokens that have `topP` of the weight, and any that tie with the last of them. */
function keepNucleus(weights: Float64Array, topP: number): void {
  const total = totalOf(weights);
  // The tokens below this have less than the rest of the weight together, so they need no sorting.
  const floor = ((1 - topP) * total) / (2 * weights.length);
  const candidates = new Float64Array(weights.length);
  let count = 0;
  for (let token = 0; token < weights.length; token++) {
    const weight = weights[token] ?? 0;
    if (weight >= floor) candidates[count++] = weight;
  }
  const falling = candidates.subarray(0, count).sort().reverse();
  const cutoff = falling[indexOfAmount(falling, topP * total)] ?? 0;
  for (let token = 0; token < weights.length; token++) if ((weights[token] ?? 0) < cutoff) weights[token] = 0;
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
  const weights = new Float64Array(logits.length);
  for (let token = 0; token < logits.length; token++)
    weights[token] = Math.exp(((logits[token] ?? 0) - peak) / temperature);
  if (topP < 1) keepNucleus(weights, topP);
  return indexOfAmount(weights, drawAt(seed, position) * totalOf(weights));
}
