/** A track is the succession of bars that one loop draws, such as one for each epoch. It counts their steps as one run. */
import type { Point } from '../values.js';
import type { Frame } from './frames.js';
import { toNumber, type Values } from './numbers.js';

const MAX_NAMES = 16;
/** A bar may be redrawn at every step. After this many points, a track gives one a second. */
const UNTHINNED_POINTS = 1000;
/** Ranks that share a log draw their bars a little out of step. */
const MAX_LAG_SECONDS = 2;

/** It is stored in `log.read` events, so it holds only JSON, and values are text. */
export interface Track {
  readonly kind: string;
  /** The current bar. */
  bar: { done: number; readonly first: number; total: number | null; seconds: number; epoch: number | null };
  /** The steps before the current bar. */
  base: number;
  /** The number of the first epoch, 0 or 1. */
  origin: number | null;
  /** Whether a bar covers just the epoch that it names. Null until that is known. */
  isPerEpoch: boolean | null;
  /** Whether the script sets its values after it moves the bar. Null until it has shown any. */
  setsLate: boolean | null;
  /** The values that the current bar shows. */
  shown: [string, string][];
  /** The last point of each name: its value and step. */
  given: [string, string, number][];
  points: number;
  /** The `base` and `seconds` of the last point. */
  givenAt: string;
}

export function newTrack(kind: string, frame: Frame, before: Pick<Track, 'base' | 'origin'>): Track {
  return {
    kind,
    bar: barOf(frame),
    ...before,
    isPerEpoch: frame.epoch ? true : null,
    setsLate: null,
    shown: [],
    given: [],
    points: 0,
    givenAt: '',
  };
}

function barOf({ done, total, seconds, epoch }: Frame): Track['bar'] {
  return { done, first: done, total, seconds, epoch: epoch?.number ?? null };
}

export const stepOf = ({ base, bar }: Track): number => base + bar.done;

/** The step at which an epoch has just ended. With `leave=False`, its own bar is not drawn at its total. */
export function stepAtEpochEnd({ base, bar, isPerEpoch }: Track): number {
  return base + (isPerEpoch ? (bar.total ?? bar.done) : bar.done);
}

export function startsAnotherBar({ bar, shown }: Track, frame: Frame): boolean {
  if (frame.total !== bar.total || frame.seconds < bar.seconds - MAX_LAG_SECONDS) return true;
  return frame.done === 0 && (bar.done > 0 || (shown.length > 0 && frame.values.length === 0));
}

/** Returns the shown values that have changed since their last point, and notes them as given. */
function takePoint(track: Track, step: number): Point[] {
  const given = new Map(track.given.map((each) => [each[0], each]));
  const values: Values = [];
  for (const [name, value] of track.shown) {
    const [, last, at = -1] = given.get(name) ?? [];
    if (value === last || step <= at || (last === undefined && given.size >= MAX_NAMES)) continue;
    given.set(name, [name, value, step]);
    values.push([name, toNumber(value)]);
  }
  if (values.length === 0) return [];
  Object.assign(track, { given: [...given.values()], points: track.points + 1, givenAt: momentOf(track) });
  return [{ step, values }];
}

const momentOf = ({ base, bar }: Track): string => `${base} ${bar.seconds}`;

/** Ends the current bar. tqdm skips drawings, so one that was replaced is taken to have reached its total. */
export function endBar(track: Track, isReplaced: boolean): Point[] {
  const { done, total } = track.bar;
  if (done === 0 && track.shown.length === 0) return [];
  const next = Math.min(total ?? Infinity, done + Number(!track.setsLate));
  const reached = track.base + (isReplaced ? (total ?? done) : next);
  const points = takePoint(track, reached);
  track.base = reached;
  return points;
}

export function beginBar(track: Track, frame: Frame): void {
  if (track.base > 0) track.isPerEpoch ??= true;
  Object.assign(track, { bar: barOf(frame), shown: [] });
}

/** Follows a drawing of the current bar. `outerSteps` is how far an enclosing bar has come, in its own steps. */
export function advance(track: Track, frame: Frame, outerSteps: number): Point[] {
  const { bar } = track;
  const { done, seconds, total, epoch } = frame;
  if (done < bar.done) return [];
  const hasMoved = done > bar.done;
  if (epoch) {
    track.origin = Math.min(track.origin ?? 1, epoch.number);
    if (bar.epoch !== null && bar.epoch !== epoch.number && done > 0) track.isPerEpoch = false;
  }
  const epochsBefore = epoch && track.isPerEpoch ? epoch.number - (track.origin ?? 1) : outerSteps;
  // A resumed script's first bar is not its first epoch.
  if (done === bar.first) track.base = Math.max(track.base, epochsBefore * (total ?? 0));
  Object.assign(bar, { done, seconds, epoch: epoch?.number ?? null });
  if (frame.values.length === 0) return [];
  track.setsLate ??= done > bar.first;
  track.shown = frame.values.slice(0, MAX_NAMES).map(([name, value]) => [name, String(value)]);
  const isThinned = track.points >= UNTHINNED_POINTS && track.givenAt === momentOf(track) && done !== total;
  // In a `for` loop the count lags behind the values, and matches them only in the drawing that moves it.
  return (track.setsLate || hasMoved) && !isThinned ? takePoint(track, stepOf(track)) : [];
}
