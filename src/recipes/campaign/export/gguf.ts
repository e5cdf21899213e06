/** Writes a GGUF file for stock llama.cpp: an export, or a block campaign's artifact. */
import { bytesOf } from '../../../formats/bytes.js';
import { familyNamed } from '../../../models/families.js';
import { canonicalConfig, tokenizerKeys } from '../formats/artifact/layout.js';
import { layOutGguf, type GgufValue } from '../formats/gguf.js';
import {
  F32,
  isPaired,
  pairedRow,
  ROPE_FACTORS,
  SOURCE_CONFIG_KEY,
  stockName,
} from '../formats/stock/names.js';
import { provenanceKeys, type StockProvenance } from '../formats/stock/provenance.js';
import { withoutVocabulary } from '../formats/stock/tokenizer.js';
import type { Model } from '../model/model.js';
import { ropeFactors } from '../model/rope.js';
import type { Tokenizer } from '../model/tokenizer.js';
import {
  paddedLength,
  paddedMatrices,
  paddedVectors,
  padRows,
  padValues,
  widthsOf,
} from '../rules/blocks/padding.js';
import { aligned } from '../rules/blocks/sizes.js';
import { storedBytes } from '../rules/blocks/types.js';
import type { Widths } from '../rules/records.js';
import { sum } from '../rules/tensors.js';
import { architectureMetadata, requireRunnable, windowDifferences } from './gguf-architecture.js';
import { chooseEncoding, type Encoding } from './gguf-encodings.js';
import { ggufTokenizer } from './gguf-tokenizer.js';
import { vectorWeights, type ExportContents } from './weights.js';

const QUANTISATION_VERSION = 2;

export interface GgufOptions {
  /** Pads the model with zeros to these widths. */
  readonly widths?: Widths;
  readonly forGpu?: boolean;
  /** Makes the file a campaign's artifact, which also carries its source's tokenizer files. */
  readonly provenance?: StockProvenance;
}

interface StockTensor extends Encoding {
  readonly name: string;
  /** The fastest-varying dimension comes first. */
  readonly dimensions: readonly number[];
}

function* pairedForRope(rows: Iterable<Buffer>, headDim: number): Generator<Buffer> {
  const head = new Array<Buffer>(headDim);
  let index = 0;
  for (const row of rows) {
    head[pairedRow(index, headDim)] = row;
    index = (index + 1) % headDim;
    if (index === 0) yield* head;
  }
}

function inF32(name: string, length: number, values: () => Float32Array): StockTensor {
  return { name, dimensions: [length], type: F32, exact: true, rows: () => [bytesOf(values())] };
}

function stockTensors(model: Model, widths: Widths, forGpu: boolean): StockTensor[] {
  const { config, dimensions } = model;
  const { head_dim: headDim } = dimensions;
  const matrices = paddedMatrices(dimensions, widths).map((padded): StockTensor => {
    const { name } = padded.matrix;
    const encoding = chooseEncoding(model, padded, forGpu);
    const cols = paddedLength(padded.cols);
    // In every type, a row of zero bytes is a row of zeros.
    const rows = () => padRows(encoding.rows(), padded.rows, Buffer.alloc(storedBytes(encoding.type, cols)));
    return {
      ...encoding,
      name: stockName(name),
      dimensions: [cols, paddedLength(padded.rows)],
      rows: isPaired(config.family, name) ? () => pairedForRope(rows(), headDim) : rows,
    };
  });
  const vectors = paddedVectors(dimensions, widths).map(({ vector, axis, factor }) => {
    const scaled = () => vectorWeights(model, vector).map((value) => value * factor);
    return {
      ...inF32(stockName(vector.name), paddedLength(axis), () => padValues(scaled(), axis)),
      exact: factor === 1,
    };
  });
  const factors = () => Float32Array.from(ropeFactors(config.rope, headDim));
  return [
    ...matrices,
    ...vectors,
    ...(config.rope.llama3 ? [inF32(ROPE_FACTORS, headDim / 2, factors)] : []),
  ];
}

/** Returns tritium's own keys. A plain export has none. */
function ownKeys(
  { config, dimensions }: Model,
  tokenizer: Tokenizer,
  stockKeys: Readonly<Record<string, GgufValue>>,
  { widths, provenance }: GgufOptions,
): Record<string, GgufValue> {
  return {
    ...((widths ?? provenance) && { [SOURCE_CONFIG_KEY]: canonicalConfig(config.text, dimensions) }),
    ...(provenance && provenanceKeys(provenance)),
    ...(provenance && tokenizerKeys(withoutVocabulary(tokenizer.files.texts, stockKeys))),
  };
}

/** No weight is read until the file's chunks are. The header's size does not depend on the types or the widths. */
export async function ggufContents(
  model: Model,
  tokenizer: Tokenizer,
  options: GgufOptions = {},
): Promise<ExportContents & { readonly headerBytes: number }> {
  requireRunnable(model);
  const { widths = model.dimensions, forGpu = false } = options;
  const tensors = stockTensors(model, widthsOf(widths), forGpu).map((tensor) => {
    const weights = tensor.dimensions.reduce((product, length) => product * length);
    return { ...tensor, weights, bytes: storedBytes(tensor.type, weights) };
  });
  const weightsIn = (fileType: number) =>
    sum(tensors.filter(({ type }) => type.fileType === fileType).map(({ weights }) => weights));
  const [commonest = F32.fileType] = [...new Set(tensors.map(({ type }) => type.fileType))].sort(
    (left, right) => weightsIn(right) - weightsIn(left),
  );
  const { metadata: stockKeys, differences } = await ggufTokenizer(tokenizer, model.dimensions.vocab);
  const metadata = {
    'general.architecture': familyNamed(model.config.family).gguf.architecture,
    'general.file_type': commonest,
    'general.quantization_version': QUANTISATION_VERSION,
    ...architectureMetadata(model, widths),
    ...stockKeys,
    ...ownKeys(model, tokenizer, stockKeys, options),
  };
  const { header, fileBytes } = layOutGguf(
    metadata,
    tensors.map((tensor) => ({ ...tensor, type: tensor.type.id })),
  );
  function* chunks(): Generator<Buffer> {
    yield header;
    for (const tensor of tensors) {
      yield* tensor.rows();
      yield Buffer.alloc(aligned(tensor.bytes) - tensor.bytes);
    }
  }
  return {
    tensors: tensors.map((tensor) => ({ ...tensor, type: tensor.type.name })),
    files: [{ name: '', bytes: aligned(fileBytes), chunks }],
    differences: [...windowDifferences(model), ...differences],
    headerBytes: header.length,
  };
}
