/** Follows a launch's log, and gives the progress of its bars and the points of its curves. */
import { stripVTControlCharacters } from 'node:util';
import type { EventData } from '../../events/vocabulary.js';
import type { Mask } from '../../formats/masking.js';
import { RESULT_WORD } from '../../projections/reported/headline.js';
import { PRINTED } from '../../projections/reported/series.js';
import type { Point } from '../values.js';
import { parseFrame, type Frame } from './frames.js';
import { newJob, noteEpoch, noteLine, startsAnotherJob, type Job } from './jobs.js';
import { toNumber, type Values } from './numbers.js';
import { epochIn, parsePrinted, type PrintedLine } from './printed.js';
import { thinned } from './thinning.js';
import {
  advance,
  beginBar,
  endBar,
  newTrack,
  startsAnotherBar,
  stepAtEpochEnd,
  stepOf,
  type Track,
} from './track.js';

const MAX_TRACKS = 6;
const MAX_DEPTH = 3;
const MAX_LINE_LENGTH = 2000;
const MAX_KIND_LENGTH = 24;
/** tqdm draws a nested bar on a lower line, and then moves the cursor back up. */
const CURSOR_UP = '\x1b[A';
const EVALUATION = /^(?:val|eval|test|predict)/i;
/** The source of lines that give an epoch and no step. No bar has this kind. */
const PER_EPOCH = 'per-epoch';
/** Nearly all other output lacks these, and is passed over at the speed of one search. */
const MAY_MATTER = new RegExp(String.raw`\[\d+(?::\d\d)+[<,]|epoch|${RESULT_WORD.source}`, 'i');

export type Progress = Pick<EventData<'stage.progress'>, 'done' | 'total' | 'unit'>;

export interface LogPoint extends Point {
  readonly writer: string;
}

/** What a later launch of the stage needs in order to continue the curves. */
interface Memory {
  /** The source of the first values. Those of any other get a writer of their own. */
  main: string | null;
  /** Each track's total when it first appeared, and the number of its first epoch. */
  tracks: { readonly kind: string; readonly total: number | null; origin: number | null }[];
  /** If printed steps start again in each epoch: the latest epoch, the steps before it, and those of one. */
  printed?: { readonly epoch: number; readonly base: number; readonly steps: number };
  /** The number of the current job, from the second on. A resumed launch continues that job. */
  job?: number;
}

/** It is stored in `log.read` events, so it holds only JSON. */
export interface ParserState {
  readonly memory: Memory;
  tracks: Track[];
  /** The kind of the track that was last drawn at each depth. */
  readonly drawn: (string | null)[];
  /** The inner track that fills each step of the outermost one. */
  filling: string | null;
  /** The progress of the outermost bar, without that track's share. */
  outer: Progress | null;
  /** Whether a printed dictionary has got its step from a bar. */
  hasCountedLines: boolean;
  /** A printed dictionary, which waits for the next drawing to learn its step. */
  waiting: [string, string][] | null;
  pointCount: number;
  /** For printed steps that start again in each epoch. */
  readonly printed: { base: number; step: number; epoch: number | null };
  job: Job;
}

export function initialState(earlier?: ParserState): ParserState {
  return {
    memory: earlier?.memory ?? { main: null, tracks: [] },
    tracks: [],
    drawn: Array<null>(MAX_DEPTH).fill(null),
    filling: null,
    outer: null,
    hasCountedLines: false,
    waiting: null,
    pointCount: 0,
    printed: { base: 0, step: 0, epoch: null },
    job: newJob(),
  };
}

/** Bars with the same first word belong to one loop. Those without a description are told apart by their total. */
function kindOf({ description, total }: Frame, depth: number): string {
  const word =
    /[a-z]+/i.exec(description.replace(/\bepoch\b/i, ''))?.[0] ?? (/epoch/i.test(description) && 'epoch');
  const kind = word ? word.slice(0, MAX_KIND_LENGTH).toLowerCase() : `bar-of-${total ?? 'any'}`;
  return depth === 0 ? kind : `${kind}.${depth}`;
}

export class LogParser {
  private points: LogPoint[] = [];
  private progress: Progress | undefined;

  constructor(readonly state: ParserState) {}

  /** Reads whole lines and drawings. */
  feed(text: string, mask: Mask): void {
    if (!this.state.waiting && !MAY_MATTER.test(text)) return;
    for (const piece of text.split(/[\r\n]+/)) {
      if (piece.length > MAX_LINE_LENGTH || (!this.state.waiting && !MAY_MATTER.test(piece))) continue;
      const plain = mask(piece.includes('\x1b') ? stripVTControlCharacters(piece) : piece).trim();
      const frame = parseFrame(plain);
      const depth = piece.split(CURSOR_UP).length - 1;
      if (frame && !frame.isChore && depth < MAX_DEPTH) this.draw(frame, depth);
      const line = (frame?.rest ?? plain).trim();
      if (line !== '') this.print(line);
    }
  }

  /** Gives up the values that still wait for a later drawing. */
  end(): void {
    this.releaseWaiting(false);
    for (const track of this.state.tracks) this.add(track.kind, endBar(track, false));
  }

  /** Returns the points and the newest progress since the last call. */
  take(): { points: LogPoint[]; progress: Progress | undefined } {
    const { points, progress } = this;
    [this.points, this.progress] = [[], undefined];
    this.state.pointCount += points.length;
    return { points: thinned(points, this.state.pointCount), progress };
  }

  private add(source: string, points: readonly Point[]): void {
    const { memory, tracks } = this.state;
    // A bar's steps count on from one job to the next.
    const isOfJob = memory.job !== undefined && !tracks.some(({ kind }) => kind === source);
    const folder = isOfJob ? `${PRINTED}/#${memory.job}` : PRINTED;
    for (const point of points) {
      const main = (memory.main ??= source);
      this.points.push({ ...point, writer: source === main ? folder : `${folder}/${source}` });
    }
  }

  private drawnAt(depth: number): Track | undefined {
    return this.state.tracks.find(({ kind }) => kind === this.state.drawn[depth]);
  }

  private draw(frame: Frame, depth: number): void {
    const { state } = this;
    const current = this.drawnAt(depth);
    const track = current && !startsAnotherBar(current, frame) ? current : this.begin(frame, depth);
    const outer = depth > 0 ? this.drawnAt(depth - 1) : undefined;
    this.add(track.kind, advance(track, frame, outer ? stepOf(outer) : 0));
    const remembered = state.memory.tracks.find(({ kind }) => kind === track.kind);
    if (remembered) remembered.origin = track.origin;
    if (depth === 0) this.releaseWaiting(true);
    if (!outer) this.showProgress(track, frame);
    else if (depth === 1) this.showInnerProgress(outer, track);
  }

  private begin(frame: Frame, depth: number): Track {
    const { state } = this;
    const kind = kindOf(frame, depth);
    state.drawn.fill(null, depth)[depth] = kind;
    const known = state.tracks.find((track) => track.kind === kind);
    if (known) {
      this.add(kind, endBar(known, true));
      beginBar(known, frame);
      return known;
    }
    const { memory } = state;
    const earlier = memory.tracks.find((each) => each.kind === kind) ?? this.resumedLoop(frame, depth);
    if (!earlier)
      memory.tracks = [...memory.tracks, { kind, total: frame.total, origin: null }].slice(-MAX_TRACKS);
    if (earlier?.kind === memory.main) memory.main = kind;
    // A script that resumes with `trange(start, end)` draws a shorter bar from 0.
    const skipped = frame.done === 0 && frame.total !== null ? (earlier?.total ?? 0) - frame.total : 0;
    const track = newTrack(kind, frame, { base: Math.max(0, skipped), origin: earlier?.origin ?? null });
    const dropped =
      state.tracks.length < MAX_TRACKS ? undefined : state.tracks.find((each) => each.kind !== memory.main);
    state.tracks = [...state.tracks.filter((each) => each !== dropped), track];
    return track;
  }

  /** Finds the earlier launch's bar that a launch's first one continues, when neither has a description. */
  private resumedLoop({ description, total }: Frame, depth: number): Memory['tracks'][number] | undefined {
    const { tracks, memory } = this.state;
    if (description !== '' || depth > 0 || total === null || tracks.length > 0) return undefined;
    const [first] = memory.tracks;
    if (!first?.kind.startsWith('bar-of-')) return undefined;
    memory.tracks[0] = { ...first, kind: `bar-of-${total}` };
    return first;
  }

  private showProgress(track: Track, { done, total, unit, epoch, description }: Frame): void {
    if (EVALUATION.test(description) && this.state.tracks.some(({ kind }) => !EVALUATION.test(kind))) return;
    if (epoch && track.isPerEpoch && total !== null) {
      const step = stepOf(track);
      this.progress =
        epoch.count === null
          ? { done, total, unit: `epoch ${epoch.number} ${unit}` }
          : { done: step, total: Math.max(epoch.count * total, track.base + total), unit };
      return;
    }
    // Only a resumed loop has steps before its first bar.
    const skipped = track.isPerEpoch === null ? track.base : 0;
    const counts = { done: skipped + done, total: total && skipped + total };
    const isOfEpochs = unit === 'step' && /^epochs?$/i.test(description);
    this.progress = { ...counts, unit: isOfEpochs ? 'epoch' : unit };
    this.state.outer = this.progress;
  }

  /** An epoch may take hours, so the bar that runs through each one adds its share. An evaluation's bar does not. */
  private showInnerProgress(outer: Track, { kind, bar }: Track): void {
    const { state } = this;
    if (outer.bar.done === outer.bar.first && !EVALUATION.test(kind)) state.filling ??= kind;
    const shown = state.outer;
    if (kind !== state.filling || bar.total === null || !shown) return;
    const done = Math.floor(100 * (shown.done + Math.min(1, bar.done / bar.total))) / 100;
    this.progress = { ...shown, done: Math.min(done, shown.total ?? Infinity) };
  }

  private print(text: string): void {
    this.releaseWaiting(false);
    const line = parsePrinted(text);
    const named = epochIn(text);
    if (named !== null) noteEpoch(this.state.job, named);
    // A Trainer's other lines may be text that its model wrote, such as `Step 2: loss = 20`.
    if (!line || (this.state.hasCountedLines && !text.startsWith('{'))) return;
    this.followJob(line);
    const { values, step, epoch } = line;
    if (step !== null) this.add('step', [{ step: this.overallStep(line, step), values }]);
    else if (epoch !== null) this.addEpoch(epoch, values);
    else this.state.waiting = values.map(([name, value]) => [name, String(value)]);
    if (this.state.tracks.length === 0) this.showPrintedProgress(line);
  }

  private followJob(line: PrintedLine): void {
    const { state } = this;
    if (startsAnotherJob(state.job, line, state.tracks.length > 0)) {
      state.memory.job = (state.memory.job ?? 1) + 1;
      delete state.memory.printed;
      Object.assign(state.printed, initialState().printed);
      state.job = { ...newJob(), epoch: state.job.epoch };
    }
    noteLine(state.job, line);
  }

  /** Where the main curve counts steps, an epoch's summary goes at the step reached, so that both share an axis. */
  private addEpoch(epoch: number, values: Values): void {
    const { memory, tracks, printed, pointCount } = this.state;
    const main = memory.main ?? PER_EPOCH;
    if (main === PER_EPOCH || EVALUATION.test(main)) return this.add(PER_EPOCH, [{ step: epoch, values }]);
    const track = tracks.find(({ kind }) => kind === main);
    // Before a resumed script's first step, the line repeats old values, and would supersede all later ones.
    if (!track && pointCount + this.points.length === 0) return;
    const reached = track ? stepAtEpochEnd(track) : printed.base + printed.step;
    // A bar that counts epochs lags behind the line.
    this.add(PER_EPOCH, [{ step: Math.max(epoch, reached), values }]);
  }

  /** For a script without a bar. Its steps say more than its epochs, if it prints both. */
  private showPrintedProgress({ step, steps, epoch, epochs }: PrintedLine): void {
    const { base, step: lastStep } = this.state.printed;
    const totalOf = (done: number, total: number | null): number | null =>
      total && total >= done ? total : null;
    if (step === null) {
      if (epoch !== null && lastStep === 0)
        this.progress = { done: epoch, total: totalOf(epoch, epochs), unit: 'epoch' };
      return;
    }
    // Beside an epoch, a total may be that of the epoch or of the run. Only a count that has started again tells.
    if (epoch !== null && steps && (base === 0 || epochs === null)) {
      this.progress = { done: step, total: totalOf(step, steps), unit: `epoch ${epoch} step` };
      return;
    }
    const done = base + step;
    this.progress = {
      done,
      total: totalOf(done, steps && steps * (base > 0 ? (epochs ?? 0) : 1)),
      unit: 'step',
    };
  }

  private overallStep({ epoch, steps }: PrintedLine, step: number): number {
    const { printed, memory } = this.state;
    if (epoch !== null && printed.epoch === null && memory.printed) {
      printed.base = Math.max(0, memory.printed.base + (epoch - memory.printed.epoch) * memory.printed.steps);
    } else if (epoch !== null && printed.epoch !== null && epoch !== printed.epoch && step <= printed.step) {
      const length = Math.max(steps ?? 0, printed.step + Number(step === 0));
      printed.base += length;
      memory.printed = { epoch, base: printed.base, steps: length };
    }
    Object.assign(printed, { step, epoch: epoch ?? printed.epoch });
    return printed.base + step;
  }

  /** `tqdm.write` redraws the bar with its exact count. Without that, only an unfinished bar tells the step. */
  private releaseWaiting(isRedrawn: boolean): void {
    const { waiting } = this.state;
    if (!waiting) return;
    this.state.waiting = null;
    const track = this.drawnAt(0);
    const isCounted = track && track.bar.done > 0 && (isRedrawn || track.bar.done !== track.bar.total);
    const values = waiting.map(([name, value]) => [name, toNumber(value)] as const);
    const isAfterTraining = !isCounted && this.state.hasCountedLines;
    if (isCounted) this.state.hasCountedLines = true;
    this.add(isAfterTraining ? 'final' : 'step', [{ step: isCounted ? stepOf(track) : null, values }]);
  }
}
