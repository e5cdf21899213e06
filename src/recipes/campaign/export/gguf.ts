/** Exports a GGUF file for stock llama.cpp, with each matrix in the smallest type that is faithful to it. */
import { TritiumError } from '../../../errors.js';
import { bytesOf } from '../../../formats/bytes.js';
import { fromHalf, isFiniteHalf, toHalf } from '../../../formats/float-arrays.js';
import { familyNamed } from '../../../models/families.js';
import { BLOCK_TYPES, packRow, Q8_0, type BlockType, type LevelRow } from '../formats/gguf-blocks.js';
import { aligned, layOutGguf, type GgufValue } from '../formats/gguf.js';
import type { Model } from '../model/model.js';
import { ropeFrequencies } from '../model/rope.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { matricesOf, sum, vectorsOf, type Matrix } from '../rules/tensors.js';
import { ggufTokenizer } from './gguf-tokenizer.js';
import {
  cannotExport,
  mapRows,
  matrixWeights,
  requireStockFamily,
  vectorWeights,
  type ExportContents,
  type MatrixWeights,
} from './weights.js';

type StockType = Omit<BlockType, 'maxLevel' | 'pack'>;

const F32: StockType = { name: 'F32', id: 0, fileType: 0, weights: 1, bytes: 4 };
const F16: StockType = { name: 'F16', id: 1, fileType: 1, weights: 1, bytes: 2 };

interface Encoding {
  readonly type: StockType;
  readonly exact: boolean;
  rows(): Iterable<Buffer>;
}

function toFiniteHalf(value: number, name: string): number {
  const bits = toHalf(value);
  if (isFiniteHalf(bits)) return bits;
  throw new TritiumError('input', `${name} has a weight too large for F16; export with --format hf`);
}

function roundedToHalves(values: Float32Array, name: string): Buffer {
  const halves = new Uint16Array(values.length);
  for (let col = 0; col < values.length; col++) halves[col] = toFiniteHalf(values[col] ?? 0, name);
  return bytesOf(halves);
}

function roundedToBytes(values: Float32Array, name: string): LevelRow {
  const group = Q8_0.weights;
  const levels = new Int8Array(values.length);
  const scales = new Uint16Array(values.length / group);
  for (let first = 0; first < values.length; first += group) {
    let largest = 0;
    for (let col = first; col < first + group; col++) largest = Math.max(largest, Math.abs(values[col] ?? 0));
    if (largest === 0) continue;
    // The scale is rounded up, so that no level overflows.
    const nearest = toFiniteHalf(largest / Q8_0.maxLevel, name);
    const bits = fromHalf(nearest) * Q8_0.maxLevel < largest ? nearest + 1 : nearest;
    const scale = fromHalf(bits);
    scales[first / group] = bits;
    for (let col = first; col < first + group; col++) levels[col] = Math.round((values[col] ?? 0) / scale);
  }
  return { levels, scales, group };
}

function chooseEncoding(weights: MatrixWeights, { name, cols }: Matrix): Encoding {
  const { grid } = weights;
  const exactType =
    grid &&
    BLOCK_TYPES.find(
      (type) =>
        grid.maxLevel <= type.maxLevel &&
        cols % type.weights === 0 &&
        (grid.group >= cols || grid.group % type.weights === 0),
    );
  if (exactType) {
    const pack = (row: LevelRow) => packRow(exactType, row);
    return { type: exactType, exact: true, rows: () => mapRows(grid.rows(), pack) };
  }
  if (weights.quantised && cols % Q8_0.weights === 0) {
    const encode = (values: Float32Array) => packRow(Q8_0, roundedToBytes(values, name));
    return { type: Q8_0, exact: false, rows: () => mapRows(weights.values(), encode) };
  }
  const round = (values: Float32Array) => roundedToHalves(values, name);
  return { type: F16, exact: grid?.maxLevel === 1, rows: () => mapRows(weights.values(), round) };
}

const QUANTISATION_VERSION = 2;
const RENAMINGS = Object.entries({
  'model.embed_tokens': 'token_embd',
  'model.norm': 'output_norm',
  'model.layers': 'blk',
  lm_head: 'output',
  input_layernorm: 'attn_norm',
  post_attention_layernorm: 'ffn_norm',
  'self_attn.o_proj': 'attn_output',
  'self_attn.': 'attn_',
  'mlp.': 'ffn_',
  _proj: '',
});

interface StockTensor extends Encoding {
  readonly name: string;
  /** The fastest-varying dimension comes first. */
  readonly dimensions: readonly number[];
}

function stockName(name: string): string {
  return RENAMINGS.reduce((renamed, [from, to]) => renamed.replace(from, to), name);
}

/** Reorders a head's rows: transformers' RoPE pairs row i with i + half, and llama.cpp's Llama pairs neighbours. */
function* pairedForRope(rows: Iterable<Buffer>, headDim: number): Generator<Buffer> {
  const head = new Array<Buffer>(headDim);
  let index = 0;
  for (const row of rows) {
    head[2 * (index % (headDim / 2)) + Number(index >= headDim / 2)] = row;
    index = (index + 1) % headDim;
    if (index === 0) yield* head;
  }
}

function inF32(name: string, length: number, values: () => Float32Array): StockTensor {
  return { name, dimensions: [length], type: F32, exact: true, rows: () => [bytesOf(values())] };
}

/** llama.cpp divides each plain frequency by its factor. */
function ropeFactors({ config: { rope }, dimensions: { head_dim: headDim } }: Model): StockTensor[] {
  if (!rope.llama3) return [];
  const scaled = ropeFrequencies(rope, headDim);
  const factors = ropeFrequencies({ ...rope, llama3: null }, headDim).map(
    (plain, pair) => plain / (scaled[pair] ?? NaN),
  );
  return [inF32('rope_freqs.weight', factors.length, () => Float32Array.from(factors))];
}

function stockTensors(model: Model): StockTensor[] {
  const { config, dimensions } = model;
  const matrices = matricesOf(dimensions).map((matrix): StockTensor => {
    const encoding = chooseEncoding(matrixWeights(model, matrix), matrix);
    const isPaired = familyNamed(config.family).gguf.pairsNeighbours && /\.[qk]_proj\./.test(matrix.name);
    return {
      ...encoding,
      name: stockName(matrix.name),
      dimensions: [matrix.cols, matrix.rows],
      rows: () => (isPaired ? pairedForRope(encoding.rows(), dimensions.head_dim) : encoding.rows()),
    };
  });
  const vectors = vectorsOf(dimensions).map((vector) =>
    inF32(stockName(vector.name), vector.length, () => vectorWeights(model, vector)),
  );
  return [...matrices, ...vectors, ...ropeFactors(model)];
}

/**
 * llama.cpp has no sliding window for these families. Up to the window's length that makes no difference, so the file
 * declares no longer a context.
 */
function contextLimit({ config }: Model): number | undefined {
  const limit = Math.min(...(config.attention.slidingWindows ?? []).filter((window) => window > 0));
  return limit < config.context ? limit : undefined;
}

function windowDifferences(model: Model): string[] {
  const limit = contextLimit(model);
  if (limit === undefined) return [];
  return [
    `llama.cpp does not apply the model's sliding window, so the file declares a context of ${limit} tokens; do not raise it`,
  ];
}

function architectureMetadata(model: Model): Record<string, GgufValue> {
  const { config, dimensions } = model;
  const { architecture } = familyNamed(config.family).gguf;
  const values = {
    block_count: dimensions.layers,
    context_length: contextLimit(model) ?? config.context,
    embedding_length: dimensions.hidden,
    feed_forward_length: dimensions.intermediate,
    vocab_size: dimensions.vocab,
    'attention.head_count': dimensions.heads,
    'attention.head_count_kv': dimensions.kv_heads,
    'attention.key_length': dimensions.head_dim,
    'attention.value_length': dimensions.head_dim,
    'attention.layer_norm_rms_epsilon': { f32: config.rmsEpsilon },
    'rope.dimension_count': dimensions.head_dim,
    'rope.freq_base': { f32: config.rope.theta },
  };
  return Object.fromEntries(Object.entries(values).map(([key, value]) => [`${architecture}.${key}`, value]));
}

function requireRunnable(model: Model): void {
  const { family, rope, attention } = model.config;
  const { gguf } = familyNamed(family);
  const { heads, head_dim: headDim, hidden, layers } = model.dimensions;
  requireStockFamily(model);
  const lacking = (feature: string) =>
    cannotExport(
      model,
      `has ${feature}, which llama.cpp's ${gguf.architecture} lacks; export with --format hf`,
    );
  if (rope.llama3 && !gguf.scalesRope) throw lacking("Llama 3's RoPE scaling");
  if (!gguf.ownHeadDim && heads * headDim !== hidden) throw lacking('a head_dim of its own');
  const stockUsesRope = (layer: number) => !gguf.noRopeInterval || (layer + 1) % gguf.noRopeInterval !== 0;
  for (let layer = 0; layer < layers; layer++) {
    if ((attention.usesRope?.[layer] ?? true) !== stockUsesRope(layer))
      throw lacking('no_rope_layers of its own');
  }
}

export async function ggufContents(model: Model, tokenizer: Tokenizer): Promise<ExportContents> {
  requireRunnable(model);
  const tensors = stockTensors(model).map((tensor) => {
    const weights = tensor.dimensions.reduce((product, length) => product * length);
    return { ...tensor, weights, bytes: (weights / tensor.type.weights) * tensor.type.bytes };
  });
  const weightsIn = (type: object) =>
    sum(tensors.filter((each) => each.type === type).map(({ weights }) => weights));
  const [commonest = F32] = [...new Set(tensors.map(({ type }) => type))].sort(
    (left, right) => weightsIn(right) - weightsIn(left),
  );
  const { metadata: tokenizerKeys, differences } = await ggufTokenizer(tokenizer, model.dimensions.vocab);
  const metadata = {
    'general.architecture': familyNamed(model.config.family).gguf.architecture,
    'general.file_type': commonest.fileType,
    'general.quantization_version': QUANTISATION_VERSION,
    ...architectureMetadata(model),
    ...tokenizerKeys,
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
  };
}
