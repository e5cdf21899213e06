import { TritiumError } from '../../../errors.js';
import { PAIR_BYTES } from '../formats/teacher-cache.js';
import { callAddon, type Batch, type ModelHandle } from './addon.js';
import type { FilePosition, GeneratingModel, SampledWindow, Scorer } from './engine.js';

type Window = readonly number[];

/** Enough tokens to repay reading the weights, and few enough that their activations stay in cache. */
const BATCH_TOKENS = 256;

/** Groups consecutive windows of one length. `start` counts the tokens before a batch. */
function* batches(windows: readonly Window[]): Generator<Batch & { start: number }> {
  let batch: { tokens: number[]; length: number; start: number } | undefined;
  for (const window of windows) {
    if (batch?.length === window.length && batch.tokens.length + window.length <= BATCH_TOKENS) {
      batch.tokens.push(...window);
      continue;
    }
    if (batch) yield batch;
    const start: number = batch ? batch.start + batch.tokens.length : 0;
    batch = { tokens: [...window], length: window.length, start };
  }
  if (batch) yield batch;
}

export class NativeScorer implements Scorer {
  constructor(protected readonly model: ModelHandle) {}

  scoreWindow(tokens: Window): Promise<number> {
    return callAddon((addon) => addon.score(this.model, tokens));
  }

  close(): Promise<void> {
    return callAddon((addon) => addon.close(this.model));
  }
}

export class NativeFixedModel extends NativeScorer implements GeneratingModel {
  constructor(
    model: ModelHandle,
    private readonly vocab: number,
  ) {
    super(model);
  }

  async writeProbabilities(windows: readonly Window[], { path, offset }: FilePosition): Promise<void> {
    for (const batch of batches(windows)) {
      const target = { path, offset: offset + batch.start * this.vocab * Float32Array.BYTES_PER_ELEMENT };
      await callAddon((addon) => addon.predict(this.model, batch, target));
    }
  }

  async writeSamples(
    windows: readonly SampledWindow[],
    entries: number,
    { path, offset }: FilePosition,
  ): Promise<void> {
    if (windows.some(({ tokens, draws }) => tokens.length !== draws.length)) {
      throw new TritiumError(
        'input',
        'a window has more or fewer draws than tokens; give one draw for each token',
      );
    }
    const allDraws = windows.flatMap(({ draws }) => draws);
    for (const batch of batches(windows.map(({ tokens }) => tokens))) {
      const draws = allDraws.slice(batch.start, batch.start + batch.tokens.length);
      const target = { path, offset: offset + batch.start * entries * PAIR_BYTES };
      await callAddon((addon) => addon.sample(this.model, { ...batch, draws }, entries, target));
    }
  }

  logitsAfter(tokens: Window): Promise<Float32Array> {
    return callAddon((addon) => addon.logitsAfter(this.model, tokens));
  }
}
