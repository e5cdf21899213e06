/** A bundle's framing. Opening it checks that every byte belongs to some part, and believes none of them. */
import { closeSync, fstatSync, openSync, readSync, statSync } from 'node:fs';
import { TritiumError } from '../../errors.js';
import { BlobSource } from '../../ledger/blobs.js';
import { digestOf } from '../../proofs/chain.js';
import { Cursor } from './cursor.js';
import {
  alteredBundle,
  BUNDLE_LIMITS,
  BUNDLE_VERSION,
  EVENT_PREFIX,
  header as headerSchema,
  part as partSchema,
  type Header,
  type Part,
} from './format.js';

/** An event's body, or the root of the events that stand in its place. */
export type Leaves = { readonly body: Buffer } | { readonly skip: number; readonly root: string };

export interface Place {
  readonly offset: number;
  readonly bytes: number;
}

/** Only the form that we write is read, so no two programs can take one line for different things. */
function parsed(line: Buffer): unknown {
  try {
    const value: unknown = JSON.parse(line.toString());
    return line.equals(Buffer.from(JSON.stringify(value))) ? value : undefined;
  } catch {
    return undefined;
  }
}

const BLOB_OPENING = /^\{"blob":"(\w+:\w+)","text":(?=")/;

/** Only a blob's line is long, and all but one string of it is known, so no line can swell into a huge value. */
function partIn(line: Buffer): Part | undefined {
  const [opening, blob] = BLOB_OPENING.exec(line.toString('latin1', 0, 100)) ?? [];
  if (opening !== undefined) {
    const isClosed = line.toString('latin1', line.length - 1) === '}';
    return isClosed
      ? partSchema.safeParse({ blob, text: parsed(line.subarray(opening.length, -1)) }).data
      : undefined;
  }
  const part = line.length <= BUNDLE_LIMITS.headerBytes ? partSchema.safeParse(parsed(line)).data : undefined;
  // The schema puts the keys in our order, by which `leaves` knows a line.
  return part && line.equals(Buffer.from(JSON.stringify(part))) ? part : undefined;
}

function isEvent(line: Buffer): boolean {
  return line.subarray(0, EVENT_PREFIX.length).equals(EVENT_PREFIX);
}

export class BundleFile extends BlobSource {
  readonly header: Header;
  /** By digest: where each blob's line lies, and each file's bytes. */
  readonly blobs = new Map<string, Place>();
  readonly files = new Map<string, Place>();
  private readonly start: number;
  private leavesEnd = 0;

  private constructor(
    readonly path: string,
    private readonly fd: number,
  ) {
    super();
    const cursor = new Cursor(fd);
    this.header = this.readHeader(cursor);
    this.start = cursor.offset;
    this.index(cursor);
  }

  static async with<Result>(path: string, use: (file: BundleFile) => Promise<Result>): Promise<Result> {
    if (!statSync(path, { throwIfNoEntry: false })?.isFile()) {
      throw new TritiumError(
        'input',
        `there is no bundle file ${path}; name one that \`tritium audit export\` wrote, or name a run with --run`,
      );
    }
    const fd = openSync(path, 'r');
    try {
      return await use(new BundleFile(path, fd));
    } finally {
      closeSync(fd);
    }
  }

  altered(cause: string): TritiumError {
    return alteredBundle(this.path, cause);
  }

  /** A fresh pass over the tree's leaves, in bounded memory. */
  *leaves(): Generator<Leaves> {
    for (const cursor = new Cursor(this.fd, this.start); cursor.offset < this.leavesEnd;) {
      const line = this.nextLine(cursor);
      if (isEvent(line)) yield { body: line };
      else if (line.toString('latin1', 0, 7) === '{"skip"') yield JSON.parse(line.toString()) as Leaves;
    }
  }

  text(digest: string): string {
    const place = this.blobs.get(digest);
    if (!place) throw this.altered(`an event names the blob ${digest}, which it lacks`);
    const line = Buffer.alloc(place.bytes);
    readSync(this.fd, line, 0, place.bytes, place.offset);
    const { text } = JSON.parse(line.toString()) as { text: string };
    if (digestOf(text) !== digest) throw this.altered(`the blob ${digest} does not match its digest`);
    return text;
  }

  readFile({ offset, bytes }: Place, consume: (chunk: Buffer) => unknown): void {
    if (!new Cursor(this.fd, offset).bytes(bytes, consume)) throw this.altered('it shrank while it was read');
  }

  private readHeader(cursor: Cursor): Header {
    const line = cursor.line(BUNDLE_LIMITS.headerBytes);
    const value = Buffer.isBuffer(line) ? parsed(line) : undefined;
    const { data } = headerSchema.safeParse(value);
    if (data) return data;
    const { bundle: version } = (value ?? {}) as { bundle?: unknown };
    if (typeof version === 'number' && version > BUNDLE_VERSION) {
      throw new TritiumError('unestablished', `${this.path} is a version ${version} bundle; upgrade tritium`);
    }
    let opening = '';
    new Cursor(this.fd).bytes(100, (chunk) => (opening += chunk.toString()));
    if (/\{"bundle":|"head":"tritium\//.test(opening)) throw this.altered('its first line is malformed');
    throw new TritiumError(
      'input',
      `${this.path} is not a bundle; name a file that \`tritium audit export\` wrote`,
    );
  }

  private nextLine(cursor: Cursor): Buffer {
    const { offset } = cursor;
    const line = cursor.line(BUNDLE_LIMITS.lineBytes);
    if (line === undefined) throw this.altered(`it is cut off after byte ${offset}`);
    if (line === 'too long')
      throw this.altered(`the line at byte ${offset} is over the limit of ${BUNDLE_LIMITS.lineBytes} bytes`);
    return line;
  }

  private note(places: Map<string, Place>, kind: 'blobs' | 'files', digest: string, place: Place): void {
    if (places.has(digest)) throw this.altered(`it holds ${digest} twice`);
    if (places.set(digest, place).size > BUNDLE_LIMITS[kind])
      throw this.altered(`it is over the limit of ${BUNDLE_LIMITS[kind]} ${kind}`);
  }

  private passFile(cursor: Cursor, { file, bytes }: Extract<Part, { file: string }>): void {
    this.note(this.files, 'files', file, { offset: cursor.offset, bytes });
    if (cursor.offset + bytes >= fstatSync(this.fd).size)
      throw this.altered(`it is cut off inside the file ${file}`);
    cursor.skip(bytes);
    if (!Buffer.isBuffer(cursor.line(0))) throw this.altered(`the file ${file} is not of its stated size`);
  }

  private index(cursor: Cursor): void {
    for (let leaves = 0, number = 2; ; number++) {
      const { offset } = cursor;
      const line = this.nextLine(cursor);
      const part = isEvent(line) ? { skip: 1 } : partIn(line);
      if (!part) throw this.altered(`line ${number}, at byte ${offset}, is malformed`);
      if ('end' in part) break;
      if ('file' in part) this.passFile(cursor, part);
      else if (this.files.size > 0) throw this.altered(`the line at byte ${offset} follows the evidence`);
      else if ('blob' in part) this.note(this.blobs, 'blobs', part.blob, { offset, bytes: line.length });
      else if (++leaves > BUNDLE_LIMITS.events)
        throw this.altered(`it is over the limit of ${BUNDLE_LIMITS.events} events`);
      else this.leavesEnd = cursor.offset;
    }
    if (!cursor.atEnd()) throw this.altered(`something follows its end, at byte ${cursor.offset}`);
  }
}
