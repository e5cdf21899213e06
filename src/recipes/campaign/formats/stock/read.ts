/** Opens a GGUF file for llama.cpp as a model, whoever wrote it. Its weights are unpacked when they are first used. */
import { statSync } from 'node:fs';
import type { TokenizerFiles } from '../../model/tokenizer-files.js';
import { BLOCK_TYPES, storedBytes } from '../../rules/blocks/types.js';
import { bitsPerWeight } from '../../rules/ladder.js';
import { matricesOf, sum, vectorsOf } from '../../rules/tensors.js';
import type { Artifact } from '../artifact/read.js';
import { damaged, describeStockModel, unsupported, type Description, type StockFile } from './config.js';
import { BF16, F16, F32, isPaired, ROPE_FACTORS, stockName } from './names.js';
import { provenanceIn } from './provenance.js';
import { ordinaryStockTokens, stockTokenizerFiles } from './tokenizer.js';
import { unpackedBytes, unpackTensors, type StoredTensor, type StoredType, type Unpacked } from './unpack.js';

const FLOAT_TYPES: readonly StoredType[] = [
  { ...F32, encoding: 'f32' },
  { ...F16, encoding: 'f16' },
  { ...BF16, encoding: 'bf16' },
];

/** The types whose weights are entries of a codebook, or small floats, by their numbers. */
const OTHER_TYPES: Readonly<Record<number, string>> = {
  16: 'IQ2_XXS',
  17: 'IQ2_XS',
  18: 'IQ3_XXS',
  19: 'IQ1_S',
  21: 'IQ3_S',
  22: 'IQ2_S',
  29: 'IQ1_M',
  39: 'MXFP4',
  40: 'NVFP4',
};

/** `shape` has the fastest-varying dimension first, as the file does. */
function findTensor(file: StockFile, name: string, shape: readonly number[]) {
  const stored = file.tensors.get(name);
  if (!stored) throw damaged(file, `has no tensor ${name}`);
  const readable = shape.length === 1 ? FLOAT_TYPES : [...FLOAT_TYPES, ...BLOCK_TYPES];
  const type = readable.find(({ id }) => id === stored.type);
  if (!type) {
    const typeName = OTHER_TYPES[stored.type] ?? `type ${stored.type}`;
    throw unsupported(file, `stores ${name} as ${typeName}, which is not supported`);
  }
  if (stored.dimensions.join() !== shape.join() || (shape[0] ?? 0) % type.weights !== 0)
    throw damaged(
      file,
      `has ${name} as ${type.name} [${stored.dimensions.join(', ')}], but its keys imply [${shape.join(', ')}]`,
    );
  return { type, offset: stored.offset };
}

function storedTensors(file: StockFile, { config, dimensions }: Description): StoredTensor[] {
  const wanted = [
    ...matricesOf(dimensions).map((matrix) => ({ ...matrix, shape: [matrix.cols, matrix.rows] })),
    ...vectorsOf(dimensions).map(({ name, length }) => ({ name, rows: length, cols: 1, shape: [length] })),
  ];
  const known = new Set([ROPE_FACTORS, ...wanted.map(({ name }) => stockName(name))]);
  const other = [...file.tensors.keys()].find((name) => !known.has(name));
  if (other !== undefined) throw unsupported(file, `has the tensor ${other}, which is not supported`);
  return wanted.map(({ shape, ...tensor }) => ({
    ...tensor,
    ...findTensor(file, stockName(tensor.name), shape),
    pairedBy: isPaired(config.family, tensor.name) ? dimensions.head_dim : undefined,
  }));
}

export function readStockModel(file: StockFile, scratchFolder: string): Artifact {
  const { path, metadata } = file;
  if (Number(metadata.get('split.count') ?? 1) > 1)
    throw unsupported(file, 'is one part of a split model', 'join the parts with `llama-gguf-split --merge`');
  const { size } = statSync(path);
  const ropeOffset = file.tensors.get(ROPE_FACTORS)?.offset ?? 0;
  if (ropeOffset >= size) throw damaged(file, `is truncated: it ends before ${ROPE_FACTORS}`);
  const { config, dimensions, source } = describeStockModel(file);
  const stored = storedTensors(file, { config, dimensions });
  const bytesOf = ({ type, rows, cols }: StoredTensor) => storedBytes(type, rows * cols);
  const cutOff = stored.find((tensor) => tensor.offset + bytesOf(tensor) > size);
  if (cutOff) throw damaged(file, `is truncated: it ends before the end of ${stockName(cutOff.name)}`);

  const ropeBytes = file.tensors.has(ROPE_FACTORS) ? storedBytes(F32, dimensions.head_dim / 2) : 0;
  const tensorBytes = sum(stored.map(bytesOf)) + ropeBytes;
  let unpacked: Unpacked | undefined;
  let native: Unpacked | undefined;
  let tokenizer: TokenizerFiles | undefined;
  function removeUnpacked(): void {
    for (const each of [unpacked, native]) each?.scratch?.remove();
    unpacked = native = undefined;
  }
  const unpack = (isNative: boolean) => unpackTensors(path, stored, { folder: scratchFolder, isNative });
  return {
    config,
    dimensions,
    stock: {
      source,
      unpackedBytes: sum(stored.map(unpackedBytes)),
      nativeTensors: () => (native ??= unpack(true)).sources,
      removeUnpacked,
      ordinaryTokens: () => ordinaryStockTokens(file),
    },
    provenance: provenanceIn(metadata),
    tensorBytes,
    bitsPerWeight: bitsPerWeight(tensorBytes, source?.dimensions ?? dimensions),
    get tensors() {
      return (unpacked ??= unpack(false)).sources;
    },
    get tokenizer() {
      return (tokenizer ??= stockTokenizerFiles(file));
    },
  };
}
