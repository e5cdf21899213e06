/** Finds the tensors that transformers would load from a model folder. Only headers are read. */
import { existsSync, readdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { TritiumError } from '../errors.js';
import { readHeader, type StoredTensor } from '../formats/safetensors.js';
import { readLoadSettings, type LoadSettings } from './load-settings.js';
import { isIndex, pickleAmong, readIndex, weightFiles } from './weight-files.js';

export const ADAPTER_CONFIG_FILE = 'adapter_config.json';
/** The attributes under which transformers' classes with a head keep their base model, besides the `model_type`. */
const BASE_PREFIXES = ['model', 'transformer', 'bert', 'roberta', 'deberta', 'backbone'];
/** Tables and masks that older versions saved, and that transformers now computes. */
const STALE_BUFFER =
  /rotary_emb\.inv_freq$|(^|\.)position_ids$|\.(attn|attention|crossattention)\.(bias|masked_bias|causal_mask)$/;

/** Weights in the published checkpoints of popular models that these classes have no place for. */
const DROPPED_BY_CLASS: readonly (readonly [className: RegExp, key: RegExp])[] = [
  [/^(Bert|Roberta|XLMRoberta)ForMaskedLM$/, /^(pooler|cls\.seq_relationship)\./],
  [/^M?T5/, /^decoder\.block\.0\.layer\.1\.EncDecAttention\.relative_attention_bias\.weight$/],
];

export interface NamedTensor extends StoredTensor {
  /** As the file spells it. */
  readonly name: string;
}

export interface Weights {
  readonly folder: string;
  readonly settings: LoadSettings;
  /** The files that were read, with any index first. */
  readonly files: readonly string[];
  /** Every tensor in those files, by `tensorKey`. */
  readonly tensors: ReadonlyMap<string, NamedTensor>;
}

export class DuplicateTensor extends TritiumError {
  constructor(
    readonly tensor: string,
    /** The rest of a sentence about the tensor. */
    readonly problem: string,
  ) {
    super('input', `${tensor} ${problem}`);
  }
}

/**
 * Returns one name for all the spellings that transformers loads into the same parameter. A model that was saved
 * without its head lacks the base model's prefix, and old ones call a LayerNorm's parameters gamma and beta.
 */
export function tensorKey(name: string, { modelType, hasParameter }: LoadSettings): string {
  const prefixes = hasParameter ? ['model'] : [...BASE_PREFIXES, modelType];
  const [first = '', ...rest] = name.split('.');
  const bare = rest.length > 1 && prefixes.includes(first) ? rest.join('.') : name;
  return bare.replace(/LayerNorm\.gamma$/, 'LayerNorm.weight').replace(/LayerNorm\.beta$/, 'LayerNorm.bias');
}

export function isStaleBuffer({ tensors }: Weights, key: string): boolean {
  // A `bias` beside a `weight` belongs to a linear layer that happens to be called `attn`.
  return STALE_BUFFER.test(key) && !tensors.has(key.replace(/[^.]+$/, 'weight'));
}

/** Whether transformers is known not to load a stored tensor. If not, it may still drop it. */
export function isDropped(weights: Weights, key: string): boolean {
  const { hasParameter, className = '' } = weights.settings;
  if (hasParameter) return !hasParameter(key);
  return (
    isStaleBuffer(weights, key) ||
    DROPPED_BY_CLASS.some(([names, keys]) => names.test(className) && keys.test(key))
  );
}

function noWeights(folder: string): TritiumError {
  const pickle = pickleAmong(readdirSync(folder));
  const problem = pickle ? `keeps its weights in ${pickle}, which is not read` : 'holds no .safetensors file';
  return new TritiumError('input', `${folder} ${problem}; save the model with transformers' save_pretrained`);
}

/** Refuses a folder with an adapter, which transformers would apply on top of the stored weights. */
export function refuseAdapter(folder: string): void {
  const path = join(folder, ADAPTER_CONFIG_FILE);
  if (!existsSync(path)) return;
  throw new TritiumError(
    'input',
    `${path} makes transformers apply a PEFT adapter to this model; merge it with merge_and_unload and save to an empty folder, or move the adapter's files out`,
  );
}

export function readWeights(folder: string, files: readonly string[] = weightFiles(folder)): Weights {
  const settings = readLoadSettings(folder);
  const shards = files.filter((file) => !isIndex(file));
  if (shards.length === 0) throw noWeights(folder);
  const tensors = new Map<string, NamedTensor>();
  for (const [name, stored] of shards.flatMap((shard) => readHeader(join(folder, shard)))) {
    const key = tensorKey(name, settings);
    const earlier = tensors.get(key);
    if (earlier) {
      const other = earlier.name === name ? earlier.path : `${earlier.path}, as ${earlier.name},`;
      throw new DuplicateTensor(name, `is in both ${other} and ${stored.path}; remove one`);
    }
    tensors.set(key, { ...stored, name });
  }
  return { folder, settings, files, tensors };
}

export interface IndexFault {
  readonly index: string;
  readonly tensor: string;
  /** The file that the index gives, if it lists the tensor. */
  readonly listed: string | undefined;
  /** The path of the file that has the tensor, if any has. */
  readonly found: string | undefined;
}

/** Lists where an index and its shards disagree. transformers reads whole shards, but other loaders go by the index. */
export function indexFaults({ folder, files, tensors }: Weights): IndexFault[] {
  const name = files.find(isIndex);
  if (name === undefined) return [];
  const index = join(folder, name);
  const listing = readIndex(index);
  const paths = new Map([...tensors.values()].map((tensor) => [tensor.name, tensor.path]));
  return [...new Set([...listing.keys(), ...paths.keys()])]
    .map((tensor) => ({ index, tensor, listed: listing.get(tensor), found: paths.get(tensor) }))
    .filter(({ listed, found }) => found === undefined || listed !== basename(found));
}
