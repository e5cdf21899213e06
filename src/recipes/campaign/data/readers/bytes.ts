/** Streams a corpus file's bytes, unpacked if it is gzipped. It may be a pipe, so it is opened only once. */
import { closeSync, openSync, readSync, statSync } from 'node:fs';
import { pipeline, Readable } from 'node:stream';
import { constants, createGunzip, gunzipSync } from 'node:zlib';
import { errorCode, errorMessage, TritiumError } from '../../../../errors.js';
import { entryExists } from '../../../../platform/files/paths.js';

const READ_BYTES = 1 << 16;
/** Deflate packs at most a thousand to one, so this unpacks to at most 16 MB. */
const SNIFFED_GZIP_BYTES = 1 << 14;

export function requireText(path: string): void {
  if (!entryExists(path)) throw new TritiumError('input', `${path}: there is no such text; check the path`);
}

/** Yields a file's bytes in chunks, all but the last of them full. */
export function* byteChunks(path: string): Generator<Buffer, undefined> {
  requireText(path);
  if (statSync(path).isDirectory())
    throw new TritiumError('input', `${path} is a folder; name the text file itself`);
  const fd = openSync(path, 'r');
  try {
    for (let count = 1; count > 0;) {
      const bytes = Buffer.allocUnsafe(READ_BYTES);
      let filled = 0;
      while (count > 0 && filled < READ_BYTES)
        filled += count = readSync(fd, bytes, filled, READ_BYTES - filled, null);
      if (filled > 0) yield bytes.subarray(0, filled);
    }
  } finally {
    closeSync(fd);
  }
}

export const isGzip = (start: Buffer): boolean => start[0] === 0x1f && start[1] === 0x8b;

function gzipFailure(path: string, error: unknown): unknown {
  if (!errorCode(error)?.startsWith('Z_')) return error;
  return new TritiumError(
    'input',
    `${path} is a damaged or cut gzip file (${errorMessage(error)}); download or compress it again`,
  );
}

async function* gunzipped(path: string, chunks: Iterable<Buffer>): AsyncGenerator<Buffer> {
  try {
    // An error of either stream reaches the reader through the last one.
    yield* pipeline(Readable.from(chunks, { objectMode: false }), createGunzip(), () => undefined);
  } catch (error) {
    throw gzipFailure(path, error);
  }
}

export interface OpenedFile {
  /** The first unpacked bytes, from which the format is told. */
  readonly start: Buffer;
  readonly isGzip: boolean;
  /** All the unpacked bytes, including `start`. */
  readonly chunks: AsyncIterable<Buffer> | Iterable<Buffer>;
  close(): void;
}

export function openFile(path: string): OpenedFile {
  const rest = byteChunks(path);
  const first = rest.next().value ?? Buffer.alloc(0);
  const close = () => void rest.return(undefined);
  function* all(): Generator<Buffer> {
    yield first;
    yield* rest;
  }
  if (!isGzip(first)) return { start: first, isGzip: false, chunks: all(), close };
  try {
    const start = gunzipSync(first.subarray(0, SNIFFED_GZIP_BYTES), { finishFlush: constants.Z_SYNC_FLUSH });
    return { start: start.subarray(0, READ_BYTES), isGzip: true, chunks: gunzipped(path, all()), close };
  } catch (error) {
    close();
    throw gzipFailure(path, error);
  }
}
