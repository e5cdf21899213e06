/**
 * The bundle format: JSON lines, with evidence as raw bytes at the end. docs/ledger-format.md describes it.
 * Opening a bundle checks that every byte belongs to some part, but trusts no part's content.
 */
import { closeSync, fstatSync, openSync, readSync, statSync } from 'node:fs';
import { z } from 'zod';
import { TritiumError } from '../../errors.js';
import { count, digest, hash, positive, runId, text } from '../../events/values.js';
import { MAX_BUNDLED_FILES } from '../../evidence/files.js';
import { BlobSource } from '../../ledger/blobs.js';
import { digestOf } from '../../proofs/chain.js';
import { Cursor } from './cursor.js';

const NEWEST_VERSION = 2;

/** A bundle is untrusted input. Nothing in it is compressed, so its size bounds everything else. */
const BUNDLE_LIMITS = {
  lineBytes: 128 << 20,
  headerBytes: 1 << 16,
  events: 50_000_000,
  blobs: 1_000_000,
  files: MAX_BUNDLED_FILES,
} as const;

/** Every event's body starts with this, since `at` sorts first. No other line does. */
const EVENT_PREFIX = Buffer.from('{"at":');

/** With no run, the bundle holds the whole ledger. Version 2 also holds the ancestors that the run's export names. */
const headerSchema = z.union([
  z.strictObject({ bundle: z.literal(1), run: runId.nullable(), head: text }),
  z.strictObject({ bundle: z.literal(NEWEST_VERSION), run: runId, head: text }),
]);
export type Header = z.infer<typeof headerSchema>;

const partSchema = z.union([
  /** The root of a complete subtree of events that are not the run's. */
  z.strictObject({ skip: positive, root: hash }),
  z.strictObject({ blob: digest, text: z.string() }),
  /** That many raw bytes and a newline follow the line. */
  z.strictObject({ file: digest, bytes: count }),
  z.strictObject({ end: z.literal(true) }),
]);
export type Part = z.infer<typeof partSchema>;

export function alteredBundle(path: string, cause: string): TritiumError {
  const message = `the bundle ${path} was altered: ${cause}; ask for it again`;
  return new TritiumError('altered', message, { brief: cause });
}

/** An event's body, or the root hash that stands for `skip` omitted events. */
export type Leaves = { readonly body: Buffer } | { readonly skip: number; readonly root: string };

export interface ByteRange {
  readonly offset: number;
  readonly bytes: number;
}

/** Parses JSON only in the exact form that we write, so that no two programs can read one line differently. */
function parseExact(line: Buffer): unknown {
  try {
    const value: unknown = JSON.parse(line.toString());
    return line.equals(Buffer.from(JSON.stringify(value))) ? value : undefined;
  } catch {
    return undefined;
  }
}

const BLOB_OPENING = /^\{"blob":"(\w+:\w+)","text":(?=")/;

/** Parses a part. Only a blob's line may be long, and only its one string is parsed, which bounds the memory used. */
function parsePart(line: Buffer): Part | undefined {
  const [opening, blob] = BLOB_OPENING.exec(line.toString('latin1', 0, 100)) ?? [];
  if (opening !== undefined) {
    const isClosed = line.toString('latin1', line.length - 1) === '}';
    return isClosed
      ? partSchema.safeParse({ blob, text: parseExact(line.subarray(opening.length, -1)) }).data
      : undefined;
  }
  const part =
    line.length <= BUNDLE_LIMITS.headerBytes ? partSchema.safeParse(parseExact(line)).data : undefined;
  // The schema puts the keys in our order, which `leaves` relies on to recognise a line.
  return part && line.equals(Buffer.from(JSON.stringify(part))) ? part : undefined;
}

function isEvent(line: Buffer): boolean {
  return line.subarray(0, EVENT_PREFIX.length).equals(EVENT_PREFIX);
}

export class BundleFile extends BlobSource {
  readonly header: Header;
  /** The byte range of each blob's line and of each file's content, by digest. */
  readonly blobs = new Map<string, ByteRange>();
  readonly files = new Map<string, ByteRange>();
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
    const stats = statSync(path, { throwIfNoEntry: false });
    if (!stats?.isFile()) {
      const cause = stats?.isDirectory()
        ? `${path} is a folder, and not a bundle`
        : `there is no bundle file ${path}`;
      throw new TritiumError(
        'input',
        `${cause}; name a file that \`tritium audit export\` wrote. \`verify\` takes a model as --subject, and a run as --run`,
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

  /** Iterates over the tree's leaves, in bounded memory. */
  *leaves(): Generator<Leaves> {
    for (const cursor = new Cursor(this.fd, this.start); cursor.offset < this.leavesEnd;) {
      const line = this.nextLine(cursor);
      if (isEvent(line)) yield { body: line };
      else if (line.toString('latin1', 0, 7) === '{"skip"') yield JSON.parse(line.toString()) as Leaves;
    }
  }

  text(digest: string): string {
    const range = this.blobs.get(digest);
    if (!range) throw this.altered(`an event names the blob ${digest}, which it lacks`);
    const line = Buffer.alloc(range.bytes);
    readSync(this.fd, line, 0, range.bytes, range.offset);
    const { text } = JSON.parse(line.toString()) as { text: string };
    if (digestOf(text) !== digest) throw this.altered(`the blob ${digest} does not match its digest`);
    return text;
  }

  readFile({ offset, bytes }: ByteRange, consume: (chunk: Buffer) => unknown): void {
    if (!new Cursor(this.fd, offset).bytes(bytes, consume)) throw this.altered('it shrank while it was read');
  }

  private readHeader(cursor: Cursor): Header {
    const line = cursor.line(BUNDLE_LIMITS.headerBytes);
    const value = Buffer.isBuffer(line) ? parseExact(line) : undefined;
    const { data } = headerSchema.safeParse(value);
    if (data) return data;
    const { bundle: version } = (value ?? {}) as { bundle?: unknown };
    if (typeof version === 'number' && version > NEWEST_VERSION) {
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

  private addRange(kind: 'blobs' | 'files', digest: string, range: ByteRange): void {
    if (this[kind].has(digest)) throw this.altered(`it holds ${digest} twice`);
    if (this[kind].set(digest, range).size > BUNDLE_LIMITS[kind])
      throw this.altered(`it is over the limit of ${BUNDLE_LIMITS[kind]} ${kind}`);
  }

  private skipFile(cursor: Cursor, { file, bytes }: Extract<Part, { file: string }>): void {
    this.addRange('files', file, { offset: cursor.offset, bytes });
    if (cursor.offset + bytes >= fstatSync(this.fd).size)
      throw this.altered(`it is cut off inside the file ${file}`);
    cursor.skip(bytes);
    if (!Buffer.isBuffer(cursor.line(0))) throw this.altered(`the file ${file} is not of its stated size`);
  }

  private index(cursor: Cursor): void {
    for (let leaves = 0, number = 2; ; number++) {
      const { offset } = cursor;
      const line = this.nextLine(cursor);
      const part = isEvent(line) ? { skip: 1 } : parsePart(line);
      if (!part) throw this.altered(`line ${number}, at byte ${offset}, is malformed`);
      if ('end' in part) break;
      if ('file' in part) this.skipFile(cursor, part);
      else if (this.files.size > 0) throw this.altered(`the line at byte ${offset} follows the evidence`);
      else if ('blob' in part) this.addRange('blobs', part.blob, { offset, bytes: line.length });
      else if (++leaves > BUNDLE_LIMITS.events)
        throw this.altered(`it is over the limit of ${BUNDLE_LIMITS.events} events`);
      else this.leavesEnd = cursor.offset;
    }
    if (!cursor.atEnd()) throw this.altered(`something follows its end, at byte ${cursor.offset}`);
  }
}
