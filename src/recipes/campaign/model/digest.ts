/** The semantic digest of a model, which covers all that determines its function and ignores how it is stored. */
import { TritiumError } from '../../../errors.js';
import { countedText, u64 } from '../../../formats/bytes.js';
import { allFinite, floatChunks, readFloats, type FloatRun } from '../../../formats/float-arrays.js';
import { BulkHasher } from '../../../platform/hashing/digest.js';
import type { Widening } from '../engine/engine.js';
import {
  attentionVectorsOf,
  FINAL_NORM,
  LAYER_NORMS,
  layerPrefixes,
  matricesOf,
  type Matrix,
} from '../rules/tensors.js';
import type { FloatModel } from './folder.js';
import { tensorOf } from './model.js';

const SWIGLU_WITHOUT_SUB_NORMS = [1, 0, 0];

/** Yields the rows of a widened MLP matrix. `rows` and `cols` are its shape after widening. */
function* widenedRows(run: FloatRun, matrix: Matrix, widening: Widening): Generator<Float32Array> {
  const { name, rows, cols } = matrix;
  const { sourceIndices, shares } = widening;
  const stored = readFloats(run);
  if (!name.endsWith('down_proj.weight')) {
    for (const source of sourceIndices) yield stored.subarray(source * cols, (source + 1) * cols);
    return;
  }
  const storedCols = run.count / rows;
  const row = new Float32Array(cols);
  for (let start = 0; start < run.count; start += storedCols) {
    for (let col = 0; col < cols; col++) {
      row[col] = (stored[start + (sourceIndices[col] ?? 0)] ?? NaN) * (shares[col] ?? NaN);
    }
    yield row;
  }
}

/** Computes the digest. Since this reads every weight, it also refuses those that are not finite. */
export function modelDigest(model: FloatModel, widening?: Widening): string {
  const { config } = model;
  const shape = {
    ...model.dimensions,
    intermediate: widening?.shares.length ?? model.dimensions.intermediate,
  };
  const hasher = new BulkHasher();

  function addValues(name: string, count: number, chunks: Iterable<Float32Array>): void {
    hasher.update(u64(count));
    for (const chunk of chunks) {
      if (!allFinite(chunk)) {
        const problem = `${name} holds a value that is not finite; download or save the model again`;
        throw new TritiumError('input', `${tensorOf(model, name).path}: ${problem}`);
      }
      hasher.update(chunk);
    }
  }
  const addVector = (name: string, length: number) =>
    addValues(name, length, length === 0 ? [] : floatChunks(tensorOf(model, name)));

  hasher.update('tritium-tied-swiglu-training-model-v1').update(countedText(config.family));
  const { layers, hidden, heads, kv_heads, head_dim, intermediate } = shape;
  hasher.update(
    Buffer.concat([layers, hidden, heads, kv_heads, head_dim, intermediate, config.context].map(u64)),
  );
  hasher.update(Float32Array.of(config.rope.theta, config.rmsEpsilon));
  hasher.update(
    Uint8Array.from([...SWIGLU_WITHOUT_SUB_NORMS, shape.qk_norm, shape.qkv_bias, shape.tied_head], Number),
  );

  const matrices = matricesOf(shape);
  hasher.update(u64(matrices.length));
  for (const matrix of matrices) {
    const { name, rows, cols } = matrix;
    const run = tensorOf(model, name);
    hasher.update(Buffer.concat([countedText(name), u64(rows), u64(cols)]));
    const isWidened = widening && run.count !== rows * cols;
    addValues(name, rows * cols, isWidened ? widenedRows(run, matrix, widening) : floatChunks(run));
  }
  for (const norm of LAYER_NORMS) {
    hasher.update(u64(layers));
    for (const prefix of layerPrefixes(shape)) addVector(prefix + norm, hidden);
  }
  if (shape.qkv_bias || shape.qk_norm) {
    hasher.update('tritium-standard-qwen-attention-constants-v1').update(u64(layers));
    for (const { name, length } of attentionVectorsOf(shape)) addVector(name, length);
  }
  addVector(FINAL_NORM, hidden);

  const scaling = config.rope.llama3;
  if (scaling) {
    const { factor, low_freq_factor: low, high_freq_factor: high } = scaling;
    const context = scaling.original_max_position_embeddings;
    hasher.update('tritium-llama3-rope-scaling-v1').update(Float64Array.of(factor, low, high, context));
  }
  const { slidingWindows, usesRope } = config.attention;
  if (slidingWindows)
    hasher.update('tritium-sliding-windows-v1').update(Buffer.concat(slidingWindows.map(u64)));
  if (usesRope) hasher.update('tritium-layers-with-rope-v1').update(Uint8Array.from(usesRope, Number));
  return hasher.hex();
}
