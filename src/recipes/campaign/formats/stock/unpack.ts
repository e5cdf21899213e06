/** Turns a GGUF file's tensors into sources that an engine can load. */
import { writeSync } from 'node:fs';
import { TritiumError } from '../../../../errors.js';
import { bytesOf, readRange } from '../../../../formats/bytes.js';
import { isFiniteHalf, type FloatEncoding } from '../../../../formats/float-arrays.js';
import { checkDisk } from '../../engine/disk.js';
import type { TensorSource } from '../../engine/engine.js';
import { storedBytes, type BlockType, type TensorType } from '../../rules/blocks/types.js';
import { sum, type Matrix } from '../../rules/tensors.js';
import { batchesOf, encodedBytes, placeParts } from '../blocks/encoding.js';
import { BLOCK_LAYOUTS, type BlockLayout } from '../blocks/layouts.js';
import { blockCodec } from '../blocks/packing.js';
import { openScratchFile, type ScratchFile } from '../scratch.js';
import { pairedRow } from './names.js';

export type StoredType = BlockType | (TensorType & { readonly encoding: FloatEncoding });

/** A tensor under its Hugging Face name. A vector counts as one column. */
export interface StoredTensor extends Matrix {
  readonly type: StoredType;
  readonly offset: number;
  /** The head size, if its rows are in the order of `pairedRow`. */
  readonly pairedBy?: number;
}

export function unpackedBytes(tensor: StoredTensor): number {
  const { type, rows, cols } = tensor;
  return 'grid' in type ? encodedBytes(type.grid, tensor) : storedBytes(type, rows * cols);
}

/** Blocks as llama.cpp stores them, which only the native engine reads. */
type StockBlocks = TensorSource & { readonly stock: BlockLayout & { bytes: number; pairedBy?: number } };

/** Returns the source of a tensor that needs no copy. For any engine, those are floats in their own order. */
function inPlace(
  path: string,
  tensor: StoredTensor,
  isNative: boolean,
): TensorSource | StockBlocks | undefined {
  const { type, offset, pairedBy } = tensor;
  if (!('grid' in type)) return pairedBy ? undefined : { path, offset, encoding: type.encoding };
  const layout = BLOCK_LAYOUTS[type.name];
  if (!isNative || layout.codes === 'trits') return undefined;
  return {
    path,
    offset,
    encoding: 'blocks',
    grid: type.grid,
    stock: { ...layout, bytes: type.bytes, pairedBy },
  };
}

/** Yields the stored bytes of a few rows at a time, in transformers' order. */
function* storedBatches(path: string, tensor: StoredTensor) {
  const { pairedBy } = tensor;
  const rowBytes = storedBytes(tensor.type, tensor.cols);
  for (const batch of batchesOf(tensor, pairedBy)) {
    const stored = readRange(path, tensor.offset + batch.first * rowBytes, batch.count * rowBytes);
    if (stored.length < batch.count * rowBytes)
      throw new TritiumError('altered', `${path} became shorter while it was being read; restore it`);
    const rowAt = (row: number) => stored.subarray(row * rowBytes, (row + 1) * rowBytes);
    const bytes = pairedBy
      ? Buffer.concat(Array.from({ length: batch.count }, (_, row) => rowAt(pairedRow(row, pairedBy))))
      : stored;
    yield { ...batch, bytes, offset: batch.first * rowBytes };
  }
}

/** Yields the pieces of a tensor's copy, each with its offset in that copy. */
function* copyPieces(
  path: string,
  tensor: StoredTensor,
): Generator<{ values: ArrayBufferView; offset: number }> {
  const codec = 'grid' in tensor.type ? blockCodec(tensor.type) : undefined;
  for (const batch of storedBatches(path, tensor)) {
    const blocks = codec?.unpack(batch.bytes);
    if (blocks && !(blocks.scales.every(isFiniteHalf) && blocks.offsets.every(isFiniteHalf)))
      throw new TritiumError(
        'input',
        `${path}: ${tensor.name} has a scale that is not finite; get the file again`,
      );
    yield* blocks ? placeParts(blocks, tensor, batch) : [{ values: batch.bytes, offset: batch.offset }];
  }
}

function writeAt(fd: number, bytes: Buffer, offset: number): void {
  for (let written = 0; written < bytes.length;)
    written += writeSync(fd, bytes, written, bytes.length - written, offset + written);
}

export interface Unpacked {
  readonly sources: Record<string, TensorSource>;
  /** Undefined if no tensor was copied. */
  readonly scratch?: ScratchFile;
}

/** The copies take about a byte a weight, in a scratch file in `folder`. With `isNative` most files need none. */
export function unpackTensors(
  path: string,
  tensors: readonly StoredTensor[],
  { folder, isNative }: { readonly folder: string; readonly isNative: boolean },
): Unpacked {
  const sources: Record<string, TensorSource> = {};
  const copied: StoredTensor[] = [];
  for (const tensor of tensors) {
    const source = inPlace(path, tensor, isNative);
    if (source) sources[tensor.name] = source;
    else copied.push(tensor);
  }
  if (copied.length === 0) return { sources };

  const bytes = sum(copied.map(unpackedBytes));
  checkDisk([{ what: `unpacking ${path}`, path: folder, bytes }], 'point TMPDIR at another disk');
  const scratch = openScratchFile(folder, bytes);
  let end = 0;
  for (const tensor of copied) {
    const { name, type } = tensor;
    const position = { path: scratch.path, offset: end };
    for (const { values, offset } of copyPieces(path, tensor))
      writeAt(scratch.fd, bytesOf(values), end + offset);
    end += unpackedBytes(tensor);
    sources[name] =
      'grid' in type
        ? { ...position, encoding: 'blocks', grid: type.grid }
        : { ...position, encoding: type.encoding };
  }
  return { sources, scratch };
}
