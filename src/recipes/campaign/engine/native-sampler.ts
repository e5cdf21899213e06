/** The native engine's sampler. It gives the same tokens for any batch, so the batch is as large as memory allows. */
import { TritiumError } from '../../../errors.js';
import { F32_BYTES } from '../../../formats/bytes.js';
import { formatBytes } from '../../../views/format.js';
import { callAddon, type EngineHandle } from './addon.js';
import { availableMemory } from './capacity.js';
import type { Engine, ModelSource, Sampler } from './engine.js';

/** With this many, a step spends its time on arithmetic, and not on reading the weights. */
const MAX_WINDOWS = 64;
/** The most memory that a batch takes, as a share of what the weights leave and in bytes. */
const MAX_MEMORY_SHARE = 0.6;
const MAX_BATCH_BYTES = 5e9;

/** A window's KV cache and logits. Its other activations are small beside them. */
function windowBytes({ architecture }: ModelSource, seqLen: number): number {
  const { layers, kvHeads, headDim, vocab } = architecture;
  return F32_BYTES * (2 * layers * kvHeads * headDim * seqLen + vocab);
}

export async function loadNativeSampler(
  engine: EngineHandle,
  ...[model, { seqLen }]: Parameters<Engine['loadSampler']>
): Promise<Sampler> {
  const handle = await callAddon((addon) => addon.loadFixed(engine, model));
  const close = () => callAddon((addon) => addon.close(handle));
  const [needed, available] = [windowBytes(model, seqLen), availableMemory()];
  if (needed > available) {
    await close();
    throw new TritiumError(
      'input',
      `writing a window needs ${formatBytes(needed)} of memory beside the model, but ${formatBytes(available)} is available; free some, or lower seq_len`,
    );
  }
  const fitting = Math.floor(Math.min(MAX_BATCH_BYTES, MAX_MEMORY_SHARE * available) / needed);
  return {
    capacity: Math.max(1, Math.min(MAX_WINDOWS, fitting)),
    sampleNext: (step) => callAddon((addon) => addon.sampleNext(handle, step, seqLen)),
    close,
  };
}
