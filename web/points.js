/** Decodes a line's points, and downsamples them to about one bucket per pixel. */

/** @typedef {{ x: Float64Array, y: Float64Array }} Points */
/** @typedef {{ from: number, to: number }} Range */
/** @typedef {(number | null)[]} Column */
/** @typedef {{ x: number[], mean: Column, min: Column, max: Column, notFinite: number[] }} Buckets */

/**
 * @param {string} packed
 * @returns {Promise<Points>}
 */
export async function unpackPoints(packed) {
  const text = atob(packed);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  const inflated = new Blob([bytes]).stream().pipeThrough(new DecompressionStream('deflate'));
  const doubles = new Float64Array(await new Response(inflated).arrayBuffer());
  const x = doubles.subarray(0, doubles.length / 2);
  for (let index = 1; index < x.length; index++) x[index] = (x[index] ?? 0) + (x[index - 1] ?? 0);
  return { x, y: doubles.subarray(x.length) };
}

/**
 * @param {Float64Array} sorted
 * @param {(value: number) => boolean} isBefore
 */
function countBefore(sorted, isBefore) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (isBefore(sorted[middle] ?? 0)) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * @param {Buckets} buckets
 * @param {Points} points
 * @param {number} first
 * @param {number} end
 */
function addBucket(buckets, { x, y }, first, end) {
  let [sum, finite, min, max] = [0, 0, Infinity, -Infinity];
  for (let index = first; index < end; index++) {
    const value = y[index] ?? NaN;
    if (!Number.isFinite(value)) continue;
    sum += value / (end - first);
    finite++;
    if (value < min) min = value;
    if (value > max) max = value;
  }
  const middle = x[(first + end) >>> 1] ?? 0;
  buckets.x.push(middle);
  buckets.mean.push(finite > 0 ? Math.min(max, Math.max(min, sum * ((end - first) / finite))) : null);
  buckets.min.push(finite > 0 ? min : null);
  buckets.max.push(finite > 0 ? max : null);
  if (finite < end - first) buckets.notFinite.push(middle);
}

/**
 * Groups the points in a range into about `count` buckets, or one per x if that is fewer. The point
 * just outside each end is included, so that the line reaches the edge.
 * @param {Points} points
 * @param {Range} range
 * @param {number} count
 */
export function bucketed(points, { from, to }, count) {
  const { x } = points;
  const [start, stop] = [countBefore(x, (value) => value < from), countBefore(x, (value) => value <= to)];
  const width = stop - start > count ? (to - from) / count : 0;
  /** @type {Buckets} */
  const buckets = { x: [], mean: [], min: [], max: [], notFinite: [] };
  if (start > 0 && start < x.length) addBucket(buckets, points, start - 1, start);
  for (let first = start; first < stop;) {
    const last = Math.min(to, (x[first] ?? 0) + width);
    const end = countBefore(x, (value) => value <= last);
    addBucket(buckets, points, first, end);
    first = end;
  }
  if (stop > 0 && stop < x.length) addBucket(buckets, points, stop, stop + 1);
  return buckets;
}
