import { closeSync, openSync, readFileSync, readSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { errorCode, failureWithRemedy, type TritiumError } from '../errors.js';
import { makeFolder, syncPath, writeDurably } from '../platform/files/durable.js';
import { entryExists } from '../platform/files/paths.js';
import { protectedMode } from '../platform/home-safety.js';
import { jsonItems } from '../platform/json-pieces.js';
import type { ListedFile } from '../projections/run/listings.js';
import { blake3Hasher } from '../proofs/blake3.js';
import { digestOf } from '../proofs/chain.js';

const MAX_PARSED = 64;
const CHUNK_BYTES = 1 << 16;
/** A longer blob is read in chunks where the reader allows it. */
const MAX_WHOLE_BYTES = 4 * CHUNK_BYTES;
const REMEDY = 'restore it from a backup of the home, or run `tritium recover --reason TEXT`';
/** No JSON string can hold this, since its quotes would be escaped there. */
const NEXT_LISTED_FILE = ',{"digest":"';

/** Looks up blobs, the texts that are too large for an event, by digest. */
export abstract class BlobSource {
  private readonly parsed = new Map<string, unknown>();

  /** Throws unless the text has this digest. */
  abstract text(digest: string): string;

  /** Like `text`, for a blob that may be long. */
  chunks(digest: string): Iterable<Buffer> {
    return [Buffer.from(this.text(digest))];
  }

  /** Reads a folder's listing a part at a time, and caches nothing, since it may have millions of entries. */
  listing(digest: string): Iterable<ListedFile> {
    return jsonItems(this.chunks(digest), (bytes) =>
      bytes.lastIndexOf(NEXT_LISTED_FILE),
    ) as Iterable<ListedFile>;
  }

  readonly json = (digest: string): unknown => {
    if (this.parsed.has(digest)) return this.parsed.get(digest);
    const value: unknown = JSON.parse(this.text(digest));
    if (this.parsed.size >= MAX_PARSED) this.parsed.clear();
    this.parsed.set(digest, value);
    return value;
  };
}

function altered(path: string): TritiumError {
  return failureWithRemedy('altered', `the blob ${path} was altered`, REMEDY);
}

/** Yields a file's chunks, and then throws unless they have this digest. */
function* checkedChunks(path: string, digest: string): Generator<Buffer> {
  const [hasher, fd] = [blake3Hasher(), openSync(path, 'r')];
  try {
    for (let length = 1; length > 0;) {
      const chunk = Buffer.allocUnsafe(CHUNK_BYTES);
      length = readSync(fd, chunk);
      hasher.update(chunk.subarray(0, length));
      yield chunk.subarray(0, length);
    }
  } finally {
    closeSync(fd);
  }
  if (`blake3:${hasher.digest('hex')}` !== digest) throw altered(path);
}

/** A home's blobs, in files named by digest. */
export class Blobs extends BlobSource {
  /** Whether the folder is known to be synced. After a killed writer or a failed sync, a power cut can still lose a blob. */
  private namesAreSynced = false;

  constructor(readonly folder: string) {
    super();
  }

  private pathOf(digest: string): string {
    return join(this.folder, digest.replace(/[^a-z0-9]/g, '-'));
  }

  /** Stores a blob durably, so that an event may refer to it, and returns its digest. */
  put(text: string): string {
    return this.putPieces(digestOf(text), [text]);
  }

  /** Like `put`, for a long text whose digest is known. The pieces are read only if the blob is new. */
  putPieces(digest: string, pieces: Iterable<string>): string {
    if (!entryExists(this.pathOf(digest))) {
      this.namesAreSynced = false;
      makeFolder(this.folder, 0o700);
      writeDurably(this.pathOf(digest), pieces, protectedMode(this.folder, 0o600));
    } else if (!this.namesAreSynced) {
      syncPath(this.folder);
    }
    this.namesAreSynced = true;
    return digest;
  }

  override chunks(digest: string): Iterable<Buffer> {
    const path = this.pathOf(digest);
    if ((statSync(path, { throwIfNoEntry: false })?.size ?? 0) <= MAX_WHOLE_BYTES)
      return super.chunks(digest);
    // It is read to its end first, so that the caller is given no altered byte.
    for (const unread = checkedChunks(path, digest); !unread.next().done;);
    return checkedChunks(path, digest);
  }

  text(digest: string): string {
    const path = this.pathOf(digest);
    let bytes: Buffer;
    try {
      bytes = readFileSync(path);
    } catch (error) {
      if (errorCode(error) !== 'ENOENT') throw error;
      throw failureWithRemedy('altered', `the ledger names the blob ${path}, which is missing`, REMEDY);
    }
    if (digestOf(bytes) !== digest) throw altered(path);
    return bytes.toString();
  }
}
