/** The format of `calibrated.tbst`, which holds the block student as calibration left it. */
import type { ModelSource, TensorSource } from '../../engine/engine.js';
import type { SourceModel } from '../../model/folder.js';
import { modelSource } from '../../model/model.js';
import { trainedType, type BlockGrid, type TrainedTypeName } from '../../rules/blocks/types.js';
import type { Dimensions } from '../../rules/records.js';
import { matricesOf, type Matrix } from '../../rules/tensors.js';
import { encodedBytes } from './encoding.js';

const MAGIC = 'TBST';
const VERSION = 1;
const FIXED_HEADER_BYTES = 40;

export interface BlockFile {
  readonly matrices: readonly (Matrix & { readonly grid: BlockGrid; readonly offset: number })[];
  readonly hasRemainders: boolean;
  /** The offset after the last matrix. */
  readonly end: number;
}

export function blockStartHeader(
  fingerprint: string,
  types: readonly TrainedTypeName[],
  hasRemainders: boolean,
): Buffer {
  return Buffer.concat([
    Buffer.from(MAGIC),
    Buffer.of(VERSION, Number(hasRemainders), 0, 0),
    Buffer.from(fingerprint, 'hex'),
    Buffer.from(types.map((name) => trainedType(name).id)),
  ]);
}

/** Places every matrix in the `blocks` encoding, after the header. */
export function layOutBlocks(
  student: Dimensions,
  types: readonly TrainedTypeName[],
  hasRemainders: boolean,
): BlockFile {
  let end = FIXED_HEADER_BYTES + types.length;
  const matrices = matricesOf(student).map((matrix, index) => {
    const { grid } = trainedType(types[index] ?? 'Q8_0');
    const offset = end;
    end += encodedBytes(grid, matrix, hasRemainders);
    return { ...matrix, grid, offset };
  });
  return { matrices, hasRemainders, end };
}

export function blockTensors(
  path: string,
  { matrices, hasRemainders }: BlockFile,
): Record<string, TensorSource> {
  return Object.fromEntries(
    matrices.map(({ name, grid, offset }) => [
      name,
      { path, offset, encoding: 'blocks', grid, hasRemainders },
    ]),
  );
}

/** Returns the student to train: the matrices at `path`, which are already grown, with the source's vectors. */
export function blockStudent(
  { model, dimensions }: SourceModel,
  path: string,
  types: readonly TrainedTypeName[],
  hasRemainders: boolean,
): ModelSource {
  const matrices = blockTensors(path, layOutBlocks(dimensions, types, hasRemainders));
  return modelSource({ config: model.config, dimensions, tensors: { ...model.tensors, ...matrices } });
}
