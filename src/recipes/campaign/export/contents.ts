/** What an export will hold, worked out before any weight is read. */
import { TritiumError } from '../../../errors.js';
import type { Model } from '../model/model.js';

export interface ExportedTensor {
  readonly type: string;
  readonly weights: number;
  readonly bytes: number;
  /** Whether it has the very values of its source. */
  readonly exact: boolean;
}

export interface ExportedFile {
  /** Within the exported folder, or '' for an export that is one file. */
  readonly name: string;
  readonly bytes: number;
  chunks(): Iterable<Uint8Array>;
}

export interface ExportContents {
  readonly tensors: readonly ExportedTensor[];
  readonly files: readonly ExportedFile[];
}

export function cannotExport({ config }: Model, problem: string): TritiumError {
  return new TritiumError('input', `this ${config.family} model ${problem}`);
}

/** The engine runs any mix of biases and q/k norms, but each stock family has just one. */
export function demandStockFamily(model: Model): void {
  const { config, dimensions } = model;
  const extra =
    dimensions.qkv_bias && config.family !== 'qwen2'
      ? 'q/k/v biases'
      : dimensions.qk_norm && config.family !== 'qwen3' && 'q/k norms';
  if (extra) {
    throw cannotExport(
      model,
      `has ${extra}, which stock programs would not load as they are; run it with \`tritium generate\``,
    );
  }
}
