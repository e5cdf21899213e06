/** Reads a PEFT adapter's folder. */
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import type { FloatRun } from '../../../formats/float-arrays.js';
import { ADAPTER_CONFIG_FILE } from '../../../models/weights.js';
import { readSettings } from '../../../platform/files/text.js';
import { parseAdapterConfig, type AdapterConfig } from './adapter-config.js';
import { FailedCheck, tensorsInFile, type SavedTensor } from './saved-tensors.js';

const WEIGHTS_FILE = 'adapter_model.safetensors';
const FACTOR_NAME = /^base_model\.model\.(.+)\.lora_[AB]\.weight$/;
/** With LoRA on the head, PEFT also saves the head and the embedding as the model had them. */
const COPY_NAME =
  /^base_model\.model\.((?:.+\.)?(?:lm_head|embed_tokens|embed_out|embed_in|wte))(?:\.base_layer)?(\.(?:weight|bias))$/;

export interface Factor extends SavedTensor {
  readonly floats: FloatRun;
}

/** scale x B[outputs x rank] x A[rank x inputs]. */
export interface Update {
  readonly a: Factor;
  readonly b: Factor;
  readonly rank: number;
  readonly scale: number;
  /** Whether the target holds the transpose of that product. */
  readonly transposed: boolean;
}

export interface Adapter {
  readonly config: AdapterConfig;
  /** By module, such as `model.layers.0.self_attn.q_proj`. */
  readonly factors: ReadonlyMap<string, Pick<Update, 'a' | 'b'>>;
  /** Whole tensors of the base, by its name for them. */
  readonly copies: ReadonlyMap<string, SavedTensor>;
}

function isFactor(tensor: SavedTensor): tensor is Factor {
  return FACTOR_NAME.test(tensor.name) && tensor.shape.length === 2 && tensor.floats !== undefined;
}

export function readAdapter(folder: string): Adapter {
  const [configPath, path] = [join(folder, ADAPTER_CONFIG_FILE), join(folder, WEIGHTS_FILE)];
  const config = parseAdapterConfig(readSettings(configPath, 'adapter config'), configPath);
  const tensors = existsSync(path) ? tensorsInFile(path) : [];
  if (tensors.length === 0) {
    throw new TritiumError(
      'input',
      `${path} is missing or empty; save the adapter with PEFT's save_pretrained`,
    );
  }
  const other = tensors.find((tensor): boolean => !isFactor(tensor) && !COPY_NAME.test(tensor.name));
  if (other) {
    throw new TritiumError(
      'input',
      `${path}: ${other.name} is not supported; the audit checks the lora_A and lora_B matrices of linear layers`,
    );
  }

  if (!tensors.some(isFactor))
    throw new TritiumError('input', `${path} holds no lora_A or lora_B; save the adapter before merging it`);

  const byName = new Map(tensors.filter(isFactor).map((factor) => [factor.name, factor]));
  function factorOf(module: string, side: 'A' | 'B'): Factor {
    const name = `base_model.model.${module}.lora_${side}.weight`;
    const factor = byName.get(name);
    if (factor) return factor;
    throw new FailedCheck('missing_tensor', name, `is missing from ${path}; save the adapter again`);
  }
  const modules = [...byName.keys()].map((name) => name.replace(FACTOR_NAME, '$1'));
  const copies = tensors.filter(({ name }) => !byName.has(name));
  const factorsOf = (module: string) => ({ a: factorOf(module, 'A'), b: factorOf(module, 'B') });
  return {
    config,
    factors: new Map(modules.map((module) => [module, factorsOf(module)])),
    copies: new Map(copies.map((copy) => [copy.name.replace(COPY_NAME, '$1$2'), copy])),
  };
}
