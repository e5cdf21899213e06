/** Decodes the rows of an artifact's matrices, in both encodings. */
import { TritiumError } from '../../../../errors.js';
import { readRange } from '../../../../formats/bytes.js';
import { isFiniteHalf } from '../../../../formats/float-arrays.js';
import type { FilePosition } from '../../engine/engine.js';
import { MAX_LADDER_PLANES, TRITS_PER_BYTE } from '../../rules/ladder.js';
import { BLOCK_CODE_BYTES, BLOCK_TRITS } from '../../rules/memory.js';
import { sum, type Matrix } from '../../rules/tensors.js';
import type { LevelRow } from '../blocks/levels.js';

export function refusal(path: string, problem: string): TritiumError {
  return new TritiumError('input', `${path} ${problem}; use a file that a campaign exported`);
}

function damagedRow(path: string, matrix: string, row: number): TritiumError {
  return refusal(path, `is damaged in row ${row} of ${matrix}`);
}

const ROW_HEADER_BYTES = 10;
const BLOCK_BYTES = BLOCK_CODE_BYTES + 2;
const ROWS_PER_READ = 256;

export function saltRowBytes(cols: number, planes: number): number {
  return ROW_HEADER_BYTES + planes * Math.ceil(cols / BLOCK_TRITS) * BLOCK_BYTES;
}

function decodePlane(bytes: Buffer, cols: number): LevelRow {
  const levels = new Int8Array(cols);
  for (let col = 0; col < cols; col++) {
    const byte = (col >> 8) * BLOCK_BYTES + ((col >> 7) & 1) * 32 + (col & 31);
    levels[col] = (((bytes[byte] ?? 0) >> (2 * ((col >> 5) & 3))) & 3) - 1;
  }
  const scales = Uint16Array.from({ length: Math.ceil(cols / BLOCK_TRITS) }, (_, block) =>
    bytes.readUInt16LE(block * BLOCK_BYTES + BLOCK_CODE_BYTES),
  );
  return { levels, scales, group: BLOCK_TRITS };
}

/** Decodes a matrix of type 169, whose planes have their own scales. Yields each row as the planes that sum to it. */
export function* readSaltRows(from: FilePosition, matrix: Matrix, planes: number): Generator<LevelRow[]> {
  const { rows, cols } = matrix;
  const rowBytes = saltRowBytes(cols, planes);
  const planeBytes = (rowBytes - ROW_HEADER_BYTES) / planes;
  const header = Buffer.alloc(ROW_HEADER_BYTES, 'TSLT');
  header.set([1, planes], 4);
  header.writeUInt32LE(cols, 6);
  let batch: Buffer = Buffer.alloc(0);
  for (let row = 0; row < rows; row++) {
    if (row % ROWS_PER_READ === 0)
      batch = readRange(from.path, from.offset + row * rowBytes, ROWS_PER_READ * rowBytes);
    const bytes = batch.subarray((row % ROWS_PER_READ) * rowBytes);
    if (bytes.length < rowBytes || !header.equals(bytes.subarray(0, ROW_HEADER_BYTES)))
      throw damagedRow(from.path, matrix.name, row);
    const terms = Array.from({ length: planes }, (_, plane) =>
      decodePlane(bytes.subarray(ROW_HEADER_BYTES + plane * planeBytes), cols),
    );
    if (terms.some(({ levels, scales }) => levels.includes(2) || !scales.every(isFiniteHalf)))
      throw damagedRow(from.path, matrix.name, row);
    yield terms;
  }
}

const CODES = 3 ** TRITS_PER_BYTE;
const SCALE_BYTES = 2;

/** The five trits of each code, lowest first. */
const TRITS = Int8Array.from(
  { length: CODES * TRITS_PER_BYTE },
  (_, index) => (Math.floor(index / TRITS_PER_BYTE / 3 ** (index % TRITS_PER_BYTE)) % 3) - 1,
);

export function maxPlanesIn(planes: Uint8Array): number {
  return planes.reduce((max, count) => Math.max(max, count), 0);
}

/** Reads the number of planes of each row of a ladder matrix (type 170). */
export function readRowPlanes(from: FilePosition, { name, rows }: Matrix): Uint8Array {
  const planes = readRange(from.path, from.offset, rows);
  const bad =
    planes.length < rows
      ? planes.length
      : planes.findIndex((count) => count < 1 || count > MAX_LADDER_PLANES);
  if (bad >= 0) throw damagedRow(from.path, name, bad);
  return planes;
}

/** Decodes a row's levels from balanced ternary. Returns undefined for an invalid code or non-zero padding. */
function decodeLevels(codes: Uint8Array, cols: number, planes: number): Int8Array | undefined {
  const levels = new Int8Array(cols);
  let left = planes * cols;
  let col = 0;
  for (const code of codes) {
    const digits = Math.min(left, TRITS_PER_BYTE);
    if (code >= (digits === TRITS_PER_BYTE ? CODES : 3 ** digits)) return undefined;
    for (let digit = 0; digit < digits; digit++) {
      levels[col] = 3 * (levels[col] ?? 0) + (TRITS[code * TRITS_PER_BYTE + digit] ?? 0);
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
  const codeBytes = (count: number) => Math.ceil((count * cols) / TRITS_PER_BYTE);
  let unread: Buffer = Buffer.alloc(0);
  for (const [row, count] of planes.entries()) {
    if (row % ROWS_PER_READ === 0) {
      const batchBytes = sum(Array.from(planes.subarray(row, row + ROWS_PER_READ), codeBytes));
      unread = readRange(from.path, offset, batchBytes);
      offset += unread.length;
    }
    const bytes = codeBytes(count);
    const levels = decodeLevels(unread.subarray(0, bytes), cols, count);
    if (!levels) throw damagedRow(from.path, name, row);
    const scale = scales.readUInt16LE(row * SCALE_BYTES);
    if (!isFiniteHalf(scale)) throw damagedRow(from.path, name, row);
    unread = unread.subarray(bytes);
    yield { levels, scales: Uint16Array.of(scale), group: cols };
  }
}
