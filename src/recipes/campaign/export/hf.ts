/** Exports a folder for stock transformers. Weights are f32, the smallest float that holds them exactly. */
import { LosslessNumber } from 'lossless-json';
import { bytesOf, F32_BYTES, u64 } from '../../../formats/bytes.js';
import { parseJson } from '../../../formats/strict-json.js';
import { familyNamed } from '../../../models/families.js';
import type { Description } from '../formats/stock/config.js';
import { MODEL_CONFIG_FILE } from '../model/config.js';
import type { Model } from '../model/model.js';
import type { Tokenizer } from '../model/tokenizer.js';
import {
  cropRows,
  cropValues,
  paddedLength,
  paddedMatrices,
  paddedVectors,
  widthsOf,
} from '../rules/blocks/padding.js';
import { sum } from '../rules/tensors.js';
import { hfDifferences, hfTokenizerTexts, jsonText } from './hf-tokenizer.js';
import {
  requireStockFamily,
  mapRows,
  matrixWeights,
  vectorWeights,
  type ExportContents,
  type ExportedFile,
} from './weights.js';

const HEADER_ALIGNMENT = 8;

/** Returns config.json, with every key whose default differs in transformers written out. Floats stay floats. */
function configText({ config, dimensions }: Description): string {
  const stored = parseJson(config.text, MODEL_CONFIG_FILE, (literal) => new LosslessNumber(literal));
  return jsonText({
    ...(stored as object),
    architectures: [familyNamed(config.family).className],
    model_type: config.family,
    dtype: 'float32',
    torch_dtype: 'float32',
    head_dim: dimensions.head_dim,
    num_key_value_heads: dimensions.kv_heads,
    max_position_embeddings: config.context,
    // It names a file of the source's folder.
    transformers_weights: undefined,
  });
}

function textFile([name, text]: [string, string]): ExportedFile {
  return { name, bytes: Buffer.byteLength(text), chunks: () => [Buffer.from(text)] };
}

/** With `source`, the model's padding is left out again, since transformers refuses most padded widths. */
export function hfContents(model: Model, tokenizer: Tokenizer, source: Description = model): ExportContents {
  requireStockFamily(model);
  const widths = widthsOf(model.dimensions);
  const tensors = [
    ...paddedMatrices(source.dimensions, widths).map(({ matrix, rows, cols }) => {
      const stored = { name: matrix.name, rows: paddedLength(rows), cols: paddedLength(cols) };
      return {
        name: matrix.name,
        shape: [matrix.rows, matrix.cols],
        weights: matrix.rows * matrix.cols,
        exact: true,
        values: () =>
          mapRows(cropRows(matrixWeights(model, stored).values(), rows), (row) => cropValues(row, cols)),
      };
    }),
    ...paddedVectors(source.dimensions, widths).map(({ vector, axis, factor }) => {
      const stored = { name: vector.name, length: paddedLength(axis) };
      return {
        name: vector.name,
        shape: [vector.length],
        weights: vector.length,
        exact: factor === 1,
        values: () => [cropValues(vectorWeights(model, stored), axis).map((value) => value / factor)],
      };
    }),
  ].map((tensor) => ({ ...tensor, type: 'F32', bytes: tensor.weights * F32_BYTES }));

  let end = 0;
  const entries = tensors.map(({ name, type, shape, bytes }): [string, object] => [
    name,
    { dtype: type, shape, data_offsets: [end, (end += bytes)] },
  ]);
  const table = JSON.stringify({ __metadata__: { format: 'pt' }, ...Object.fromEntries(entries) });
  const padded = Buffer.from(table.padEnd(Math.ceil(table.length / HEADER_ALIGNMENT) * HEADER_ALIGNMENT));
  const header = Buffer.concat([u64(padded.length), padded]);
  const weights: ExportedFile = {
    name: 'model.safetensors',
    bytes: header.length + sum(tensors.map(({ bytes }) => bytes)),
    *chunks() {
      yield header;
      for (const tensor of tensors) yield* mapRows(tensor.values(), bytesOf);
    },
  };
  const texts = {
    [MODEL_CONFIG_FILE]: configText(source),
    ...hfTokenizerTexts(tokenizer, model.dimensions.vocab),
  };
  return {
    tensors,
    files: [weights, ...Object.entries(texts).map(textFile)],
    differences: hfDifferences(tokenizer, source.config.family),
  };
}
