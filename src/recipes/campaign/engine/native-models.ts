import { TritiumError } from '../../../errors.js';
import { PAIR_BYTES, type WindowShape } from '../formats/teacher-cache.js';
import { callAddon, type Batch, type EngineHandle, type ModelHandle } from './addon.js';
import type {
  Calibration,
  ExportStatistics,
  FilePosition,
  GeneratingModel,
  ModelSource,
  SampledWindow,
  Scorer,
  StateRange,
  StepInput,
  StepResult,
  StepWindow,
  Student,
} from './engine.js';
import { TeacherWindowReader } from './teacher-window.js';

type Window = readonly number[];

/** Large enough to amortise reading the weights, and small enough that the activations stay in cache. */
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

class NativeScorer implements Scorer {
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

export class NativeStudent extends NativeScorer implements Student {
  /** Holds the buffer of one teacher window, which the addon reads in place. */
  private reader: TeacherWindowReader | undefined;
  private stepping = false;

  constructor(
    model: ModelHandle,
    private readonly windowsPerStep: number,
    private readonly shape: WindowShape | null,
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
    this.reader = undefined;
    return super.close();
  }

  private async takeStep({ step, lr, windows }: StepInput): Promise<StepResult> {
    if (this.stepping) throw new Error('this student is in the middle of another step');
    if (windows.length !== this.windowsPerStep) {
      throw new TritiumError(
        'input',
        `step ${step} has ${windows.length} windows; give it ${this.windowsPerStep}`,
      );
    }
    this.stepping = true;
    try {
      const started = performance.now();
      let outcome = { loss: NaN };
      for (const [window, { tokens, teacher }] of windows.entries()) {
        const cached = await this.readCached(step, teacher);
        outcome = await callAddon((addon) => addon.step(this.model, { step, lr, window, tokens }, cached));
      }
      return { step, ...outcome, elapsedMs: performance.now() - started };
    } finally {
      this.stepping = false;
    }
  }

  private async readCached(step: number, teacher: StepWindow['teacher']): Promise<Float32Array> {
    if (this.shape && teacher)
      return (this.reader ??= new TeacherWindowReader(this.shape)).read(step, teacher);
    if (!this.shape && !teacher) return new Float32Array(0);
    throw new TritiumError(
      'input',
      teacher
        ? `step ${step} names a cached window, but the teacher is live; give null instead`
        : `step ${step} names no cached window, but the teacher is a cache; say where it lies`,
    );
  }
}

/** Progress counts each window once and each matrix twice. */
export async function* calibrateNatively(
  engine: EngineHandle,
  model: ModelSource,
  { windows, matrixBytes, targets }: Calibration,
): AsyncIterable<{ done: number; total: number }> {
  const { layers, tiedHead } = model.architecture;
  const matrices = 7 * layers + (tiedHead ? 1 : 2);
  const length = windows[0]?.tokens.length;
  if (length === undefined || targets.length !== matrices) {
    throw new TritiumError('input', `give a calibration at least one window, and ${matrices} targets`);
  }
  let done = 0;
  const advance = () => ({ done: ++done, total: windows.length + 2 * matrices });

  const calibrator = await callAddon((addon) => addon.loadCalibrator(engine, model, length));
  try {
    for (const window of windows) {
      await callAddon((addon) => addon.observe(calibrator, window));
      yield advance();
    }
    for (let matrix = 0; matrix < matrices; matrix++) {
      await callAddon((addon) => addon.assessNext(calibrator));
      yield advance();
    }
    await callAddon((addon) => addon.allocate(calibrator, matrixBytes));
    for (const [matrix, target] of targets.entries()) {
      await callAddon((addon) => addon.writeStart(calibrator, matrix, target));
      yield advance();
    }
  } finally {
    await callAddon((addon) => addon.close(calibrator));
  }
}
