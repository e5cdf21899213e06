/** Reads a log backwards as lines of plain text, with its secrets masked before anything is searched or cut. */
import { statSync } from 'node:fs';
import { setImmediate as yieldToLoop } from 'node:timers/promises';
import { readRange } from '../../formats/bytes.js';
import { findTokens, MASK } from '../../formats/credentials.js';
import { LiveMask, maskOf, type Mask } from '../../formats/masking.js';
import { printable } from '../../views/format.js';
import { stripEscapes } from '../../views/screen.js';
import type { LogsAnswer } from '../api.js';

const MAX_LINES = 500;
const MAX_LINE_LENGTH = 4000;
const CHUNK_BYTES = 1 << 20;
/** No token is longer, so a private key that reaches into a chunk begins within this much before it. */
const CONTEXT_BYTES = 16 << 10;
/** One request goes no further back. */
const MAX_READ_BYTES = 256 << 20;

type Line = LogsAnswer['lines'][number];

export interface LogOrder {
  /** Calls `read` with the path of the log, unless that is gone. */
  readonly withLog: <Result>(read: (path: string) => Result) => Result | undefined;
  readonly secrets: readonly string[];
  /** Whether more may be written, so that the last line could end in half a secret. */
  readonly isGrowing: boolean;
  readonly before?: number;
  readonly search?: string;
}

/** Bytes of a log, as one character each. */
interface Chunk {
  readonly start: number;
  readonly text: string;
}

function decoded(bytes: string): string {
  return Buffer.from(bytes, 'latin1').toString();
}

/** A progress bar redraws its line after a carriage return, or after backspaces. */
function lastDrawing(line: string): string {
  // eslint-disable-next-line no-control-regex -- Keras erases with backspaces
  const drawings = stripEscapes(line).split(/\r|\x08{2,}/);
  return drawings.findLast((drawing) => drawing.trim() !== '') ?? '';
}

/** Keeps the end of a line whose start was not read, since that start may lie within a secret. */
function shortened(text: string, isFragment: boolean): string {
  if (text.length <= MAX_LINE_LENGTH) return text;
  return isFragment ? `…${text.slice(-MAX_LINE_LENGTH)}` : `${text.slice(0, MAX_LINE_LENGTH)}…`;
}

/** Tells whether a range of the chunk is part of a private key, which spans lines that mean nothing alone. */
function keyTest({ text }: Chunk, context: string): (start: number, end: number) => boolean {
  const whole = context + text;
  const keys = (whole.includes('PRIVATE KEY') ? findTokens(whole) : []).filter(({ start }) =>
    whole.startsWith('-----BEGIN', start),
  );
  return (start, end) =>
    keys.some((key) => key.start < context.length + end && key.end > context.length + start);
}

class LogReader {
  /** Newest first. */
  readonly lines: Line[] = [];
  private readonly mask: Mask;
  private readonly search: string;

  constructor(
    private readonly order: LogOrder,
    private readonly size: number,
  ) {
    this.mask = maskOf(order.secrets);
    this.search = order.search?.toLowerCase() ?? '';
  }

  /** Takes the lines of the chunk that ends at `end`, and returns where the unread part of the log now ends. */
  readChunk(path: string, end: number): number {
    const start = Math.max(0, end - CHUNK_BYTES);
    const from = Math.max(0, start - CONTEXT_BYTES);
    const bytes = readRange(path, from, end - from).toString('latin1');
    const chunk = { start, text: bytes.slice(start - from) };
    const isInKey = keyTest(chunk, bytes.slice(0, start - from));
    const { text } = chunk;
    // Short of the log's end, an unfinished line is the start of one that is shown elsewhere.
    let stop = end === this.size ? text.length : text.lastIndexOf('\n') + 1;
    if (stop === 0) return start;
    if (stop < text.length) return start + stop;
    const mayMatch =
      this.search === '' || this.matches(stripEscapes(decoded(text))) || this.search.includes('*');
    while (stop > 0 && this.lines.length < MAX_LINES) {
      const begin = stop < 2 ? 0 : text.lastIndexOf('\n', stop - 2) + 1;
      const isFragment = begin === 0 && start > 0;
      if (isFragment && stop < text.length) break;
      if (mayMatch)
        this.take(
          start + begin,
          isInKey(begin, stop) ? MASK : this.shown(text.slice(begin, stop)),
          isFragment,
        );
      stop = begin;
    }
    return start + stop;
  }

  private matches(text: string): boolean {
    return text.toLowerCase().includes(this.search);
  }

  private take(offset: number, text: string, isFragment: boolean): void {
    if (this.matches(text)) this.lines.push({ offset, text: printable(shortened(text, isFragment)) });
  }

  /** An escape may lie within a token, so the line is masked once more without its escapes. */
  private shown(bytes: string): string {
    const { secrets, isGrowing } = this.order;
    const settled =
      isGrowing && !bytes.endsWith('\n')
        ? new LiveMask().push(Buffer.from(bytes, 'latin1'), secrets).toString()
        : this.mask(decoded(bytes).replace(/\n$/, ''));
    return this.mask(lastDrawing(settled));
  }
}

/** Returns undefined if the log is gone. */
export async function readLogLines(
  order: LogOrder,
): Promise<Pick<LogsAnswer, 'lines' | 'earlier' | 'bytes'> | undefined> {
  const bytes = order.withLog((path) => statSync(path).size);
  if (bytes === undefined) return undefined;
  const reader = new LogReader(order, bytes);
  let end = Math.min(order.before ?? bytes, bytes);
  for (const floor = Math.max(0, end - MAX_READ_BYTES); end > floor && reader.lines.length < MAX_LINES;) {
    const unread = end;
    end = order.withLog((path) => reader.readChunk(path, unread)) ?? 0;
    await yieldToLoop();
  }
  return { lines: reader.lines.reverse(), earlier: end > 0 ? end : null, bytes };
}
