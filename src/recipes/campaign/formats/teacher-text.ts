/** The file of the windows that the teacher wrote: a header, then each window's token ids. See docs/teacher-text.md. */
import { bytesOf, readInto, u32 } from '../../../formats/bytes.js';

const MAGIC = 'TTXT';
const VERSION = 1;
const FINGERPRINT_BYTES = 32;
const HEADER_BYTES = MAGIC.length + 4 * 4 + FINGERPRINT_BYTES;

export interface TextShape {
  readonly seqLen: number;
  readonly vocab: number;
  readonly windows: number;
}

function idArray({ vocab }: TextShape): Uint16ArrayConstructor | Uint32ArrayConstructor {
  return vocab <= 2 ** 16 ? Uint16Array : Uint32Array;
}

/** `fingerprint` is the campaign's, in hex. */
export function textHeader(shape: TextShape, fingerprint: string): Buffer {
  const fields = [VERSION, idArray(shape).BYTES_PER_ELEMENT, shape.seqLen, shape.windows];
  return Buffer.concat([Buffer.from(MAGIC), ...fields.map(u32), Buffer.from(fingerprint, 'hex')]);
}

/** Returns where a window starts. By default it is the one after the last, which gives the file's size. */
export function textOffset(shape: TextShape, window = shape.windows): number {
  return HEADER_BYTES + window * shape.seqLen * idArray(shape).BYTES_PER_ELEMENT;
}

export function encodeWindows(shape: TextShape, windows: readonly (readonly number[])[]): Buffer {
  const ids = new (idArray(shape))(windows.length * shape.seqLen);
  windows.forEach((window, index) => ids.set(window, index * shape.seqLen));
  return bytesOf(ids);
}

export function readWindow(path: string, shape: TextShape, window: number): number[] {
  const ids = new (idArray(shape))(shape.seqLen);
  if (readInto(path, textOffset(shape, window), ids) < ids.byteLength)
    throw new RangeError(`${path} ends before window ${window}`);
  return Array.from(ids);
}
