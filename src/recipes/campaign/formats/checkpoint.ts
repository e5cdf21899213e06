/** Sharded checkpoints: masters and both moments, each joined into one array and cut into equal chunks. */
import { F32_BYTES, u64 } from '../../../formats/bytes.js';
import type { StateRange } from '../engine/engine.js';
import { sum } from '../rules/tensors.js';

const VERSION = 1;
const ARRAYS = ['masters', 'm', 'v'] as const;
const OPTIMISER_ARRAYS = 2;

export interface CheckpointShape {
  readonly step: number;
  readonly shards: number;
  /** The elements of each matrix, in canonical order. */
  readonly lengths: readonly number[];
}

export interface ShardLayout {
  readonly name: string;
  readonly header: Buffer;
  readonly bytes: number;
  /** The rest of the file is zeros. */
  readonly ranges: readonly Omit<StateRange, 'path'>[];
}

interface CheckpointLayout {
  readonly manifest: { readonly name: string; readonly contents: Buffer };
  readonly shards: readonly ShardLayout[];
}

function header(magic: string, fields: readonly number[]): Buffer {
  return Buffer.concat([Buffer.from(magic), Buffer.of(VERSION), ...fields.map(u64)]);
}

export function layOutCheckpoint({ step, shards, lengths }: CheckpointShape): CheckpointLayout {
  const elements = sum(lengths);
  const chunk = Math.ceil(elements / shards);
  return {
    manifest: {
      name: `step_${step}_manifest.tdcp`,
      contents: header('TDCM', [step, shards, OPTIMISER_ARRAYS, elements, chunk, lengths.length, ...lengths]),
    },
    shards: Array.from({ length: shards }, (_, index) => {
      const shardHeader = header('TDCP', [step, shards, index, OPTIMISER_ARRAYS, chunk]);
      const offsetOf = (array: number) => shardHeader.length + array * chunk * F32_BYTES;
      const start = index * chunk;
      const count = Math.min(chunk, elements - start);
      return {
        name: `step_${step}_shard_${String(index).padStart(4, '0')}.tdcp`,
        header: shardHeader,
        bytes: offsetOf(ARRAYS.length),
        ranges: count > 0 ? ARRAYS.map((array, at) => ({ array, start, count, offset: offsetOf(at) })) : [],
      };
    }),
  };
}
