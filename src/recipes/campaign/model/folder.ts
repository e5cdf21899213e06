/** Reads a Hugging Face model folder's config and tensor headers, and checks that they agree. */
import { join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { FLOAT_BYTES, FLOAT_ENCODINGS, type FloatRun } from '../../../formats/float-arrays.js';
import { readStoredTensors, type StoredTensor } from '../../../formats/safetensors.js';
import { pathIdentity } from '../../../platform/files/paths.js';
import { readUserText } from '../../../platform/files/text.js';
import type { ModelSource } from '../engine/engine.js';
import type { CampaignParams } from '../rules/params.js';
import type { Dimensions } from '../rules/records.js';
import { EMBEDDING, HEAD, matricesOf, vectorsOf } from '../rules/tensors.js';
import { MODEL_CONFIG_FILE, parseModelConfig, type ModelConfig } from './config.js';
import { planGrowth, type GrowthReceipt } from './growth.js';
import { dimensionsOf, modelSource, type Model } from './model.js';

export interface FloatModel extends Model<FloatRun> {
  /** A head that is stored although the config ties it. */
  readonly spareHead?: FloatRun;
}

const MAX_CONFIG_BYTES = 16 << 20;

export function readModelConfig(path: string): ModelConfig {
  return parseModelConfig(readUserText(path, 'model config', MAX_CONFIG_BYTES), path);
}

function floatRun(name: string, stored: StoredTensor, shape: readonly number[]): FloatRun {
  const refusal = (problem: string) => new TritiumError('input', `${stored.path}: ${name} ${problem}`);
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

/** Whether a tensor follows from the others: a tied model's stored head, or the RoPE tables of old checkpoints. */
function isRedundant(name: string): boolean {
  return name === HEAD || name.endsWith('.rotary_emb.inv_freq');
}

export function readModelFolder(path: string): FloatModel {
  const folder = pathIdentity(path);
  const configPath = join(folder, MODEL_CONFIG_FILE);
  const config = readModelConfig(configPath);
  const stored = readStoredTensors(folder);
  const vocab = stored.get(EMBEDDING)?.shape[0] ?? config.vocab ?? 0;
  if (vocab !== (config.vocab ?? vocab)) {
    throw new TritiumError('input', `${configPath}: vocab_size must be ${vocab}, the rows of ${EMBEDDING}`);
  }
  const dimensions = dimensionsOf(config, vocab, [...stored.keys()]);

  const tensors: Record<string, FloatRun> = {};
  for (const { name, shape } of [
    ...matricesOf(dimensions).map(({ name, rows, cols }) => ({ name, shape: [rows, cols] })),
    ...vectorsOf(dimensions).map(({ name, length }) => ({ name, shape: [length] })),
  ]) {
    const tensor = stored.get(name);
    if (!tensor) {
      const remedy =
        name === HEAD
          ? `set tie_word_embeddings to true in ${MODEL_CONFIG_FILE} if the head is tied`
          : `use the ${MODEL_CONFIG_FILE} that came with these weights`;
      throw new TritiumError('input', `${folder}: the weights have no ${name}; ${remedy}`);
    }
    tensors[name] = floatRun(name, tensor, shape);
  }
  for (const [name, tensor] of stored) {
    if (Object.hasOwn(tensors, name) || isRedundant(name)) continue;
    throw new TritiumError(
      'input',
      `${tensor.path}: ${name} is not supported, and leaving it out would change the model; choose a model without it`,
    );
  }
  const head = dimensions.tied_head ? stored.get(HEAD) : undefined;
  return { config, dimensions, tensors, spareHead: head && floatRun(HEAD, head, [vocab, dimensions.hidden]) };
}

export interface SourceModel {
  readonly model: FloatModel;
  readonly growth: GrowthReceipt;
  /** The student's dimensions, after any growth. */
  readonly dimensions: Dimensions;
  /** The untrained student: the model, grown if the config asks. */
  readonly student: ModelSource;
}

export function readSource(params: Pick<CampaignParams, 'model_dir' | 'growth'>): SourceModel {
  const model = readModelFolder(params.model_dir);
  const width = model.dimensions.intermediate;
  const newWidth = params.growth?.intermediate_size ?? width;
  const growth = planGrowth(width, newWidth, BigInt(params.growth?.seed ?? 0));
  const dimensions = { ...model.dimensions, intermediate: growth.new_width };
  return { model, growth, dimensions, student: modelSource(model, growth) };
}
