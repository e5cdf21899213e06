/** The format of `calibrated.tbst`, which holds the block student as calibration left it. */
import { F32_BYTES } from '../../../../formats/bytes.js';
import type { ModelSource, TensorSource } from '../../engine/engine.js';
import type { SourceModel } from '../../model/folder.js';
import { modelSource } from '../../model/model.js';
import { trainedType, type BlockGrid, type TrainedTypeName } from '../../rules/blocks/types.js';
import type { Dimensions } from '../../rules/records.js';
import { matricesOf, streamNormsOf, type Matrix } from '../../rules/tensors.js';
import { encodedBytes } from './encoding.js';

const MAGIC = 'TBST';
const VERSION = 1;
const FIXED_HEADER_BYTES = 40;

export interface BlockFile {
  readonly matrices: readonly (Matrix & { readonly grid: BlockGrid; readonly offset: number })[];
  readonly hasRemainders: boolean;
  readonly norms: readonly { readonly name: string; readonly offset: number }[];
  /** The offset after the last norm. */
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

/** Places every matrix in the `blocks` encoding, and then the norms as f32, after the header. */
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
  const normBytes = F32_BYTES * student.hidden;
  const norms = streamNormsOf(student).map(({ name }, index) => ({ name, offset: end + index * normBytes }));
  return { matrices, hasRemainders, norms, end: end + norms.length * normBytes };
}

export function blockTensors(
  path: string,
  { matrices, hasRemainders, norms }: BlockFile,
): Record<string, TensorSource> {
  const tensors: Record<string, TensorSource> = {};
  for (const { name, grid, offset } of matrices)
    tensors[name] = { path, offset, encoding: 'blocks', grid, hasRemainders };
  for (const { name, offset } of norms) tensors[name] = { path, offset, encoding: 'f32' };
  return tensors;
}

/** Returns the student to train: the matrices at `path`, which are already grown, with the source's vectors. */
export function blockStudent(
  { model, dimensions }: SourceModel,
  path: string,
  types: readonly TrainedTypeName[],
  hasRemainders: boolean,
): ModelSource {
  const calibrated = blockTensors(path, layOutBlocks(dimensions, types, hasRemainders));
  return modelSource({ config: model.config, dimensions, tensors: { ...model.tensors, ...calibrated } });
}
