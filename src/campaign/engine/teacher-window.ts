import { open } from 'node:fs/promises';
import { expectedFailure, TritiumError } from '../../events/errors.js';
import { BulkHasher } from '../../platform/hashing.js';
import type { StepWindow } from './engine.js';

type CachedWindow = NonNullable<StepWindow['teacher']>;

const DIGEST_DOMAIN = 'tritium-teacher-probability-window-v1';
/** Each piece is hashed while it is still in cache, and the event loop turns between pieces. */
const PIECE_BYTES = 1 << 21;

export function allocateTeacherWindow(elements: number): Float32Array {
  try {
    return new Float32Array(elements);
  } catch (cause) {
    const bytes = elements * Float32Array.BYTES_PER_ELEMENT;
    throw new TritiumError(
      'stage',
      `could not allocate ${bytes} bytes of memory for a teacher window; free some, or use shorter windows`,
      { cause },
    );
  }
}

/** Returns the digest of the bytes that it read into `window`. */
async function readAndDigest(step: number, teacher: CachedWindow, window: Float32Array): Promise<string> {
  const hasher = new BulkHasher().update(DIGEST_DOMAIN).update(BigUint64Array.of(BigInt(window.length)));
  const file = await open(teacher.path, 'r');
  try {
    for (let done = 0; done < window.byteLength;) {
      const length = Math.min(PIECE_BYTES, window.byteLength - done);
      const piece = new Uint8Array(window.buffer, window.byteOffset + done, length);
      const { bytesRead } = await file.read(piece, 0, piece.length, teacher.offset + done);
      if (bytesRead === 0) {
        throw new TritiumError(
          'altered',
          `${teacher.path} ends inside the teacher window of step ${step}; restore or rebuild the teacher cache`,
        );
      }
      hasher.update(piece.subarray(0, bytesRead));
      done += bytesRead;
    }
  } finally {
    await file.close();
  }
  return hasher.hex();
}

/** Fills `window` with a step's teacher probabilities, and checks the digest of those very bytes. */
export async function readTeacherWindow(
  step: number,
  teacher: CachedWindow,
  window: Float32Array,
): Promise<void> {
  const digest = await readAndDigest(step, teacher, window).catch((error: unknown) => {
    const failure = expectedFailure(error);
    throw failure ? new TritiumError(failure.kind, failure.message, { cause: error }) : error;
  });
  if (digest === teacher.digest) return;
  throw new TritiumError(
    'altered',
    `${teacher.path}: the teacher window of step ${step} has changed; restore or rebuild the teacher cache`,
  );
}
