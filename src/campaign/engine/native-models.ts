import { callAddon, type ModelHandle } from './addon.js';
import type {
  ExportStatistics,
  FilePosition,
  FixedModel,
  Scorer,
  StateRange,
  StepInput,
  StepResult,
  Student,
} from './engine.js';
import { allocateTeacherWindow, readTeacherWindow } from './teacher-window.js';

type Window = readonly number[];

/** Enough tokens to repay reading the weights, and few enough that their activations stay in cache. */
const BATCH_TOKENS = 256;

/** Groups consecutive windows of one length. */
function* batches(windows: readonly Window[]): Generator<{ tokens: number[]; length: number }> {
  let batch: { tokens: number[]; length: number } | undefined;
  for (const window of windows) {
    if (batch?.length === window.length && batch.tokens.length + window.length <= BATCH_TOKENS) {
      batch.tokens.push(...window);
      continue;
    }
    if (batch) yield batch;
    batch = { tokens: [...window], length: window.length };
  }
  if (batch) yield batch;
}

class NativeScorer implements Scorer {
  constructor(protected readonly model: ModelHandle) {}

  scoreWindow(tokens: Window): Promise<number> {
    return callAddon((addon) => addon.score(this.model, tokens));
  }

  close(): Promise<void> {
    return callAddon((addon) => addon.close(this.model));
  }
}

export class NativeFixedModel extends NativeScorer implements FixedModel {
  constructor(
    model: ModelHandle,
    private readonly vocab: number,
  ) {
    super(model);
  }

  async writeProbabilities(windows: readonly Window[], target: FilePosition): Promise<void> {
    let offset = target.offset;
    for (const { tokens, length } of batches(windows)) {
      await callAddon((addon) => addon.predict(this.model, tokens, length, { path: target.path, offset }));
      offset += tokens.length * this.vocab * Float32Array.BYTES_PER_ELEMENT;
    }
  }

  writeSamples(): Promise<void> {
    return Promise.reject(new Error('the native engine cannot sample a teacher yet'));
  }
}

export class NativeStudent extends NativeScorer implements Student {
  /** The one teacher window. A step holds it from the read to the end of the update. */
  private window: Float32Array | undefined;
  private stepping = false;

  constructor(
    model: ModelHandle,
    private readonly windowElements: number,
  ) {
    super(model);
  }

  async *train(steps: Iterable<StepInput>): AsyncIterable<StepResult> {
    for (const input of steps) yield await this.takeStep(input);
  }

  restore(step: number, ranges: readonly StateRange[]): Promise<void> {
    return callAddon((addon) => addon.restore(this.model, step, ranges));
  }

  save(ranges: readonly StateRange[]): Promise<void> {
    return callAddon((addon) => addon.save(this.model, ranges));
  }

  exportPlanes(targets: readonly FilePosition[]): Promise<ExportStatistics> {
    return callAddon((addon) => addon.exportRows(this.model, targets));
  }

  override close(): Promise<void> {
    this.window = undefined;
    return super.close();
  }

  private async takeStep(input: StepInput): Promise<StepResult> {
    if (this.stepping) throw new Error('this student is in the middle of another step');
    const window = (this.window ??= allocateTeacherWindow(this.windowElements));
    this.stepping = true;
    try {
      const started = performance.now();
      const {
        step,
        lr,
        windows: [only],
      } = input;
      if (!only?.teacher || input.windows.length > 1) throw new Error('a step takes one cached window');
      await readTeacherWindow(step, only.teacher, window);
      const loss = await callAddon((addon) =>
        addon.step(this.model, { step, lr, tokens: only.tokens }, window),
      );
      return { step: input.step, loss, elapsedMs: performance.now() - started };
    } finally {
      this.stepping = false;
    }
  }
}
