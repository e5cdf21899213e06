/** The little-endian pieces that the binary formats and digests are made of. */
import { closeSync, openSync, readSync } from 'node:fs';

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

/** The same memory, not a copy. */
export function bytesOf(view: ArrayBufferView): Buffer {
  return Buffer.from(view.buffer, view.byteOffset, view.byteLength);
}

/** A u64 byte count, then UTF-8. */
export function countedText(text: string): Buffer {
  return Buffer.concat([u64(Buffer.byteLength(text)), Buffer.from(text)]);
}

/** Fills `target` from `offset` on, and returns how many bytes the file had to give. */
export function readInto(path: string, offset: number, target: ArrayBufferView): number {
  const bytes = new Uint8Array(target.buffer, target.byteOffset, target.byteLength);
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

/** At most `length` bytes: fewer where the file ends first. */
export function readRange(path: string, offset: number, length: number): Buffer {
  const bytes = Buffer.alloc(length);
  return bytes.subarray(0, readInto(path, offset, bytes));
}
