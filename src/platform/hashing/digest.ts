import { createHash } from 'node:crypto';
import { closeSync, openSync, readSync } from 'node:fs';
import { setImmediate as yieldToLoop, setTimeout as sleep } from 'node:timers/promises';
import { getEnvironmentData, setEnvironmentData } from 'node:worker_threads';
import { Blake3Hasher } from '@napi-rs/blake-hash';
import { errorCode } from '../../errors.js';
import { onDisk } from '../files/names.js';

/** Small enough to still be in the CPU's cache when it is hashed. */
const CHUNK_BYTES = 128 << 10;
const CHUNKS_BETWEEN_YIELDS = 128;

/** Native BLAKE3 for bulk data. A string is hashed as UTF-8. */
export class BulkHasher {
  private readonly state: Blake3Hasher;

  /** With a context, it hashes in BLAKE3's derive-key mode. */
  constructor(deriveKeyContext?: string) {
    this.state =
      deriveKeyContext === undefined ? new Blake3Hasher() : Blake3Hasher.newDeriveKey(deriveKeyContext);
  }

  update(data: string | ArrayBufferView): this {
    this.state.update(
      typeof data === 'string' ? data : Buffer.from(data.buffer, data.byteOffset, data.byteLength),
    );
    return this;
  }

  hex(): string {
    return this.state.digest('hex');
  }
}

/** The digest of the text that these make up, as the ledger names it. */
export function digestPieces(pieces: Iterable<string>): string {
  const hasher = new BulkHasher();
  for (const piece of pieces) hasher.update(piece);
  return `blake3:${hasher.hex()}`;
}

// One buffer serves every reader, because a chunk is consumed before its reader yields.
const chunk = Buffer.allocUnsafeSlow(CHUNK_BYTES);

const BYTES_READ = 'tritium: bytes read';

/** Counts the bytes that this thread, and those that it starts later, read to hash them. Returns a reader of the count. */
export function countBytesRead(): () => number {
  const counter = new BigInt64Array(new SharedArrayBuffer(8));
  setEnvironmentData(BYTES_READ, counter);
  return () => Number(Atomics.load(counter, 0));
}

/** Hands a file to `consume` in chunks, which it must not keep, without starving the event loop. */
export async function readChunks(path: string, consume: (bytes: Buffer) => unknown): Promise<void> {
  const counter = getEnvironmentData(BYTES_READ) as BigInt64Array | undefined;
  const fd = openSync(onDisk(path), 'r');
  try {
    for (let count = 1; ; count++) {
      const length = readSync(fd, chunk);
      if (length === 0) return;
      consume(chunk.subarray(0, length));
      if (counter) Atomics.add(counter, 0, BigInt(length));
      if (count % CHUNKS_BETWEEN_YIELDS === 0) await yieldToLoop();
    }
  } finally {
    closeSync(fd);
  }
}

export type Algorithm = 'blake3' | 'sha256';

export function algorithmOf(digest: string): Algorithm {
  return digest.startsWith('sha256:') ? 'sha256' : 'blake3';
}

/** A file's digest as the ledger names it, such as `blake3:…`. */
export async function digestFile(path: string, algorithm: Algorithm = 'blake3'): Promise<string> {
  const hasher = algorithm === 'sha256' ? createHash('sha256') : new BulkHasher();
  await readChunks(path, (bytes) => hasher.update(bytes));
  return `${algorithm}:${hasher instanceof BulkHasher ? hasher.hex() : hasher.digest('hex')}`;
}

export interface DigestRequest {
  readonly path: string;
  /** The wall time before which reading must not begin. */
  readonly notBefore?: number;
}

export interface TimedDigest {
  readonly digest: string;
  /** The wall time at which reading began. */
  readonly readAt: number;
}

/** Hashes a file, or returns undefined if it no longer exists. */
export async function readDigest({ path, notBefore = 0 }: DigestRequest): Promise<TimedDigest | undefined> {
  if (Date.now() < notBefore) await sleep(notBefore - Date.now() + 1);
  const readAt = Date.now();
  try {
    return { digest: await digestFile(path), readAt };
  } catch (error) {
    if (errorCode(error) === 'ENOENT') return undefined;
    throw error;
  }
}
