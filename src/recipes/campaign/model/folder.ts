/** Opens a Hugging Face model folder for an engine, after checking that its config and tensors agree. */
import { join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { FLOAT_BYTES, FLOAT_ENCODINGS, type FloatRun } from '../../../formats/float-arrays.js';
import { familyNamed } from '../../../models/families.js';
import { readConfigText } from '../../../models/load-settings.js';
import { haveSameValues, tensorFor } from '../../../models/ties.js';
import { frozenWeightFiles, weightFiles, type IsFrozen } from '../../../models/weight-files.js';
import {
  indexFaults,
  isStaleBuffer,
  readWeights,
  refuseAdapter,
  tensorKey,
  type NamedTensor,
  type Weights,
} from '../../../models/weights.js';
import { pathIdentity } from '../../../platform/files/paths.js';
import type { ModelSource } from '../engine/engine.js';
import type { CampaignParams } from '../rules/params.js';
import type { Dimensions } from '../rules/records.js';
import { attentionVectorsOf, EMBEDDING, HEAD, matricesOf, vectorsOf } from '../rules/tensors.js';
import { MODEL_CONFIG_FILE, parseModelConfig, type ModelConfig } from './config.js';
import { planGrowth, type GrowthReceipt } from './growth.js';
import { dimensionsOf, modelSource, tensorOf, type Model } from './model.js';

export type FloatModel = Model<FloatRun>;

export function readModelConfig(path: string): ModelConfig {
  return parseModelConfig(readConfigText(path), path);
}

function floatRun(stored: NamedTensor, shape: readonly number[]): FloatRun {
  const refusal = (problem: string) => new TritiumError('input', `${stored.path}: ${stored.name} ${problem}`);
  const encoding = FLOAT_ENCODINGS.get(stored.dtype);
  if (encoding === undefined)
    throw refusal(`is stored as ${stored.dtype}; save the model in F32, F16 or BF16`);
  if (stored.shape.join() !== shape.join()) {
    throw refusal(
      `has shape [${stored.shape.join(', ')}], but ${MODEL_CONFIG_FILE} implies [${shape.join(', ')}]; use the config that came with these weights`,
    );
  }
  const count = shape.reduce((product, length) => product * length, 1);
  if (stored.bytes !== count * FLOAT_BYTES[encoding]) {
    throw refusal(
      `has ${stored.bytes} bytes, which does not fit its shape; download or save the model again`,
    );
  }
  return { path: stored.path, offset: stored.offset, encoding, count };
}

/** Refuses an index that disagrees with its shards. It may still list a tied matrix or a table that was left out. */
function checkIndex(weights: Weights): void {
  for (const { index, tensor, listed, found } of indexFaults(weights)) {
    const key = tensorKey(tensor, weights.settings);
    if (found === undefined && (isStaleBuffer(weights, key) || tensorFor(weights, key))) continue;
    const problem =
      listed === undefined ? `does not list ${tensor}` : `lists ${tensor} in ${listed}, which lacks it`;
    throw new TritiumError('input', `${index} ${problem}; download or save the model again`);
  }
}

function floatRunsOf(weights: Weights, dimensions: Dimensions): Record<string, FloatRun> {
  const runs: Record<string, FloatRun> = {};
  const unused = new Set(weights.tensors.keys());
  for (const { name, shape } of [
    ...matricesOf(dimensions).map(({ name, rows, cols }) => ({ name, shape: [rows, cols] })),
    ...vectorsOf(dimensions).map(({ name, length }) => ({ name, shape: [length] })),
  ]) {
    const key = tensorKey(name, weights.settings);
    const tensor = tensorFor(weights, key);
    if (!tensor) {
      const remedy =
        name === HEAD
          ? `set tie_word_embeddings to true in ${MODEL_CONFIG_FILE} if the head is tied`
          : `use the ${MODEL_CONFIG_FILE} that came with these weights`;
      throw new TritiumError('input', `${weights.folder}: the weights have no ${name}; ${remedy}`);
    }
    runs[name] = floatRun(tensor, shape);
    unused.delete(key);
  }
  for (const [key, { path, name }] of weights.tensors) {
    // A head is left over only if it is a copy of the embedding.
    if (!unused.has(key) || key === HEAD || isStaleBuffer(weights, key)) continue;
    throw new TritiumError(
      'input',
      `${path}: ${name} is not supported, and leaving it out may change the model; remove it, or choose a model without it`,
    );
  }
  return runs;
}

/**
 * Refuses a folder from which transformers would build another model than the engines run: one with an adapter, or
 * with biases or q/k norms that its class has no place for.
 */
export function requireSameInTransformers(folder: string, model: FloatModel): void {
  refuseAdapter(folder);
  const { config, dimensions } = model;
  const family = familyNamed(config.family);
  const isDropped = (name: string) => (name.endsWith('.bias') ? !config.shape.qkv_bias : !family.qkNorm);
  const name = attentionVectorsOf(dimensions).find((each) => each.length > 0 && isDropped(each.name))?.name;
  if (name === undefined) return;
  const canAsk = name.endsWith('.bias') && family.biases === 'with attention_bias';
  const change = canAsk ? 'set attention_bias to true' : 'correct model_type';
  throw new TritiumError(
    'input',
    `${tensorOf(model, name).path}: ${name} is stored, but transformers' ${family.className} would drop it; ${change} in ${MODEL_CONFIG_FILE}, or remove such tensors`,
  );
}

/** A run that has started passes `isFrozen`, and gets the model that it started with. */
export function readModelFolder(path: string, isFrozen?: IsFrozen): FloatModel {
  const folder = pathIdentity(path);
  const configPath = join(folder, MODEL_CONFIG_FILE);
  // An adapter's own folder has no config.json, which would be the less useful thing to say.
  if (!isFrozen) refuseAdapter(folder);
  const config = readModelConfig(configPath);
  const stored = readWeights(folder, isFrozen ? frozenWeightFiles(folder, isFrozen) : weightFiles(folder));
  const weights = { ...stored, settings: { ...stored.settings, isTied: config.shape.tied_head } };
  checkIndex(weights);

  const [embedding, head] = [EMBEDDING, HEAD].map((name) =>
    tensorFor(weights, tensorKey(name, weights.settings)),
  );
  const vocab = embedding?.shape[0] ?? config.vocab ?? 0;
  if (vocab !== (config.vocab ?? vocab)) {
    throw new TritiumError('input', `${configPath}: vocab_size must be ${vocab}, the rows of ${EMBEDDING}`);
  }
  const dimensions = {
    ...dimensionsOf(config, vocab, [...weights.tensors.keys()]),
    // As in transformers, a stored head that differs from the embedding is used, whatever the config says.
    tied_head: config.shape.tied_head && !(embedding && head && !haveSameValues(embedding, head)),
  };
  const model = { config, dimensions, tensors: floatRunsOf(weights, dimensions) };
  if (!isFrozen) requireSameInTransformers(folder, model);
  return model;
}

export interface SourceModel {
  readonly folder: string;
  readonly model: FloatModel;
  readonly growth: GrowthReceipt;
  /** The student's dimensions, after any growth. */
  readonly dimensions: Dimensions;
  /** The untrained student: the model, grown if the config asks. */
  readonly student: ModelSource;
}

export function readSource(
  params: Pick<CampaignParams, 'model_dir' | 'growth'>,
  isFrozen?: IsFrozen,
): SourceModel {
  const model = readModelFolder(params.model_dir, isFrozen);
  const width = model.dimensions.intermediate;
  const newWidth = params.growth?.intermediate_size ?? width;
  const growth = planGrowth(width, newWidth, BigInt(params.growth?.seed ?? 0));
  const dimensions = { ...model.dimensions, intermediate: growth.new_width };
  return { folder: params.model_dir, model, growth, dimensions, student: modelSource(model, growth) };
}
