/** The TypeScript interface of native/engine. The addon checks every argument itself. */
import { TritiumError, type FailureKind } from '../../../errors.js';
import { loadAddon } from '../../../platform/installation.js';
import type {
  AdamSettings,
  BlockGrid,
  CalibratorOptions,
  ExportStatistics,
  FilePosition,
  ModelSource,
  SampledWindow,
  SamplingStep,
  StateRange,
  StepInput,
  StepResult,
  TrainingSettings,
  WindowComparison,
} from './engine.js';

declare const handle: unique symbol;
export interface EngineHandle {
  readonly [handle]: 'engine';
}
export interface ModelHandle {
  readonly [handle]: 'model';
}

type Tokens = readonly number[];
type Moment = Pick<StepInput, 'step' | 'lr'>;
type AdamArrays = Readonly<Record<'masters' | 'm' | 'v' | 'gradient', Float32Array>>;

/** Whole windows of `length` tokens, which pass through the matrices together. */
export interface Batch {
  readonly tokens: Tokens;
  readonly length: number;
}

interface EngineAddon {
  /** Returns the instruction sets that this processor can run, fastest first. */
  instructionSets(): [string, ...string[]];
  createEngine(instructionSet: string, threads: number): EngineHandle;
  loadFixed(engine: EngineHandle, model: ModelSource, naivePlanes?: number): Promise<ModelHandle>;
  loadStudent(engine: EngineHandle, model: ModelSource, settings: TrainingSettings): Promise<ModelHandle>;
  studentBytes(engine: EngineHandle, model: ModelSource, settings: TrainingSettings): number;
  score(model: ModelHandle, tokens: Tokens): Promise<number>;
  compare(model: ModelHandle, reference: ModelHandle, tokens: Tokens): Promise<WindowComparison>;
  predict(model: ModelHandle, batch: Batch, target: FilePosition): Promise<void>;
  sample(
    model: ModelHandle,
    batch: Batch & { draws: readonly number[] },
    entries: number,
    target: FilePosition,
  ): Promise<void>;
  /** `length` is the most positions that the batch will reach. */
  sampleNext(model: ModelHandle, step: SamplingStep, length: number): Promise<number[]>;
  logitsAfter(model: ModelHandle, tokens: Tokens, target: Float32Array): Promise<void>;
  /**
   * Takes a step's windows, one per call. The last call updates the student, and returns the step's result.
   * `cached` is read in place, so it must not change until the promise settles.
   */
  step(
    model: ModelHandle,
    input: Moment & { window: number; tokens: Tokens },
    cached: Float32Array,
  ): Promise<Pick<StepResult, 'loss' | 'gradientNorm'>>;
  save(model: ModelHandle, ranges: readonly StateRange[]): Promise<void>;
  restore(model: ModelHandle, step: number, ranges: readonly StateRange[]): Promise<void>;
  exportRows(model: ModelHandle, targets: readonly FilePosition[]): Promise<ExportStatistics>;
  close(model: ModelHandle): Promise<void>;

  /** The five calls of a calibration, in order. */
  loadCalibrator(engine: EngineHandle, model: ModelSource, length: number): Promise<ModelHandle>;
  observe(calibrator: ModelHandle, window: SampledWindow): Promise<void>;
  assessNext(calibrator: ModelHandle): Promise<void>;
  allocate(calibrator: ModelHandle, matrixBytes: number): Promise<void>;
  writeStart(calibrator: ModelHandle, matrix: number, target: FilePosition): Promise<void>;

  /** A block calibrator also takes `observe`. */
  loadBlockCalibrator(
    engine: EngineHandle,
    model: ModelSource,
    options: CalibratorOptions,
  ): Promise<ModelHandle>;
  blockCalibratorBytes(engine: EngineHandle, model: ModelSource, options: CalibratorOptions): number;
  estimateDamage(calibrator: ModelHandle, matrix: number, grids: readonly BlockGrid[]): Promise<number[]>;
  writeBlocks(
    calibrator: ModelHandle,
    matrix: number,
    encoding: { grid: BlockGrid; hasRemainders: boolean },
    target: FilePosition,
  ): Promise<void>;
  writeNorms(calibrator: ModelHandle, targets: readonly FilePosition[]): Promise<void>;

  /** The optimiser's arithmetic alone, so that tests can compare it with published values. */
  adamw(engine: EngineHandle, adam: AdamSettings, when: Moment, arrays: AdamArrays): void;
  power(base: number, exponent: number): number;
}

let loaded: EngineAddon | undefined;

export function engineAddon(): EngineAddon {
  return (loaded ??= loadAddon('tritium_engine') as EngineAddon);
}

/** Calls the addon, and turns a failure that it marked with a kind into a `TritiumError`. */
export async function callAddon<Result>(
  call: (addon: EngineAddon) => Result | Promise<Result>,
): Promise<Result> {
  try {
    return await call(engineAddon());
  } catch (error) {
    if (error instanceof TritiumError || !(error instanceof Error && 'kind' in error)) throw error;
    throw new TritiumError(error.kind as FailureKind, error.message);
  }
}
