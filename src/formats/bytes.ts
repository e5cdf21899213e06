/** Little-endian encoders and ranged file reads, for binary formats and digests. */
import { closeSync, openSync, readSync, type PathLike } from 'node:fs';

export const F32_BYTES = 4;

export function u32(value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32LE(value);
  return bytes;
}

export function u64(value: number | bigint): Buffer {
  const bytes = Buffer.alloc(8);
  bytes.writeBigUInt64LE(BigInt(value));
  return bytes;
}

/** Returns a Buffer over the same memory, without copying. */
export function bytesOf(view: ArrayBufferView): Buffer {
  return Buffer.from(view.buffer, view.byteOffset, view.byteLength);
}

/** Encodes text as its u64 byte count, followed by its UTF-8. */
export function countedText(text: string): Buffer {
  return Buffer.concat([u64(Buffer.byteLength(text)), Buffer.from(text)]);
}

/** Fills `target` from `offset` in the file, and returns the number of bytes read. */
export function readInto(path: PathLike, offset: number, target: ArrayBufferView): number {
  const bytes = bytesOf(target);
  const fd = openSync(path, 'r');
  try {
    let filled = 0;
    while (filled < bytes.length) {
      const count = readSync(fd, bytes, filled, Math.min(bytes.length - filled, 1 << 30), offset + filled);
      if (count === 0) break;
      filled += count;
    }
    return filled;
  } finally {
    closeSync(fd);
  }
}

/** Reads `length` bytes, or fewer if the file ends first. */
export function readRange(path: PathLike, offset: number, length: number): Buffer {
  const bytes = Buffer.alloc(length);
  return bytes.subarray(0, readInto(path, offset, bytes));
}
