/** Teacher caches: a header, then each window's f32 probabilities, or a sample of them that has their expectation. */
import { statSync } from 'node:fs';
import { TritiumError } from '../../../errors.js';
import { F32_BYTES, readRange, u32, u64 } from '../../../formats/bytes.js';
import { floatChunks } from '../../../formats/float-arrays.js';
import { BulkHasher } from '../../../platform/hashing/digest.js';

const DENSE = { magic: 'TTPR', headerBytes: 88 };
const SPARSE = { magic: 'TTPS', headerBytes: 104 };
const VERSION = 1;
/** A u32 token and an f32 weight. */
export const PAIR_BYTES = 8;
/** The largest count that stays under 1 kB per token. */
export const SPARSE_ENTRIES = 124;

export interface SampleSettings {
  /** Pairs per token. */
  readonly entries: number;
  /** A u64 in decimal. */
  readonly seed: string;
}

interface CacheShape {
  readonly seqLen: number;
  readonly vocab: number;
  readonly windows: number;
  /** Undefined for a dense cache. */
  readonly samples?: SampleSettings;
}

export interface CacheHeader extends CacheShape {
  readonly modelDigest: string;
  readonly corpusDigest: string;
}

export type WindowShape = Pick<CacheShape, 'seqLen' | 'vocab'> & {
  readonly samples?: Pick<SampleSettings, 'entries'>;
};

const formatOf = ({ samples }: Pick<CacheShape, 'samples'>) => (samples ? SPARSE : DENSE);

export function encodeCacheHeader(header: CacheHeader): Buffer {
  const { samples } = header;
  return Buffer.concat([
    Buffer.from(formatOf(header).magic),
    Buffer.of(VERSION, 0, 0, 0),
    u32(header.seqLen),
    u32(header.vocab),
    u64(header.windows),
    Buffer.from(header.modelDigest + header.corpusDigest, 'hex'),
    ...(samples ? [u64(samples.entries), u64(BigInt(samples.seed))] : []),
  ]);
}

export function windowBytes({ seqLen, vocab, samples }: WindowShape): number {
  return seqLen * (samples ? PAIR_BYTES * samples.entries : F32_BYTES * vocab);
}

export function windowOffset(shape: CacheShape, window: number): number {
  return formatOf(shape).headerBytes + window * windowBytes(shape);
}

export function cacheBytes(shape: CacheShape): number {
  return windowOffset(shape, shape.windows);
}

/** Reads how a sparse cache was sampled. Returns undefined for any other file. */
export function readSampleSettings(path: string): SampleSettings | undefined {
  const bytes = readRange(path, 0, SPARSE.headerBytes);
  if (bytes.length < SPARSE.headerBytes || bytes.toString('latin1', 0, 4) !== SPARSE.magic) return undefined;
  return { entries: Number(bytes.readBigUInt64LE(88)), seed: String(bytes.readBigUInt64LE(96)) };
}

/** Reads the digest of the windows that a cache was made from. */
export function cachedCorpusDigest(path: string): string {
  return readRange(path, 56, 32).toString('hex');
}

function kindText(samples: SampleSettings | undefined): string {
  return samples ? `sparse, with ${samples.entries} entries and the seed ${samples.seed}` : 'dense';
}

/** Says why the file is not a complete cache with this header, as the rest of a sentence about it. */
export function cacheMismatch(path: string, expected: CacheHeader): string | undefined {
  const samples = readSampleSettings(path);
  const { magic, headerBytes } = formatOf({ samples });
  const bytes = readRange(path, 0, headerBytes);
  if (bytes.length < headerBytes || bytes.toString('latin1', 0, 4) !== magic || samples?.entries === 0)
    return 'is not a teacher cache';
  if (bytes[4] !== VERSION) return `has version ${bytes.readUInt8(4)}, which this release cannot read`;
  if (kindText(samples) !== kindText(expected.samples))
    return `is ${kindText(samples)}, but should be ${kindText(expected.samples)}`;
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

/** Returns a hasher for one window's digest, with the prefix already added. */
export function windowHasher(shape: WindowShape): BulkHasher {
  const bytes = windowBytes(shape);
  return shape.samples
    ? new BulkHasher().update('tritium-teacher-sample-window-v1').update(u64(bytes))
    : new BulkHasher().update('tritium-teacher-probability-window-v1').update(u64(bytes / F32_BYTES));
}

export interface CacheSnapshot {
  /** The digest of the whole file, with the header's reserved bytes taken as zero. */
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
  const count = windowBytes(header) / F32_BYTES;
  const whole = new BulkHasher().update(encodeCacheHeader(header));
  const windowDigests = Array.from({ length: header.windows }, (_, index) => {
    const window = windowHasher(header);
    for (const chunk of floatChunks({ path, offset: windowOffset(header, index), encoding: 'f32', count })) {
      whole.update(chunk);
      window.update(chunk);
    }
    return window.hex();
  });
  return { digest: whole.hex(), windowDigests };
}
