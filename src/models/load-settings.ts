/** The keys of config.json that decide which files and tensors transformers loads, for a model of any architecture. */
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { z } from 'zod';
import { conform } from '../formats/schema.js';
import { parseJson } from '../formats/strict-json.js';
import { readUserText } from '../platform/files/text.js';
import { findFamily, hasQkvBiases, type Family } from './families.js';

export const MODEL_CONFIG_FILE = 'config.json';
const MAX_CONFIG_BYTES = 16 << 20;

export const anObject = { error: 'must hold a JSON object; download or save the model again' };

export function readConfigText(path: string): string {
  return readUserText(path, 'model config', MAX_CONFIG_BYTES);
}

const lenient = <Schema extends z.ZodType>(schema: Schema) => schema.optional().catch(undefined);
const weightsName = { error: 'must name a .safetensors or .safetensors.index.json file in the same folder' };
const settingsSchema = z.object(
  {
    model_type: lenient(z.string()),
    architectures: lenient(z.array(z.string())),
    transformers_weights: z
      .string(weightsName)
      .regex(/^[^/\0]+\.safetensors(\.index\.json)?$/, weightsName)
      .nullish(),
    tie_word_embeddings: lenient(z.boolean()),
    text_config: lenient(z.object({ tie_word_embeddings: z.boolean() })),
    num_hidden_layers: lenient(z.int()),
    attention_bias: lenient(z.boolean()),
    mlp_bias: lenient(z.boolean()),
    auto_map: z.unknown().optional(),
    quantization_config: z.unknown().optional(),
  },
  anObject,
);
type Settings = z.infer<typeof settingsSchema>;

export interface LoadSettings {
  readonly hasConfig: boolean;
  readonly modelType: string | undefined;
  readonly className: string | undefined;
  /** The file that the config names in place of the usual ones. */
  readonly weightsFile: string | undefined;
  readonly isTied: boolean;
  readonly isQuantised: boolean;
  /**
   * Whether the model has a place for a tensor, given its name without the `model.` prefix. Undefined unless the
   * model is the language model of a known family.
   */
  readonly hasParameter: ((key: string) => boolean) | undefined;
}

function parameterTest(family: Family, config: Settings): (key: string) => boolean {
  const hasBiases = hasQkvBiases(family, config.attention_bias ?? false);
  const ofLayer = [
    String.raw`(input|post_attention)_layernorm\.weight`,
    String.raw`self_attn\.[qkvo]_proj\.weight`,
    String.raw`mlp\.(gate|up|down)_proj\.${config.mlp_bias ? '(weight|bias)' : 'weight'}`,
    ...(hasBiases
      ? [String.raw`self_attn\.${family.biases === 'always' ? '[qkv]' : '[qkvo]'}_proj\.bias`]
      : []),
    ...(family.qkNorm ? [String.raw`self_attn\.[qk]_norm\.weight`] : []),
  ];
  const inLayer = new RegExp(String.raw`^layers\.(\d+)\.(${ofLayer.join('|')})$`);
  return (key) =>
    /^(embed_tokens|norm|lm_head)\.weight$/.test(key) ||
    Number(inLayer.exec(key)?.[1]) < (config.num_hidden_layers ?? Infinity);
}

/** A folder without config.json gets the settings of an empty one. */
export function readLoadSettings(folder: string): LoadSettings {
  const path = join(folder, MODEL_CONFIG_FILE);
  const hasConfig = existsSync(path);
  // Python writes these words for floats that JSON lacks, as in Mamba's configs. No key that is read here is a float.
  const text = hasConfig
    ? readConfigText(path).replace(/(?<=[\s:[,])(-?Infinity|NaN)(?=[\s,\]}])/g, 'null')
    : '{}';
  const config = conform(settingsSchema, parseJson(text, path, Number), path);
  const family = findFamily(config.model_type);
  const className = config.architectures?.[0];
  const isStock = family && (className ?? family.className) === family.className && !config.auto_map;
  // Before version 5, transformers tied by default and left the key out when it was true.
  const isTiedByDefault = family ? family.defaults.tie_word_embeddings === true : true;
  return {
    hasConfig,
    modelType: config.model_type,
    className,
    weightsFile: config.transformers_weights ?? undefined,
    isTied: config.tie_word_embeddings ?? config.text_config?.tie_word_embeddings ?? isTiedByDefault,
    isQuantised: Boolean(config.quantization_config),
    hasParameter: isStock ? parameterTest(family, config) : undefined,
  };
}
