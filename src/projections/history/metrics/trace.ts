/** A series of points in arrival order, which can be thinned without losing a peak or a trough. */

export interface Points {
  readonly x: number[];
  readonly y: number[];
  /** The wall time of each point, where that is kept. */
  readonly at?: number[];
}

export class Trace implements Points {
  readonly x: number[] = [];
  readonly y: number[] = [];
  /** How many were added, whether or not they were kept. */
  added = 0;
  /** Two points are kept out of every `span`. */
  private span = 2;

  /** Pass an empty `at` to keep each point's time. */
  constructor(readonly at?: number[]) {}

  add(x: number, y: number, at = 0): void {
    const length = this.x.push(x);
    this.y.push(y);
    this.at?.push(at);
    if (this.added++ % this.span >= 2) this.cutTo(this.keepExtremes(length - 3, length, length - 3));
  }

  /** Halves the points that it holds, and the rate at which it keeps new ones. */
  thin(): void {
    const { length } = this.x;
    let kept = 0;
    for (let from = 0; from < length; from += 4)
      kept = this.keepExtremes(from, Math.min(from + 4, length), kept);
    this.cutTo(kept);
    this.span *= 2;
  }

  /** Returns a copy that can be added to without changing this one. */
  copy(): Trace {
    const { x, y, added, span } = this;
    return Object.assign(new Trace(this.at?.slice()), { x: x.slice(), y: y.slice(), added, span });
  }

  private cutTo(length: number): void {
    this.x.length = this.y.length = length;
    if (this.at) this.at.length = length;
  }

  /** Moves a range's minimum and maximum to index `to`, and returns the index after them. NaN ranks highest. */
  private keepExtremes(from: number, end: number, to: number): number {
    const { x, y, at } = this;
    const rank = (index: number): number => (Number.isNaN(y[index]) ? Infinity : (y[index] ?? 0));
    let [min, max] = [from, end - 1];
    for (let index = from; index < end; index++) {
      if (rank(index) < rank(min)) min = index;
      if (rank(index) > rank(max)) max = index;
    }
    for (const index of new Set([Math.min(min, max), Math.max(min, max)])) {
      x[to] = x[index] ?? 0;
      if (at) at[to] = at[index] ?? 0;
      y[to++] = y[index] ?? 0;
    }
    return to;
  }
}
