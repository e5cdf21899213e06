/** Reads progress and metrics from a launch's log. Each commit holds the offset and the parser's state, so nothing counts twice. */
import { initialState, LogParser, type ParserState, type Progress } from '../../curves/log/parser.js';
import type { ByteSource } from '../../curves/tensorboard/records.js';
import { metricDrafts } from '../../curves/values.js';
import type { Json } from '../../events/values.js';
import type { Draft } from '../../events/vocabulary.js';
import type { Mask } from '../../formats/masking.js';
import { launchFiles } from '../../platform/run-folder.js';
import { stageState } from '../../projections/run/rules.js';
import type { Launch } from '../../projections/run/state.js';
import type { RunContext } from '../context.js';
import { SettledSize, withFile } from './growing-file.js';

const READ_BYTES = 256 << 10;

export interface LogRequest {
  /** A poll notes the log's size. The reads that follow it only catch up. */
  readonly isPoll: boolean;
  readonly ended: boolean;
  readonly wantsMetrics: boolean;
  readonly mask: Mask;
}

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
  private readonly parser: LogParser;
  private readonly size = new SettledSize();
  /** Ahead of the ledger's, when the log since then gave no event. */
  private offset: number;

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

  /** Commits one batch, and returns whether there is more to read. */
  read(request: LogRequest): boolean {
    const { ended, wantsMetrics, mask } = request;
    const { run, ledger } = this.context;
    const { launch, name: stage, own } = this.launch;
    if (own.progress && !wantsMetrics) return false;
    const hasMore = this.parse(request);
    if (ended && !hasMore) this.parser.end();
    const { points, progress } = this.parser.take();
    const drafts = [
      ...(wantsMetrics ? points : []).flatMap((point) =>
        metricDrafts({ stage, launch, writer: point.writer }, point, mask),
      ),
      ...this.progressDrafts(progress),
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

  private parse({ isPoll, ended, mask }: LogRequest): boolean {
    const feed = (source: ByteSource): boolean => {
      if (isPoll) this.size.poll(source.size);
      const unread = (ended ? source.size : this.size.settled) - this.offset;
      if (unread <= 0) return false;
      const bytes = source.read(this.offset, Math.min(unread, READ_BYTES));
      const isLast = unread <= READ_BYTES || bytes.length < READ_BYTES;
      const length = ended && isLast ? bytes.length : wholeLength(bytes, isLast && this.size.isQuiet);
      this.parser.feed(bytes.toString('utf8', 0, length), mask);
      this.offset += length;
      return !isLast;
    };
    try {
      return withFile(launchFiles(this.context.run, this.launch.launch).log, feed) ?? false;
    } catch (error) {
      // A curve is not worth the stage's work, and the next poll tries again.
      if (error instanceof Error && 'errno' in error) return false;
      throw error;
    }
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
