/** Reads progress and metrics from a launch's log. Each commit holds the offset and the parser's state, so nothing counts twice. */
import { initialState, LogParser, type ParserState, type Progress } from '../../curves/log/parser.js';
import type { ByteSource } from '../../curves/tensorboard/records.js';
import { metricDrafts } from '../../curves/values.js';
import type { Json } from '../../events/values.js';
import type { Draft } from '../../events/vocabulary.js';
import type { Mask } from '../../formats/masking.js';
import { launchFiles } from '../../platform/run-folder.js';
import { isPrinted, reportedExactly } from '../../projections/reported/series.js';
import { stageState } from '../../projections/run/rules.js';
import type { Launch } from '../../projections/run/state.js';
import type { RunContext } from '../context.js';
import { SettledSize, withFileIfReadable } from './growing-file.js';

const READ_BYTES = 256 << 10;
/** A stage can print faster than its log is parsed, and its end must not wait for hours of that. */
const MAX_BACKLOG_BYTES = 128 << 20;

/** Returns the length of the whole lines and drawings. The last drawing is ended only by the next, so a quiet one counts. */
function wholeLength(bytes: Buffer, isQuiet: boolean): number {
  const lineEnd = Math.max(bytes.lastIndexOf('\n'), bytes.lastIndexOf('\r')) + 1;
  const tail = bytes.toString('latin1', Math.max(lineEnd, bytes.length - 100));
  const isDrawing = isQuiet && tail.replaceAll('\x1b[A', '').trimEnd().endsWith(']');
  return isDrawing || (lineEnd === 0 && bytes.length === READ_BYTES) ? bytes.length : lineEnd;
}

export class LogReader {
  /** Whether the log has given progress. */
  hasProgress: boolean;
  /** Whether the last poll found more that may be of use. */
  hasGrown = false;
  private readonly parser: LogParser;
  private readonly size = new SettledSize();
  /** Ahead of the ledger's, when the log since then gave no event. */
  private offset: number;
  private lastSize = 0;
  /** False once the launch reports both its progress and its metrics itself. */
  private isWanted = true;
  /** The newest progress, if it was read during a rest. */
  private heldProgress: Progress | undefined;

  constructor(
    private readonly context: RunContext,
    private readonly launch: Launch,
  ) {
    const { logRead } = stageState(context.run, launch.name);
    const stored = logRead ? (structuredClone(logRead.bars) as unknown as ParserState) : undefined;
    const isOwn = logRead?.launch === launch.launch;
    this.parser = new LogParser(isOwn && stored ? stored : initialState(stored));
    this.offset = isOwn ? logRead.offset : 0;
    const { tracks, pointCount } = this.parser.state;
    this.hasProgress = tracks.length > 0 || pointCount > 0;
  }

  /** Notes the log's size. A writer of event files is given one more poll, since it lags behind its bar. */
  poll(hasEventFiles: boolean): void {
    this.hasGrown = false;
    this.open(({ size }) => {
      this.size.poll(hasEventFiles ? this.lastSize : size);
      this.hasGrown = this.isWanted && !this.size.isQuiet;
      this.lastSize = size;
    });
  }

  /** Commits one batch, and returns whether there is more to read. While `isResting`, progress is held back. */
  read(ended: boolean, mask: Mask, isResting: boolean): boolean {
    const { run, ledger } = this.context;
    const { launch, name: stage, own } = this.launch;
    const series = [...stageState(run, stage).metrics.keys()];
    // A curve that the log has begun goes on, or its last value would be out of date.
    const wantsMetrics = own.metrics.size === 0 || series.some(isPrinted);
    this.isWanted = !own.progress || wantsMetrics;
    if (!this.isWanted) return false;
    const hasMore = this.open((source) => this.parse(source, ended, mask)) ?? false;
    if (ended && !hasMore) this.parser.end();
    const { points, progress = this.heldProgress } = this.parser.take();
    // Once the log has given progress, the event files give none, so the first is not held.
    const isHeld = isResting && this.hasProgress;
    this.heldProgress = isHeld ? progress : undefined;
    const isExact = reportedExactly(series);
    const drafts = [
      ...(wantsMetrics ? points : []).flatMap(({ writer, step, values }) =>
        metricDrafts(
          { stage, launch, writer },
          { step, values: values.filter(([name]) => !isExact(name)) },
          mask,
        ),
      ),
      ...(isHeld ? [] : this.progressDrafts(progress)),
    ];
    if (drafts.length > 0) {
      const bars = structuredClone(this.parser.state) as unknown as Json;
      ledger.append(run, [
        ...drafts,
        { type: 'log.read', data: { stage, launch, offset: this.offset, bars } },
      ]);
    }
    return hasMore;
  }

  private parse(source: ByteSource, ended: boolean, mask: Mask): boolean {
    const end = ended ? source.size : this.size.settled;
    if (end - this.offset > MAX_BACKLOG_BYTES) {
      this.offset = end - MAX_BACKLOG_BYTES / 2;
      this.offset += wholeLength(source.read(this.offset, READ_BYTES), false);
    }
    const unread = end - this.offset;
    if (unread <= 0) return false;
    const bytes = source.read(this.offset, Math.min(unread, READ_BYTES));
    const isLast = unread <= READ_BYTES || bytes.length < READ_BYTES;
    const length = ended && isLast ? bytes.length : wholeLength(bytes, isLast && this.size.isQuiet);
    this.parser.feed(bytes.toString('utf8', 0, length), mask);
    this.offset += length;
    return !isLast;
  }

  private open<Result>(use: (source: ByteSource) => Result): Result | undefined {
    return withFileIfReadable(launchFiles(this.context.run, this.launch.launch).log, use);
  }

  private progressDrafts(progress: Progress | undefined): Draft[] {
    const { launch, name: stage, own } = this.launch;
    if (!progress || own.progress) return [];
    const last = this.hasProgress ? stageState(this.context.run, stage).progress : null;
    this.hasProgress = true;
    const isSame =
      last?.done === progress.done && last.total === progress.total && last.unit === progress.unit;
    return isSame ? [] : [{ type: 'stage.progress', data: { stage, launch, ...progress } }];
  }
}
