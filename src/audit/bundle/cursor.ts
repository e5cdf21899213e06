import { readSync } from 'node:fs';

const CHUNK_BYTES = 1 << 18;
const NEWLINE = 0x0a;

/** Reads lines and raw bytes from an offset in an open file. Any number of cursors may share the file. */
export class Cursor {
  private buffered = Buffer.alloc(0);

  constructor(
    private readonly fd: number,
    public offset = 0,
  ) {}

  /** Returns the next line without its newline, `too long`, or undefined if the file ends first. */
  line(maxBytes: number): Buffer | 'too long' | undefined {
    const pieces: Buffer[] = [];
    for (let length = 0; this.fill();) {
      const end = this.buffered.indexOf(NEWLINE);
      if ((length += end < 0 ? this.buffered.length : end) > maxBytes) return 'too long';
      pieces.push(this.take(end < 0 ? this.buffered.length : end));
      if (end < 0) continue;
      this.take(1);
      return pieces.length === 1 ? pieces[0] : Buffer.concat(pieces);
    }
    return undefined;
  }

  /** Passes the next `count` bytes to `consume`, and returns whether there were that many. */
  bytes(count: number, consume: (chunk: Buffer) => unknown): boolean {
    const end = this.offset + count;
    while (this.offset < end && this.fill())
      consume(this.take(Math.min(this.buffered.length, end - this.offset)));
    return this.offset === end;
  }

  skip(count: number): void {
    this.buffered = this.buffered.subarray(count);
    this.offset += count;
  }

  atEnd(): boolean {
    return !this.fill();
  }

  private take(count: number): Buffer {
    const taken = this.buffered.subarray(0, count);
    this.skip(count);
    return taken;
  }

  private fill(): boolean {
    if (this.buffered.length > 0) return true;
    const chunk = Buffer.allocUnsafe(CHUNK_BYTES);
    this.buffered = chunk.subarray(0, readSync(this.fd, chunk, 0, CHUNK_BYTES, this.offset));
    return this.buffered.length > 0;
  }
}
