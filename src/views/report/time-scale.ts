/** Places wall times along a timeline. A long idle gap is compressed, or a weekend would hide the work. */

export interface Interval {
  readonly from: number;
  readonly to: number;
}

/** A gap longer than MAX_GAP is drawn as CUT_GAP. Both are fractions of the busy time. */
const MAX_GAP = 0.5;
const CUT_GAP = 0.06;
const MAX_TICKS = 8;
const TICK_SECONDS = [
  0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200,
];
const DAY_MS = 86_400_000;

export class TimeScale {
  readonly cuts: Interval[];
  private readonly whole: Interval;
  private readonly cutMs: number;

  /** `busy` must not be empty. */
  constructor(busy: readonly Interval[]) {
    const ordered = busy.toSorted((left, right) => left.from - right.from);
    const from = ordered[0]?.from ?? 0;
    const gaps: Interval[] = [];
    let to = from;
    for (const each of ordered) {
      if (each.from > to) gaps.push({ from: to, to: each.from });
      to = Math.max(to, each.to);
    }
    const busyMs = Math.max(
      1,
      gaps.reduce((left, gap) => left - (gap.to - gap.from), to - from),
    );
    this.whole = { from, to: Math.max(to, from + 1) };
    this.cuts = gaps.filter((gap) => gap.to - gap.from > MAX_GAP * busyMs);
    this.cutMs = busyMs * Math.min(CUT_GAP, MAX_GAP / this.cuts.length);
  }

  /** Returns a time's position, from 0 to 1. */
  position(at: number): number {
    return this.shownMs(at) / this.shownMs(this.whole.to);
  }

  /** Round times since the start, none of them inside a cut. */
  ticks(): { at: number; elapsedMs: number }[] {
    const minStepMs = this.shownMs(this.whole.to) / MAX_TICKS;
    const stepMs =
      TICK_SECONDS.map((seconds) => 1000 * seconds).find((ms) => ms >= minStepMs) ??
      Math.ceil(minStepMs / DAY_MS) * DAY_MS;
    const { from: start, to: end } = this.whole;
    const ticks = [];
    for (const [index, from] of [start, ...this.cuts.map(({ to }) => to)].entries()) {
      const to = this.cuts[index]?.from ?? end;
      for (let ms = Math.ceil((from - start) / stepMs) * stepMs; start + ms <= to; ms += stepMs) {
        const last: number = ticks.at(-1)?.at ?? -Infinity;
        if (this.shownMs(start + ms) - this.shownMs(last) > 0.8 * stepMs)
          ticks.push({ at: start + ms, elapsedMs: ms });
      }
    }
    return ticks;
  }

  private shownMs(at: number): number {
    return this.cuts.reduce((shown, { from, to }) => {
      const passed = Math.min(1, Math.max(0, (at - from) / (to - from)));
      return shown - passed * (to - from - this.cutMs);
    }, at - this.whole.from);
  }
}
