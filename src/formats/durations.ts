/** Durations as people write them. */

const UNITS: readonly (readonly [RegExp, number])[] = [
  [/^ms$/, 1],
  [/^(s|secs?|seconds?)$/, 1000],
  [/^(m|mins?|minutes?)$/, 60_000],
  [/^(h|hrs?|hours?)$/, 3_600_000],
  [/^(d|days?)$/, 86_400_000],
];
const TERM = /(\d+(?:\.\d+)?)\s*([a-z]+)\s*/gy;
/** `[days-]hours:minutes:seconds`, as batch schedulers write it. */
const CLOCK = /^(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)$/;

/** Parses `90s`, `1.5h`, `1h 30m` or `08:00:00` into milliseconds. Returns undefined for anything else. */
export function parseDuration(written: string): number | undefined {
  const text = written.trim().toLowerCase().replace(CLOCK, '0$1d $2h $3m $4s');
  let total = 0;
  let consumed = 0;
  for (const [term, amount, unit = ''] of text.matchAll(TERM)) {
    const scale = UNITS.find(([names]) => names.test(unit))?.[1];
    if (scale === undefined) return undefined;
    total += Number(amount) * scale;
    consumed += term.length;
  }
  return consumed > 0 && consumed === text.length ? Math.round(total) : undefined;
}
