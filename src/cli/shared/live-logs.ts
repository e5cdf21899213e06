/** Shows launches' logs as they grow, for `logs --follow` and for a one-line run. */
import { statSync } from 'node:fs';
import { readRange } from '../../formats/bytes.js';
import { LiveMask, openKeyStart } from '../../formats/masking.js';
import type { Home } from '../../platform/home.js';
import { launchFiles, type RunLocation } from '../../platform/run-folder.js';
import { secretValues } from '../../platform/secrets.js';
import { printable } from '../../views/format.js';
import { terminalFilter } from '../../views/stage-output.js';

/** Logs are polled, since inotify misses what another machine writes. */
export const POLL_MS = 100;
const CHUNK_BYTES = 1 << 20;
const CONTEXT_BYTES = 16 << 10;

function sizeOf(path: string): number {
  return statSync(path, { throwIfNoEntry: false })?.size ?? 0;
}

/** The offset of a log's last lines, each of which ends in one of `endings`. It never falls inside a private key. */
export function tailStart(path: string, lines: number, endings = '\n'): number {
  const size = sizeOf(path);
  let [start, left] = [size, lines];
  while (left > 0 && start > 0) {
    const from = Math.max(0, start - CHUNK_BYTES);
    const text = readRange(path, from, start - from).toString('latin1');
    for (; start > from; start--)
      if (start < size && endings.includes(text.charAt(start - from - 1)) && --left === 0) break;
  }
  if (start === 0 || lines === 0) return start;
  const from = Math.max(0, start - CONTEXT_BYTES);
  return from + openKeyStart(readRange(path, from, start - from).toString('latin1'));
}

interface OpenLog {
  readonly heading: string | undefined;
  readonly path: string;
  readonly mask: LiveMask;
  offset: number;
}

export class LiveLogs {
  private readonly logs = new Map<number, OpenLog>();
  /** The daemon forgets the values when an attempt ends, and a line that was read before then may still hold one. */
  private readonly secrets = new Set<string>();
  private readonly forTerminal: (bytes: Buffer) => Buffer | string;
  private latest: OpenLog | undefined;
  private isMidLine = false;

  constructor(
    private readonly home: Home,
    private readonly run: RunLocation,
    private readonly stream: NodeJS.WriteStream,
  ) {
    this.forTerminal = terminalFilter(stream);
  }

  /** Starts showing a launch's log. With `name`, a heading comes before its lines whenever they follow another's. */
  open(launch: number, { name, from }: { name?: string; from?: (path: string) => number } = {}): void {
    if (this.logs.has(launch)) return;
    const path = launchFiles(this.run, launch).log;
    const heading = name === undefined ? undefined : `==> ${printable(name)} (launch ${launch}) <==\n`;
    this.logs.set(launch, { heading, path, mask: new LiveMask(), offset: from?.(path) ?? 0 });
  }

  /** Shows a bounded amount of what is new, so that a flood cannot keep the caller from a signal. Returns whether more waits. */
  poll(): boolean {
    return [...this.logs.values()].map((log) => this.advance(log)).includes(true);
  }

  /** Shows the rest of a log that will not grow any more. */
  close(launch: number): void {
    const log = this.logs.get(launch);
    if (!log) return;
    for (const end = sizeOf(log.path); this.advance(log) && log.offset < end;);
    this.write(log, log.mask.end([...this.secrets]));
    this.logs.delete(launch);
  }

  closeAll(): void {
    for (const launch of [...this.logs.keys()]) this.close(launch);
  }

  /** Returns the line break that other text needs before it, if a log's last line is unfinished. */
  takeLineBreak(): string {
    const text = this.isMidLine ? '\n' : '';
    this.isMidLine = false;
    return text;
  }

  private advance(log: OpenLog): boolean {
    const size = sizeOf(log.path);
    // A stage that opens /dev/stdout for writing truncates its log.
    if (size < log.offset) log.offset = 0;
    if (size === log.offset) return false;
    for (const value of secretValues(this.home, this.run.id)) this.secrets.add(value);
    const bytes = readRange(log.path, log.offset, Math.min(CHUNK_BYTES, size - log.offset));
    log.offset += bytes.length;
    this.write(log, log.mask.push(bytes, [...this.secrets]));
    return log.offset < size;
  }

  private write(log: OpenLog, bytes: Buffer): void {
    if (bytes.length === 0) return;
    if (log !== this.latest && log.heading !== undefined)
      this.stream.write(this.takeLineBreak() + log.heading);
    this.stream.write(this.forTerminal(bytes));
    [this.latest, this.isMidLine] = [log, bytes.at(-1) !== 0x0a];
  }
}
