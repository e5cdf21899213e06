/** Multiplies two thin matrices one row at a time, so that the whole product is never in memory. */

/** left[rows x rank] x right[rank x cols], both row-major. */
export interface LowRank {
  readonly left: Float32Array;
  readonly right: Float32Array;
  readonly rank: number;
  readonly cols: number;
}

function transpose(values: Float32Array, cols: number): Float32Array {
  const rows = values.length / cols;
  return values.map((_, index) => values[(index % rows) * cols + Math.floor(index / rows)] ?? NaN);
}

export function transposeProduct({ left, right, rank, cols }: LowRank): LowRank {
  return { left: transpose(right, cols), right: transpose(left, rank), rank, cols: left.length / rank };
}

/** Fills `out[cols]` with one row, summed in f64. */
export function multiplyRow({ left, right, rank, cols }: LowRank, row: number, out: Float64Array): void {
  const weightOf = (term: number) => left[row * rank + term] ?? NaN;
  out.fill(0);
  let term = 0;
  // Adding four terms per pass saves three of every four loads and stores of `out`.
  for (; term + 4 <= rank; term += 4) {
    const [w0, w1, w2, w3] = [weightOf(term), weightOf(term + 1), weightOf(term + 2), weightOf(term + 3)];
    for (let col = 0, at = term * cols; col < cols; col++, at++) {
      const near = w0 * (right[at] ?? NaN) + w1 * (right[at + cols] ?? NaN);
      const far = w2 * (right[at + 2 * cols] ?? NaN) + w3 * (right[at + 3 * cols] ?? NaN);
      out[col] = (out[col] ?? NaN) + (near + far);
    }
  }
  for (; term < rank; term++) {
    const weight = weightOf(term);
    for (let col = 0; col < cols; col++)
      out[col] = (out[col] ?? NaN) + weight * (right[term * cols + col] ?? NaN);
  }
}

/** Returns the sum of the magnitudes of one element's terms. Their rounding error is proportional to it. */
export function magnitudeAt({ left, right, rank, cols }: LowRank, row: number, col: number): number {
  let total = 0;
  for (let term = 0; term < rank; term++) {
    total += Math.abs((left[row * rank + term] ?? NaN) * (right[term * cols + col] ?? NaN));
  }
  return total;
}
