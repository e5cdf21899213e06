/** A file that stock llama.cpp runs. */
import { bytesOf } from '../../../formats/bytes.js';
import { aligned, layOutGguf, type GgufValue } from '../formats/gguf.js';
import type { Model } from '../model/model.js';
import { ropeFrequencies } from '../model/rope.js';
import type { Tokenizer } from '../model/tokenizer.js';
import { matricesOf, sum, vectorsOf } from '../rules/tensors.js';
import { cannotExport, demandStockFamily, type ExportContents } from './contents.js';
import { encodingFor, F32, type Encoding } from './gguf-types.js';
import { vocabularyMetadata } from './gguf-vocabulary.js';
import { matrixWeights, vectorWeights } from './weights.js';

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
  /** Fastest first. */
  readonly dimensions: readonly number[];
}

function stockName(name: string): string {
  return RENAMINGS.reduce((renamed, [from, to]) => renamed.replace(from, to), name);
}

/** transformers turns row i of a head with row i + half. For Llama, llama.cpp turns neighbours. */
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
function ropeFactors({ config: { rope, headDim } }: Model): StockTensor[] {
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
    const encoding = encodingFor(matrixWeights(model, matrix), matrix);
    const isPaired = config.family === 'llama' && /\.[qk]_proj\./.test(matrix.name);
    return {
      ...encoding,
      name: stockName(matrix.name),
      dimensions: [matrix.cols, matrix.rows],
      rows: () => (isPaired ? pairedForRope(encoding.rows(), config.headDim) : encoding.rows()),
    };
  });
  const vectors = vectorsOf(dimensions).map((vector) =>
    inF32(stockName(vector.name), vector.length, () => vectorWeights(model, vector)),
  );
  return [...matrices, ...vectors, ...ropeFactors(model)];
}

function architectureMetadata({ config, dimensions }: Model): Record<string, GgufValue> {
  const values = {
    block_count: dimensions.layers,
    context_length: config.context,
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
  return Object.fromEntries(Object.entries(values).map(([key, value]) => [`${config.family}.${key}`, value]));
}

function demandRunnable(model: Model): void {
  const { family, rope, heads, headDim, hidden } = model.config;
  demandStockFamily(model);
  const lacking = (feature: string) =>
    cannotExport(model, `has ${feature}, which llama.cpp's ${family} lacks; export with --format hf`);
  if (rope.llama3 && family !== 'llama') throw lacking("Llama 3's RoPE scaling");
  if (family === 'qwen2' && heads * headDim !== hidden) throw lacking('a head_dim of its own');
}

export async function ggufContents(model: Model, tokenizer: Tokenizer): Promise<ExportContents> {
  demandRunnable(model);
  const tensors = stockTensors(model).map((tensor) => {
    const weights = tensor.dimensions.reduce((product, length) => product * length);
    return { ...tensor, weights, bytes: (weights / tensor.type.weights) * tensor.type.bytes };
  });
  const weightsIn = (type: object) =>
    sum(tensors.filter((each) => each.type === type).map(({ weights }) => weights));
  const [commonest = F32] = [...new Set(tensors.map(({ type }) => type))].sort(
    (left, right) => weightsIn(right) - weightsIn(left),
  );
  const metadata = {
    'general.architecture': model.config.family,
    'general.file_type': commonest.fileType,
    'general.quantization_version': QUANTISATION_VERSION,
    ...architectureMetadata(model),
    ...(await vocabularyMetadata(tokenizer, model.dimensions.vocab)),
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
  };
}
