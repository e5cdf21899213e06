/** Decodes a matrix of type 170, in which a weight is its row's scale times a level in balanced ternary. */
import { readRange } from '../../../formats/bytes.js';
import { isFiniteHalf } from '../../../formats/half.js';
import type { FilePosition } from '../engine/engine.js';
import type { LevelRow } from '../formats/gguf-blocks.js';
import { MOST_LADDER_PLANES, TRITS_A_BYTE } from '../rules/ladder.js';
import type { Matrix } from '../rules/tensors.js';
import { damagedRow } from './refusal.js';

const CODES = 3 ** TRITS_A_BYTE;
const SCALE_BYTES = 2;
const ROWS_A_READ = 256;

/** The five trits of each code, lowest first. */
const TRITS = Int8Array.from(
  { length: CODES * TRITS_A_BYTE },
  (_, index) => (Math.floor(index / TRITS_A_BYTE / 3 ** (index % TRITS_A_BYTE)) % 3) - 1,
);

function codeBytes(cols: number, planes: Uint8Array): number {
  return planes.reduce((total, count) => total + Math.ceil((count * cols) / TRITS_A_BYTE), 0);
}

export function mostPlanesIn(planes: Uint8Array): number {
  return planes.reduce((most, count) => Math.max(most, count), 0);
}

/** How many planes each row has. */
export function readRowPlanes(from: FilePosition, { name, rows }: Matrix): Uint8Array {
  const planes = readRange(from.path, from.offset, rows);
  const bad =
    planes.length < rows
      ? planes.length
      : planes.findIndex((count) => count < 1 || count > MOST_LADDER_PLANES);
  if (bad >= 0) throw damagedRow(from.path, name, bad);
  return planes;
}

/** Undefined if a byte is no code, or the last has digits to spare that are not zero. */
function levelsOf(codes: Uint8Array, cols: number, planes: number): Int8Array | undefined {
  const levels = new Int8Array(cols);
  let left = planes * cols;
  let col = 0;
  for (const code of codes) {
    const digits = Math.min(left, TRITS_A_BYTE);
    if (code >= (digits === TRITS_A_BYTE ? CODES : 3 ** digits)) return undefined;
    for (let digit = 0; digit < digits; digit++) {
      levels[col] = 3 * (levels[col] ?? 0) + (TRITS[code * TRITS_A_BYTE + digit] ?? 0);
      if (++col === cols) col = 0;
    }
    left -= digits;
  }
  return left === 0 ? levels : undefined;
}

export function* readLadderRows(from: FilePosition, matrix: Matrix): Generator<LevelRow> {
  const { name, rows, cols } = matrix;
  const planes = readRowPlanes(from, matrix);
  const scales = readRange(from.path, from.offset + rows, rows * SCALE_BYTES);
  let offset = from.offset + rows * (1 + SCALE_BYTES);
  let unread: Buffer = Buffer.alloc(0);
  for (const [row, count] of planes.entries()) {
    if (row % ROWS_A_READ === 0) {
      unread = readRange(from.path, offset, codeBytes(cols, planes.subarray(row, row + ROWS_A_READ)));
      offset += unread.length;
    }
    const bytes = Math.ceil((count * cols) / TRITS_A_BYTE);
    const levels = levelsOf(unread.subarray(0, bytes), cols, count);
    if (!levels) throw damagedRow(from.path, name, row);
    const scale = scales.readUInt16LE(row * SCALE_BYTES);
    if (!isFiniteHalf(scale)) throw damagedRow(from.path, name, row);
    unread = unread.subarray(bytes);
    yield { levels, scales: Uint16Array.of(scale), group: cols };
  }
}
