/** Splits an event file into TFRecords: a 64-bit length, its checksum, the data, and the data's checksum. */
import crc32c from 'crc-32/crc32c.js';

const LENGTH_BYTES = 8;
export const CHECKSUM_BYTES = 4;
const HEADER_BYTES = LENGTH_BYTES + CHECKSUM_BYTES;
const READ_BYTES = 256 << 10;
/** A longer record is a video or a graph. It is stepped over unread. */
const MAX_DATA_BYTES = 16 << 20;

export interface ByteSource {
  readonly size: number;
  /** Returns fewer bytes than were asked for if the file has shrunk. */
  read(offset: number, length: number): Buffer;
}

export interface EventRecord {
  /** After damage, this is later than the end of the record before. */
  readonly start: number;
  readonly end: number;
  readonly data: Buffer;
}

/** TensorFlow stores a CRC-32C rotated and offset. */
function matchesChecksum(bytes: Buffer, start: number, end: number): boolean {
  const crc = crc32c.buf(bytes.subarray(start, end));
  return (((crc >>> 15) | (crc << 17)) + 0xa282ead8) >>> 0 === bytes.readUInt32LE(end);
}

export class RecordReader {
  /** The file holds no intact record that starts between `offset` and here. */
  searchedTo: number;
  private window: Buffer = Buffer.alloc(0);
  private windowStart = 0;

  /** `isComplete` says that the file will not grow, so that a record which runs past its end is damage. */
  constructor(
    private readonly source: ByteSource,
    public offset: number,
    private readonly isComplete: boolean,
  ) {
    this.searchedTo = offset;
  }

  /** Returns the next intact record. It gives up when the search has reached `until`, or a half-written record. */
  next(until = Infinity): EventRecord | undefined {
    const last = Math.min(until, this.source.size - HEADER_BYTES - CHECKSUM_BYTES);
    for (; this.searchedTo <= last; this.searchedTo++) {
      const start = this.searchedTo;
      const length = this.lengthAt(start);
      if (length === undefined) continue;
      const end = start + HEADER_BYTES + length + CHECKSUM_BYTES;
      if (end > this.source.size && !this.isComplete) return undefined;
      const data = end > this.source.size ? undefined : this.dataAt(start + HEADER_BYTES, length);
      if (!data) continue;
      this.offset = this.searchedTo = end;
      return { start, end, data };
    }
    return undefined;
  }

  /** Moves the window over those bytes, and returns where they lie in it. Returns -1 if the file has shrunk. */
  private load(offset: number, length: number): number {
    if (offset < this.windowStart || offset + length > this.windowStart + this.window.length) {
      this.window = this.source.read(
        offset,
        Math.min(this.source.size - offset, Math.max(length, READ_BYTES)),
      );
      this.windowStart = offset;
    }
    return this.window.length < length ? -1 : offset - this.windowStart;
  }

  private lengthAt(offset: number): number | undefined {
    const at = this.load(offset, HEADER_BYTES);
    if (at < 0) return undefined;
    const length = this.window.readUInt32LE(at);
    // No record has 4 GB. Testing that first keeps a search through damage quick.
    if (this.window.readUInt32LE(at + 4) !== 0 || this.window.readUInt32LE(at + LENGTH_BYTES) === 0)
      return undefined;
    return matchesChecksum(this.window, at, at + LENGTH_BYTES) ? length : undefined;
  }

  private dataAt(offset: number, length: number): Buffer | undefined {
    if (length > MAX_DATA_BYTES) return Buffer.alloc(0);
    const at = this.load(offset, length + CHECKSUM_BYTES);
    return at >= 0 && matchesChecksum(this.window, at, at + length)
      ? this.window.subarray(at, at + length)
      : undefined;
  }
}
