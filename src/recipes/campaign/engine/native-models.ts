/** The native engine's models, each a handle in the addon. */
import { TritiumError } from '../../../errors.js';
import { F32_BYTES } from '../../../formats/bytes.js';
import { PAIR_BYTES, type WindowShape } from '../formats/teacher-cache.js';
import { callAddon, type Batch, type EngineHandle, type ModelHandle } from './addon.js';
import type {
  BlockCalibrator,
  Calibration,
  GeneratingModel,
  ModelPair,
  ModelSource,
  Scorer,
  StepInput,
  Student,
} from './engine.js';
import { TeacherWindowReader, type CachedWindow } from './teacher-window.js';

/** Large enough to amortise reading the weights, and small enough that the activations stay in cache. */
const BATCH_TOKENS = 256;

/** Groups consecutive windows of one length. `start` counts the tokens before a batch. */
function* batches(windows: readonly (readonly number[])[]): Generator<Batch & { start: number }> {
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

function nativeScorer(model: ModelHandle): Scorer {
  return {
    scoreWindow: (tokens) => callAddon((addon) => addon.score(model, tokens)),
    close: () => callAddon((addon) => addon.close(model)),
  };
}

export function nativeFixedModel(model: ModelHandle, vocab: number): GeneratingModel {
  return {
    ...nativeScorer(model),

    async logitsAfter(tokens, target = new Float32Array(vocab)) {
      await callAddon((addon) => addon.logitsAfter(model, tokens, target));
      return target;
    },

    async writeProbabilities(windows, { path, offset }) {
      for (const batch of batches(windows)) {
        const target = { path, offset: offset + batch.start * vocab * F32_BYTES };
        await callAddon((addon) => addon.predict(model, batch, target));
      }
    },

    async writeSamples(windows, entries, { path, offset }) {
      if (windows.some(({ tokens, draws }) => tokens.length !== draws.length)) {
        const problem = 'a window has more or fewer draws than tokens';
        throw new TritiumError('input', `${problem}; give one draw for each token`);
      }
      const allDraws = windows.flatMap(({ draws }) => draws);
      for (const batch of batches(windows.map(({ tokens }) => tokens))) {
        const draws = allDraws.slice(batch.start, batch.start + batch.tokens.length);
        const target = { path, offset: offset + batch.start * entries * PAIR_BYTES };
        await callAddon((addon) => addon.sample(model, { ...batch, draws }, entries, target));
      }
    },
  };
}

export function nativePair(model: ModelHandle, reference: ModelHandle): ModelPair {
  return {
    compareWindow: (tokens) => callAddon((addon) => addon.compare(model, reference, tokens)),
    async close() {
      for (const handle of [model, reference]) await nativeScorer(handle).close();
    },
  };
}

export function nativeStudent(model: ModelHandle, perStep: number, shape: WindowShape | null): Student {
  const scorer = nativeScorer(model);
  /** Holds the buffer of one teacher window, which the addon reads in place. */
  let reader: TeacherWindowReader | undefined;
  let isStepping = false;

  async function readCached(step: number, teacher: CachedWindow | null): Promise<Float32Array> {
    if (shape && teacher) return (reader ??= new TeacherWindowReader(shape)).read(step, teacher);
    if (!shape && !teacher) return new Float32Array(0);
    const problem = teacher
      ? 'names a cached window, but the teacher is live; give null instead'
      : 'names no cached window, but the teacher is a cache; say where it lies';
    throw new TritiumError('input', `step ${step} ${problem}`);
  }

  async function takeStep({ step, lr, windows }: StepInput) {
    if (isStepping) throw new Error('this student is in the middle of another step');
    if (windows.length !== perStep)
      throw new TritiumError('input', `step ${step} has ${windows.length} windows; give it ${perStep}`);
    isStepping = true;
    try {
      const started = performance.now();
      let outcome = { loss: NaN };
      for (const [window, { tokens, teacher }] of windows.entries()) {
        const cached = await readCached(step, teacher);
        outcome = await callAddon((addon) => addon.step(model, { step, lr, window, tokens }, cached));
      }
      return { step, ...outcome, elapsedMs: performance.now() - started };
    } finally {
      isStepping = false;
    }
  }

  return {
    ...scorer,
    async *train(steps) {
      for (const input of steps) yield await takeStep(input);
    },
    restore: (step, ranges) => callAddon((addon) => addon.restore(model, step, ranges)),
    save: (ranges) => callAddon((addon) => addon.save(model, ranges)),
    exportWeights: (targets) => callAddon((addon) => addon.exportRows(model, targets)),
    close() {
      reader = undefined;
      return scorer.close();
    },
  };
}

export function nativeBlockCalibrator(calibrator: ModelHandle): BlockCalibrator {
  return {
    async observe(windows) {
      for (const window of windows) await callAddon((addon) => addon.observe(calibrator, window));
    },
    estimateDamage: (matrix, grids) => callAddon((addon) => addon.estimateDamage(calibrator, matrix, grids)),
    quantise: (matrix, grid, target, hasRemainders) =>
      callAddon((addon) => addon.writeBlocks(calibrator, matrix, { grid, hasRemainders }, target)),
    writeNorms: (targets) => callAddon((addon) => addon.writeNorms(calibrator, targets)),
    close: () => callAddon((addon) => addon.close(calibrator)),
  };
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
