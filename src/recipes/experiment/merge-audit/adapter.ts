/** Reads a PEFT adapter's folder, to find which of the base's tensors it updates, and how. */
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import type { FloatRun } from '../../../formats/float-arrays.js';
import { readSettings } from '../../../platform/files/text.js';
import { ADAPTER_CONFIG_FILE, parseAdapterConfig, type AdapterConfig } from './adapter-config.js';
import { FailedCheck, tensorsInFile, type SavedTensor, type SavedTensors } from './saved-tensors.js';

const WEIGHTS_FILE = 'adapter_model.safetensors';
const FACTOR_NAME = /^base_model\.model\.(.+)\.lora_[AB]\.weight$/;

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
  const other = tensors.find((tensor): boolean => !isFactor(tensor));
  if (other) {
    throw new TritiumError(
      'input',
      `${path}: ${other.name} is not supported; the audit checks the lora_A and lora_B matrices of linear layers`,
    );
  }

  const byName = new Map(tensors.filter(isFactor).map((factor) => [factor.name, factor]));
  function factorOf(module: string, side: 'A' | 'B'): Factor {
    const name = `base_model.model.${module}.lora_${side}.weight`;
    const factor = byName.get(name);
    if (factor) return factor;
    throw new FailedCheck('missing_tensor', name, `is missing from ${path}; save the adapter again`);
  }
  const modules = tensors.map(({ name }) => name.replace(FACTOR_NAME, '$1'));
  const factorsOf = (module: string) => ({ a: factorOf(module, 'A'), b: factorOf(module, 'B') });
  return { config, factors: new Map(modules.map((module) => [module, factorsOf(module)])) };
}

/** Returns each update by the name of the tensor that it changes, after checking that their shapes fit. */
export function updatesByTensor({ config, factors }: Adapter, base: SavedTensors): Map<string, Update> {
  const updates = new Map<string, Update>();
  for (const [module, { a, b }] of factors) {
    const name = `${module}.weight`;
    const mismatch = (problem: string) => new FailedCheck('adapter_mismatch', name, problem);
    const target = base.get(name);
    if (!target)
      throw mismatch(
        'is a target of the adapter, but is not in the base; name the base that it was trained on',
      );

    const { rank, scale } = config.forModule(module);
    const [[rankOfA, inputs], [outputs, rankOfB]] = [a.shape, b.shape];
    const shapes = `B [${b.shape.join(', ')}] and A [${a.shape.join(', ')}]`;
    if (rankOfA !== rank || rankOfB !== rank) {
      throw mismatch(
        `has ${shapes}, but ${ADAPTER_CONFIG_FILE} gives it rank ${rank}; use the config that came with them`,
      );
    }
    // PEFT transposes by each layer's class, but saves one flag for all. Only a square matrix needs the flag.
    const transposed = inputs === outputs ? config.fanInFanOut : target.shape[0] === inputs;
    if (target.shape.join() !== (transposed ? [inputs, outputs] : [outputs, inputs]).join()) {
      throw mismatch(
        `has shape [${target.shape.join(', ')}], but ${shapes}; name the base that they were trained on`,
      );
    }
    updates.set(name, { a, b, rank, scale, transposed });
  }
  return updates;
}
