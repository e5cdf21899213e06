/** The format of `calibrated.tlst`, which holds the ladder's student as calibration left it. */
import { F32_BYTES, readRange } from '../../../formats/bytes.js';
import type { ModelSource, TensorSource } from '../engine/engine.js';
import type { SourceModel } from '../model/folder.js';
import { modelSource } from '../model/model.js';
import type { Dimensions } from '../rules/records.js';
import { matricesOf, type Matrix } from '../rules/tensors.js';

const MAGIC = 'TLST';
const VERSION = 1;
const HEADER_BYTES = 40;

export function startHeader(fingerprint: string): Buffer {
  return Buffer.concat([Buffer.from(MAGIC), Buffer.of(VERSION, 0, 0, 0), Buffer.from(fingerprint, 'hex')]);
}

export function layOutStart(student: Dimensions): {
  matrices: (Matrix & { offset: number })[];
  bytes: number;
} {
  let bytes = HEADER_BYTES;
  const matrices = matricesOf(student).map((matrix) => {
    const offset = bytes;
    bytes += matrix.rows * (1 + F32_BYTES + F32_BYTES * matrix.cols);
    return { ...matrix, offset };
  });
  return { matrices, bytes };
}

/** For each matrix, the planes of each row. */
export function readPlanes(path: string, student: Dimensions): Uint8Array[] {
  return layOutStart(student).matrices.map(({ offset, rows }) => readRange(path, offset, rows));
}

/** Returns the student to train: the matrices at `path`, which are already grown, with the source's vectors. */
export function calibratedStudent({ model, dimensions }: SourceModel, path: string): ModelSource {
  const tensors: Record<string, TensorSource> = { ...model.tensors };
  for (const { name, offset } of layOutStart(dimensions).matrices) {
    tensors[name] = { path, offset, encoding: 'ladder-start' };
  }
  return modelSource({ config: model.config, dimensions, tensors });
}
