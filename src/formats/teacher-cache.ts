/** The dense teacher cache: a header, then each window's f32 probabilities. */
import { statSync } from 'node:fs';
import { TritiumError } from '../events/errors.js';
import { BulkHasher } from '../platform/hashing.js';
import { F32_BYTES, readRange, u32, u64 } from './bytes.js';
import { floatChunks } from './float-arrays.js';

const MAGIC = 'TTPR';
const VERSION = 1;
const HEADER_BYTES = 88;

export interface CacheShape {
  readonly seqLen: number;
  readonly vocab: number;
  readonly windows: number;
}

export interface CacheHeader extends CacheShape {
  readonly modelDigest: string;
  readonly corpusDigest: string;
}

export function encodeCacheHeader(header: CacheHeader): Buffer {
  return Buffer.concat([
    Buffer.from(MAGIC),
    Buffer.of(VERSION, 0, 0, 0),
    u32(header.seqLen),
    u32(header.vocab),
    u64(header.windows),
    Buffer.from(header.modelDigest + header.corpusDigest, 'hex'),
  ]);
}

export function windowOffset(shape: CacheShape, window: number): number {
  return HEADER_BYTES + F32_BYTES * window * shape.seqLen * shape.vocab;
}

export function cacheBytes(shape: CacheShape): number {
  return windowOffset(shape, shape.windows);
}

/** Why the file is not a whole cache with this header, as the rest of a sentence about it. */
export function cacheMismatch(path: string, expected: CacheHeader): string | undefined {
  const bytes = readRange(path, 0, HEADER_BYTES);
  if (bytes.length < HEADER_BYTES || bytes.toString('latin1', 0, 4) !== MAGIC)
    return 'is not a teacher cache';
  if (bytes[4] !== VERSION) return `has version ${bytes.readUInt8(4)}, which this release cannot read`;
  const seqLen = bytes.readUInt32LE(8);
  if (seqLen !== expected.seqLen) return `was made with seq_len ${seqLen}, not ${expected.seqLen}`;
  if (bytes.readUInt32LE(12) !== expected.vocab || bytes.toString('hex', 24, 56) !== expected.modelDigest) {
    return 'was made from another model';
  }
  const windows = Number(bytes.readBigUInt64LE(16));
  if (windows !== expected.windows || bytes.toString('hex', 56, 88) !== expected.corpusDigest) {
    return 'was made from another corpus';
  }
  const { size } = statSync(path);
  if (size === cacheBytes(expected)) return undefined;
  const problem = size < cacheBytes(expected) ? 'is truncated' : 'is too long';
  return `${problem}: it has ${size} bytes, not ${cacheBytes(expected)}`;
}

export interface CacheSnapshot {
  /** Of the whole file, with the header's reserved bytes taken as zero. */
  readonly digest: string;
  readonly windowDigests: readonly string[];
}

/** Reads the cache once. A later change to any window shows in that window's digest. */
export function snapshotCache(path: string, header: CacheHeader): CacheSnapshot {
  const mismatch = cacheMismatch(path, header);
  if (mismatch !== undefined) {
    throw new TritiumError(
      'input',
      `teacher_cache ${path} ${mismatch}; make it again with \`tritium campaign teacher-cache\``,
    );
  }
  const count = header.seqLen * header.vocab;
  const whole = new BulkHasher().update(encodeCacheHeader(header));
  const windowDigests = Array.from({ length: header.windows }, (_, index) => {
    const window = new BulkHasher().update('tritium-teacher-probability-window-v1').update(u64(count));
    for (const chunk of floatChunks({ path, offset: windowOffset(header, index), encoding: 'f32', count })) {
      whole.update(chunk);
      window.update(chunk);
    }
    return window.hex();
  });
  return { digest: whole.hex(), windowDigests };
}
