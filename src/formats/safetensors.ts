/** Finds each tensor in a safetensors file. Only the header is read. */
import { statSync } from 'node:fs';
import { z } from 'zod';
import { TritiumError } from '../errors.js';
import { readRange } from './bytes.js';
import { conform } from './schema.js';
import { parseJson } from './strict-json.js';

const LENGTH_BYTES = 8;
const MAX_HEADER_BYTES = 100_000_000;
const FETCH_AGAIN = 'download or save the model again';

export interface StoredTensor {
  readonly path: string;
  readonly offset: number;
  readonly bytes: number;
  readonly dtype: string;
  readonly shape: readonly number[];
}

const damaged = { error: `is damaged; ${FETCH_AGAIN}` };
const size = z.int(damaged).nonnegative(damaged);
const headerSchema = z.record(z.string(), z.unknown(), damaged);
const entriesSchema = z.record(
  z.string(),
  z.object(
    { dtype: z.string(damaged), shape: z.array(size, damaged), data_offsets: z.tuple([size, size], damaged) },
    damaged,
  ),
);

/** Returns the tensors of one file, in the order of their bytes. */
export function readHeader(path: string): [string, StoredTensor][] {
  const refusal = (problem: string) => new TritiumError('input', `${path} ${problem}; ${FETCH_AGAIN}`);
  const stats = statSync(path, { throwIfNoEntry: false });
  if (!stats?.isFile()) throw refusal('is missing');
  if (stats.size < LENGTH_BYTES) throw refusal(`is truncated: it has ${stats.size} bytes`);
  const prefix = readRange(path, 0, LENGTH_BYTES);
  if (prefix.toString() === 'version ') throw refusal('is a Git LFS pointer, not the weights');
  const headerBytes = Number(prefix.readBigUInt64LE());
  if (headerBytes > MAX_HEADER_BYTES) throw refusal('is not a safetensors file');
  const dataStart = LENGTH_BYTES + headerBytes;
  if (dataStart > stats.size) throw refusal('is truncated inside its header');

  const text = readRange(path, LENGTH_BYTES, headerBytes).toString();
  const header = conform(headerSchema, parseJson(text, path), path);
  delete header.__metadata__;
  const tensors = Object.entries(conform(entriesSchema, header, path))
    .map(([name, { dtype, shape, data_offsets: range }]): [string, StoredTensor] => [
      name,
      { path, dtype, shape, offset: dataStart + range[0], bytes: range[1] - range[0] },
    ])
    .sort(([, left], [, right]) => left.offset - right.offset || left.bytes - right.bytes);

  let end = dataStart;
  for (const [name, tensor] of tensors) {
    if (tensor.offset !== end || tensor.bytes < 0) throw refusal(`has a gap or an overlap at ${name}`);
    end += tensor.bytes;
  }
  if (end > stats.size) throw refusal(`is truncated: it has ${stats.size} of ${end} bytes`);
  if (end < stats.size) throw refusal(`has ${stats.size - end} bytes after its last tensor`);
  return tensors;
}
