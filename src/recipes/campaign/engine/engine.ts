/**
 * The interface between a campaign and its engine. Calls are coarse, and carry file ranges and digests rather
 * than tensors, so that an engine can run in other processes. Every argument is plain JSON.
 */
import type { BlockGrid } from '../rules/blocks/types.js';
import type { MemorySample, RankIdentity, StartingMemory } from '../rules/ranks.js';

/** The geometry and constants of a decoder, as its files store it (before any growth). */
interface Architecture {
  readonly layers: number;
  readonly hidden: number;
  readonly intermediate: number;
  readonly vocab: number;
  readonly heads: number;
  readonly kvHeads: number;
  readonly headDim: number;
  readonly rmsEpsilon: number;
  /** Radians per position for each of the `headDim / 2` pairs, in f64, with any scaling applied. */
  readonly ropeFrequencies: readonly number[];
  readonly tiedHead: boolean;
  readonly qkvBias: boolean;
  readonly qkNorm: boolean;
  /** By layer: how many positions a query sees, its own included, or 0 for all of them, which is the default. */
  readonly slidingWindows?: readonly number[];
  /** By layer: whether RoPE rotates its queries and keys, as it does by default. */
  readonly usesRope?: readonly boolean[];
}

/** The start of a byte range, whose length follows from the shape. Offsets need no alignment. */
export interface FilePosition {
  readonly path: string;
  readonly offset: number;
}

export type { BlockGrid };

export type TensorSource = FilePosition &
  (
    | { readonly encoding: 'f32' | 'f16' | 'bf16' }
    | { readonly encoding: 'salt-rows'; readonly planes: number }
    /** Each row's planes as u8, then each row's scale as f16, then each row's trits, five to a byte. */
    | { readonly encoding: 'ladder'; readonly bytes: number }
    /** What `calibrate` writes: each row's planes as u8, each row's scale as f32, then the masters as f32. */
    | { readonly encoding: 'ladder-start' }
    /**
     * Whole arrays by row, without gaps: f16 scales, f16 offsets, i8 multipliers, u8 offset multipliers, u8 codes
     * and i8 remainders. A grid without offsets has neither of their arrays. A remainder says, in 256ths of a
     * code, how far the weight lay from its code before rounding.
     */
    | { readonly encoding: 'blocks'; readonly grid: BlockGrid; readonly hasRemainders?: boolean }
  );

/** Net2Wider: unit j of every layer copies `sourceIndices[j]`; its `down` column is scaled by `shares[j]`. */
export interface Widening {
  readonly sourceIndices: readonly number[];
  readonly shares: readonly number[];
}

export interface ModelSource {
  readonly architecture: Architecture;
  /** Every matrix, norm and bias, under its Hugging Face name. */
  readonly tensors: Readonly<Record<string, TensorSource>>;
  readonly widening?: Widening;
}

/** AdamW's constants. The learning rate is passed with each step. */
export interface AdamSettings {
  readonly beta1: number;
  readonly beta2: number;
  readonly eps: number;
  readonly weightDecay: number;
}

/** Fits each plane of a row in turn, with the mean magnitude of the residual as its scale. */
interface AbsmeanQuantiser {
  readonly kind: 'absmean';
  readonly planes: number;
}

/**
 * A row's planes have the scales s, 3s, 9s and 27s, so a weight is s times a whole level. Masters count in
 * levels. Each row's scale and each weight of the stream's norms trains too, through a gain that starts at 1.
 * The student's matrices must be `ladder-start`.
 */
interface LadderQuantiser {
  readonly kind: 'ladder';
  /** The gains' learning rate, as a multiple of the step's. */
  readonly gainRate: number;
}

/**
 * Each block's scale and offset, and each weight of the stream's norms, trains through a gain that starts at 1.
 * Multipliers are fixed. The student's matrices must be `blocks`.
 */
interface BlockQuantiser {
  readonly kind: 'blocks';
  /** The gains' learning rate, as a multiple of the step's. */
  readonly gainRate: number;
  /** Gives each weight a master, which counts in codes. Otherwise weights have no masters, moments or gradient. */
  readonly trainsCodes: boolean;
}

export type Teacher =
  /** A cached window is seqLen x vocab f32 probabilities. */
  | { readonly kind: 'dense' }
  /** A cached window is seqLen x entries pairs of a u32 token and an f32 weight. */
  | { readonly kind: 'sparse'; readonly entries: number }
  /** The engine runs this model on each window. */
  | { readonly kind: 'live'; readonly model: ModelSource };

/** `fast` rounds the operands of a step's weight products: to bytes natively, and to bf16 on a GPU. */
export type Compute = 'exact' | 'fast';

export interface TrainingSettings {
  readonly quantiser: AbsmeanQuantiser | LadderQuantiser | BlockQuantiser;
  readonly teacher: Teacher;
  readonly seqLen: number;
  /** The total over all ranks. A step's gradient is the mean over its windows. */
  readonly windowsPerStep: number;
  readonly adam: AdamSettings;
  /** The whole gradient is multiplied by min(1, clipNorm / (its norm + 1e-6)). */
  readonly clipNorm: number | null;
  readonly compute: Compute;
  /** Where masters and moments live. It matters only on a GPU. */
  readonly statePolicy: 'resident' | 'host-offload';
  /** Keep only every ceil(sqrt(layers))-th residual and recompute the rest. The bits are the same. */
  readonly recomputeActivations: boolean;
  /** On the torch engine: the most tokens that run at once, by default 2048. It changes the order of sums. */
  readonly batchTokens?: number;
  /** Ranks average each segment's gradient during the next one's backward pass. That too changes the order. */
  readonly overlapsAveraging?: boolean;
}

/** A range of one state array. An array joins all trained parameters in canonical order, as f32. */
export interface StateRange extends FilePosition {
  readonly array: 'masters' | 'm' | 'v';
  readonly start: number;
  readonly count: number;
}

export interface StepWindow {
  readonly tokens: readonly number[];
  /** Where a cache holds the window, and the hex digest that those bytes must have. Null for a live teacher. */
  readonly teacher: (FilePosition & { readonly digest: string }) | null;
}

export interface StepInput {
  readonly step: number;
  readonly lr: number;
  readonly windows: readonly StepWindow[];
}

export interface StepResult {
  readonly step: number;
  /** Mean cross-entropy against the teacher, before the update. */
  readonly loss: number;
  /** The norm before clipping. Only set with `clipNorm`. */
  readonly gradientNorm?: number;
  /** The slowest rank's time. */
  readonly elapsedMs: number;
  /** Only an engine in other processes sets these two: its largest process's peak, and each rank's share. */
  readonly residentBytes?: number;
  readonly ranks?: readonly { readonly elapsedMs: number; readonly memory: MemorySample | null }[];
}

/** The error that rounding the scales to f16 added. */
export interface ExportStatistics {
  readonly scaleMaxAbsError: number;
  readonly reconstructionMaxAbsDelta: number;
  readonly reconstructionSquaredErrorSum: number;
  readonly reconstructionElementCount: number;
}

export interface Scorer {
  /** The f64 negative log likelihood of tokens 1.. of one window. A non-finite logit is an error. */
  scoreWindow(tokens: readonly number[]): Promise<number>;
  /** Frees the model's memory now. */
  close(): Promise<void>;
}

/** Sums over the tokens that `scoreWindow` scores. */
export interface WindowComparison {
  readonly loss: number;
  readonly referenceLoss: number;
  /** The KL divergence of the model's probabilities from the reference's, in nats. */
  readonly divergence: number;
  /** The tokens at which both models rank the same next token first. */
  readonly agreements: number;
}

/** A fixed model, and a reference with the same vocabulary. */
export interface ModelPair {
  compareWindow(tokens: readonly number[]): Promise<WindowComparison>;
  close(): Promise<void>;
}

export interface FixedOptions {
  /** Every matrix is first quantised to this many planes with f32 scales. */
  readonly naivePlanes?: number;
}

export interface PairOptions extends FixedOptions {
  /** On a GPU: the reference's layers stay in host memory, and are uploaded one at a time for each window. */
  readonly streamsReference?: boolean;
}

export interface SampledWindow {
  readonly tokens: readonly number[];
  /** For each token, a number in [0, 1) that places its samples. */
  readonly draws: readonly number[];
}

/** Fixed weights: a source model, its naive quantisation or an artifact. */
export interface FixedModel extends Scorer {
  /** Writes the next-token probabilities of each window in turn, as f32, into an existing file. */
  writeProbabilities(windows: readonly (readonly number[])[], target: FilePosition): Promise<void>;
  /**
   * Writes `entries` pairs per token, an unbiased sample of those probabilities. Let t solve sum(min(1, p / t))
   * = entries. A token with p >= t keeps p. Of the rest, taken in order of id, one gets the weight t wherever
   * their running sum passes (draw + k) t. Ids ascend, and unused pairs are zeros.
   */
  writeSamples(windows: readonly SampledWindow[], entries: number, target: FilePosition): Promise<void>;
}

/** A fixed model that can continue a text. Only the native engine provides it. */
export interface GeneratingModel extends FixedModel {
  /**
   * Returns the next token's logits, in `target` if that is given. The prefix shared with the previous call comes
   * from the KV cache.
   */
  logitsAfter(tokens: readonly number[], target?: Float32Array): Promise<Float32Array>;
}

/** One position of a batch of windows, which are numbered from `first` on. */
export interface SamplingStep {
  readonly first: number;
  /** 0 starts a batch, and each later step has the next one. */
  readonly position: number;
  /** Each window's token at that position, and a number in [0, 1) that chooses the token after it. */
  readonly tokens: readonly number[];
  readonly draws: readonly number[];
}

/** A model that continues many windows at once, with a KV cache. No window's tokens depend on its batch. */
export interface Sampler {
  /** The most windows in a batch. It may depend on the free memory. */
  readonly capacity: number;
  /** Returns, for each window, the first token at which the running sum of the probabilities passes its draw. */
  sampleNext(step: SamplingStep): Promise<number[]>;
  close(): Promise<void>;
}

/** A model in training, with its masters and moments. It scores with the quantised weights that training uses. */
export interface Student extends Scorer {
  /** Only on a GPU. */
  readonly startingMemory?: StartingMemory;
  /** Replaces the state with a checkpoint's. The next step is `step + 1`. */
  restore(step: number, ranges: readonly StateRange[]): Promise<void>;
  /**
   * Takes consecutive steps, and may read inputs ahead of its results. Throws before the update, naming the
   * step, if a teacher window has the wrong digest (kind `altered`) or the loss is not finite (kind `stage`).
   */
  train(steps: Iterable<StepInput>): AsyncIterable<StepResult>;
  /** Writes state into existing files. The caller writes the headers and syncs. */
  save(ranges: readonly StateRange[]): Promise<void>;
  /** Writes each matrix's quantised weights, in canonical order, and then any trained norms, into an existing file. */
  exportWeights(targets: readonly FilePosition[]): Promise<ExportStatistics>;
}

export interface Calibration {
  /** All of one length. The draws sample the labels from the model's own predictions. */
  readonly windows: readonly SampledWindow[];
  /** The byte budget of all matrices together, as `ladder` tensors. */
  readonly matrixBytes: number;
  /** Where each matrix goes as `ladder-start`, in canonical order, in an existing file. */
  readonly targets: readonly FilePosition[];
}

export interface CalibratorOptions {
  readonly seqLen: number;
  readonly compute: Compute;
}

/** Rounds a model's matrices to block grids. `matrix` is an index in canonical order. */
export interface BlockCalibrator {
  /** Measures more windows of `seqLen` tokens. It cannot follow any call below. */
  observe(windows: readonly SampledWindow[]): Promise<void>;
  /** Returns the loss that each grid is expected to add. The values of different matrices are comparable. */
  estimateDamage(matrix: number, grids: readonly BlockGrid[]): Promise<number[]>;
  /** Writes the matrix as `blocks` into an existing file. Its channels are rescaled, so it needs the norms below. */
  quantise(matrix: number, grid: BlockGrid, target: FilePosition, hasRemainders: boolean): Promise<void>;
  /** Writes each norm of the residual stream, as f32, into an existing file. */
  writeNorms(targets: readonly FilePosition[]): Promise<void>;
  close(): Promise<void>;
}

export interface EngineIdentity {
  readonly name: string;
  /** A version number, raised whenever the same inputs would train to different bits. */
  readonly numerics: number;
  readonly instructionSet: string;
  readonly threads: number;
  /** The engine's processes, unless it computes in this one. */
  readonly ranks?: readonly RankIdentity[];
  /** How long those took to start. */
  readonly startMs?: number;
}

/** In bytes, on each rank's GPU. */
export interface GpuNeed {
  readonly needed: number;
  readonly free: number;
}

export interface Engine {
  /** Resolves once the engine's processes exist, long before they are ready. The first call reports any failure. */
  startEarly?(): Promise<void>;
  /** Describes the engine as it trains in that mode, by default `exact`. */
  identify(compute?: Compute): Promise<EngineIdentity>;
  loadFixed(model: ModelSource, options?: FixedOptions): Promise<FixedModel>;
  /** `naivePlanes` applies to `model` alone. */
  loadPair(model: ModelSource, reference: ModelSource, options?: PairOptions): Promise<ModelPair>;
  /** `windows` counts the whole text's, even if only some are left to write. A GPU computes in bf16. */
  loadSampler(
    model: ModelSource,
    text: { readonly seqLen: number; readonly windows: number },
  ): Promise<Sampler>;
  loadStudent(model: ModelSource, settings: TrainingSettings): Promise<Student>;
  /** Chooses each row's planes, scale and levels. It yields its progress, and needs less memory than a student. */
  calibrate(model: ModelSource, calibration: Calibration): AsyncIterable<{ done: number; total: number }>;
  loadCalibrator(model: ModelSource, options: CalibratorOptions): Promise<BlockCalibrator>;
  /** Returns the peak memory of such a calibrator, in bytes, without allocating it. */
  calibratorBytes(model: ModelSource, options: CalibratorOptions): Promise<number>;
  calibratorGpuNeed?(model: ModelSource, options: CalibratorOptions): Promise<GpuNeed | null>;
  /** Returns the peak memory of such a student, in bytes, without allocating it. */
  studentBytes(model: ModelSource, settings: TrainingSettings): Promise<number>;
  studentGpuNeed?(model: ModelSource, settings: TrainingSettings): Promise<GpuNeed | null>;
  /** Throws unless every rank finds a file with this hex digest at `path`, relative to its working folder. */
  confirmPlan?(path: string, digest: string): Promise<void>;
}
