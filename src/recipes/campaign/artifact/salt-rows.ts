/** Decodes a matrix of type 169, whose planes each have scales of their own. */
import { readRange } from '../../../formats/bytes.js';
import { isFiniteHalf } from '../../../formats/half.js';
import type { FilePosition } from '../engine/engine.js';
import type { LevelRow } from '../formats/gguf-blocks.js';
import { BLOCK_CODE_BYTES, BLOCK_TRITS } from '../rules/geometry.js';
import type { Matrix } from '../rules/tensors.js';
import { damagedRow } from './refusal.js';

const ROW_HEADER_BYTES = 10;
const BLOCK_BYTES = BLOCK_CODE_BYTES + 2;
const ROWS_A_READ = 256;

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

/** Each row, as the planes that add up to it. */
export function* readSaltRows(from: FilePosition, matrix: Matrix, planes: number): Generator<LevelRow[]> {
  const { rows, cols } = matrix;
  const rowBytes = saltRowBytes(cols, planes);
  const planeBytes = (rowBytes - ROW_HEADER_BYTES) / planes;
  const header = Buffer.alloc(ROW_HEADER_BYTES, 'TSLT');
  header.set([1, planes], 4);
  header.writeUInt32LE(cols, 6);
  let batch: Buffer = Buffer.alloc(0);
  for (let row = 0; row < rows; row++) {
    if (row % ROWS_A_READ === 0)
      batch = readRange(from.path, from.offset + row * rowBytes, ROWS_A_READ * rowBytes);
    const bytes = batch.subarray((row % ROWS_A_READ) * rowBytes);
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
