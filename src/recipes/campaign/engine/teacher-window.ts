import { open } from 'node:fs/promises';
import { expectedFailure, TritiumError } from '../../../errors.js';
import { windowBytes, windowHasher, type WindowShape } from '../formats/teacher-cache.js';
import type { ModelSource, StepWindow, TrainingSettings } from './engine.js';

export type CachedWindow = NonNullable<StepWindow['teacher']>;

/** Each piece is hashed while the next is read, and the event loop turns between pieces. */
const PIECE_BYTES = 1 << 21;

/** Returns the shape of a cached window, or null for a live teacher. */
export function windowShape(model: ModelSource, { teacher, seqLen }: TrainingSettings): WindowShape | null {
  if (teacher.kind === 'live') return null;
  const samples = teacher.kind === 'sparse' ? teacher : undefined;
  return { seqLen, vocab: model.architecture.vocab, samples };
}

function allocate(bytes: number): Float32Array {
  try {
    return new Float32Array(bytes / Float32Array.BYTES_PER_ELEMENT);
  } catch (cause) {
    throw new TritiumError(
      'stage',
      `could not allocate ${bytes} bytes of memory for a teacher window; free some, or use shorter windows`,
      { cause },
    );
  }
}

/** Reads cached windows into one reused buffer. */
export class TeacherWindowReader {
  private readonly window: Float32Array;

  constructor(private readonly shape: WindowShape) {
    this.window = allocate(windowBytes(shape));
  }

  /** Checks the digest of the same bytes that it returns, so a concurrent change cannot slip through. */
  async read(step: number, teacher: CachedWindow): Promise<Float32Array> {
    const digest = await this.readAndDigest(step, teacher).catch((error: unknown) => {
      const failure = expectedFailure(error);
      throw failure ? new TritiumError(failure.kind, failure.message, { cause: error }) : error;
    });
    if (digest === teacher.digest) return this.window;
    throw new TritiumError(
      'altered',
      `${teacher.path}: the teacher window of step ${step} has changed; restore or rebuild the teacher cache`,
    );
  }

  private async readAndDigest(step: number, teacher: CachedWindow): Promise<string> {
    const bytes = this.window.byteLength;
    const hasher = windowHasher(this.shape);
    const file = await open(teacher.path, 'r');
    const readFrom = (start: number) => {
      const piece = new Uint8Array(this.window.buffer, start, Math.min(PIECE_BYTES, bytes - start));
      return file.read(piece, 0, piece.length, teacher.offset + start);
    };
    try {
      for (let done = 0, reading = readFrom(0); done < bytes;) {
        const { bytesRead, buffer: piece } = await reading;
        if (bytesRead === 0) {
          throw new TritiumError(
            'altered',
            `${teacher.path} ends inside the teacher window of step ${step}; restore or rebuild the teacher cache`,
          );
        }
        done += bytesRead;
        if (done < bytes) reading = readFrom(done);
        hasher.update(piece.subarray(0, bytesRead));
      }
    } finally {
      await file.close();
    }
    return hasher.hex();
  }
}
