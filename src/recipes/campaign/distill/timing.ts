/** Times the parts of a campaign on this machine, before any of it has run. */
import { execFile } from 'node:child_process';
import { writeSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { promisify } from 'node:util';
import { bytesOf } from '../../../formats/bytes.js';
import { packagePath } from '../../../platform/installation.js';
import { allocationProblem } from '../config/block-limits.js';
import type { CampaignConfig } from '../config/schema.js';
import { fitTrainingSettings } from '../engine/capacity.js';
import type { Engine, ModelSource, SampledWindow, StepInput } from '../engine/engine.js';
import { createNativeEngine } from '../engine/native.js';
import { chooseStepLayout } from '../engine/step-layout.js';
import { blockStudent, layOutBlocks } from '../formats/blocks/start.js';
import { calibratedStudent, layOutStart } from '../formats/ladder-start.js';
import { openScratchFile, type ScratchFile } from '../formats/scratch.js';
import type { SourceModel } from '../model/folder.js';
import { modelSource } from '../model/model.js';
import { readTokenizer } from '../model/tokenizer.js';
import { candidateTypes } from '../rules/blocks/allocation.js';
import { trainedType } from '../rules/blocks/types.js';
import { uniformMatrixBytes } from '../rules/ladder.js';
import { unitDraw } from '../rules/random.js';
import type { Dimensions } from '../rules/records.js';
import { matricesOf, matrixLengths, sum } from '../rules/tensors.js';

/** All in milliseconds. */
export interface Timings {
  readonly startProcess: number;
  readonly loadModel: number;
  readonly loadStudent: number;
  readonly step: number;
  /** These are for one window. */
  readonly write: number;
  readonly observe: number;
  readonly score: number;
  readonly scoreNatively: number;
  /** The part of calibration that follows the observations. */
  readonly round: number;
}

export interface Trial {
  readonly engine: Engine;
  readonly isOnGpu: boolean;
  readonly source: SourceModel;
  readonly config: CampaignConfig;
}

/** How long steps are repeated for, after the first. */
const TRAINING_MS = 2000;
/** A GPU writes whole windows in this time. That matters there, since reading the KV cache is most of its work. */
const WRITING_MS = { cpu: 2000, gpu: 15_000 };
/** How much slower a whole window is written than its first tokens. */
const LATER_TOKENS_FACTOR = 1.4;
/** Calibration and scoring are timed on one layer and this many rows of the embedding, and scaled by the weights. */
const SLICE_VOCAB = 1024;
const SLICE_WINDOWS = { cpu: 2, gpu: 8 };

async function timed<Result>(work: () => Promise<Result>): Promise<[ms: number, result: Result]> {
  const started = performance.now();
  const result = await work();
  return [performance.now() - started, result];
}

async function withScratch<Result>(
  bytes: number,
  use: (file: ScratchFile) => Promise<Result>,
): Promise<Result> {
  const file = openScratchFile(tmpdir(), bytes);
  return use(file).finally(() => file.remove());
}

function randomWindow(length: number, vocab: number, seed = 0): SampledWindow {
  const draws = Array.from({ length }, (_, index) => unitDraw(BigInt(seed), index));
  return { tokens: draws.map((draw) => Math.floor(draw * vocab)), draws };
}

async function timeWriting({ engine, isOnGpu, source, config }: Trial) {
  const { seq_len: seqLen } = config;
  const text = { seqLen, windows: config.generated?.windows ?? 1 };
  const [loadModel, sampler] = await timed(() => engine.loadSampler(modelSource(source.model), text));
  try {
    const batch = { first: 0, ...randomWindow(sampler.capacity, source.dimensions.vocab) };
    await sampler.sampleNext({ ...batch, position: 0 });
    let [position, elapsed] = [1, 0];
    for (; position < seqLen && elapsed < WRITING_MS[isOnGpu ? 'gpu' : 'cpu']; position++)
      elapsed += (await timed(() => sampler.sampleNext({ ...batch, position })))[0];
    const perToken =
      (elapsed / (position - 1) / sampler.capacity) * (position < seqLen ? LATER_TOKENS_FACTOR : 1);
    return { loadModel, write: perToken * seqLen };
  } finally {
    await sampler.close();
  }
}

/** Calls `use` with a student of the right size whose weights are zeros, which need no calibration and no disk. */
function withBlankStudent<Result>({ source, config }: Trial, use: (student: ModelSource) => Promise<Result>) {
  const { dimensions } = source;
  if (config.quantiser?.kind === 'blocks') {
    // This type allows multipliers of zero.
    const types = matricesOf(dimensions).map(() => 'IQ4_XS' as const);
    const hasRemainders = config.quantiser.train_codes;
    const { end } = layOutBlocks(dimensions, types, hasRemainders);
    return withScratch(end, ({ path }) => use(blockStudent(source, path, types, hasRemainders)));
  }
  const { matrices, bytes } = layOutStart(dimensions);
  return withScratch(bytes, ({ fd, path }) => {
    for (const { offset, rows } of matrices) {
      const planesAndScales = Buffer.concat([Buffer.alloc(rows, 2), bytesOf(new Float32Array(rows).fill(1))]);
      writeSync(fd, planesAndScales, 0, planesAndScales.length, offset);
    }
    return use(calibratedStudent(source, path));
  });
}

async function timeTraining({ engine, source, config }: Trial, blank: ModelSource) {
  const teacher = { kind: 'live', model: modelSource(source.model) } as const;
  const parts = { student: blank, teacher };
  const layout = await chooseStepLayout(engine, parts, config, 1);
  const settings = await fitTrainingSettings(engine, { ...parts, layout }, config);
  const windows = Array.from({ length: settings.windowsPerStep }, (_, index) => ({
    tokens: randomWindow(config.seq_len, source.dimensions.vocab, index).tokens,
    teacher: null,
  }));
  const times: number[] = [];
  function* inputs(): Generator<StepInput> {
    for (let step = 1; step <= 3 || sum(times.slice(1)) < TRAINING_MS; step++) yield { step, lr: 0, windows };
  }
  const [loading, student] = await timed(() => engine.loadStudent(blank, settings));
  try {
    for await (const { elapsedMs } of student.train(inputs())) times.push(elapsedMs);
  } finally {
    await student.close();
  }
  const [first = 0, ...later] = times;
  return { loadStudent: loading + first, step: sum(later) / later.length };
}

interface Slice {
  readonly dimensions: Dimensions;
  readonly model: ModelSource;
  readonly windows: readonly SampledWindow[];
}

function sliceOf({ isOnGpu, source: { model }, config }: Trial): Slice {
  const vocab = Math.min(SLICE_VOCAB, model.dimensions.vocab);
  const dimensions = { ...model.dimensions, layers: 1, vocab };
  const { architecture, tensors } = modelSource({ ...model, dimensions });
  const length = SLICE_WINDOWS[isOnGpu ? 'gpu' : 'cpu'];
  return {
    dimensions,
    model: { architecture: { ...architecture, slidingWindows: [0], usesRope: [true] }, tensors },
    windows: Array.from({ length }, (_, index) => randomWindow(config.seq_len, vocab, index)),
  };
}

function timeLadder({ engine }: Trial, { dimensions, model, windows }: Slice) {
  const { matrices, bytes } = layOutStart(dimensions);
  return withScratch(bytes, async ({ path }) => {
    const targets = matrices.map(({ offset }) => ({ path, offset }));
    const calibration = { windows, matrixBytes: uniformMatrixBytes(dimensions, 2), targets };
    const observedAt: number[] = [];
    for await (const { done } of engine.calibrate(model, calibration)) {
      if (done <= windows.length) observedAt.push(performance.now());
    }
    const [first = 0, last = 0] = [observedAt[0], observedAt.at(-1)];
    return { observe: (last - first) / (windows.length - 1), round: performance.now() - last };
  });
}

async function timeBlocks({ engine, source, config }: Trial, { dimensions, model, windows }: Slice) {
  const { quantiser: settings, seq_len: seqLen, packed_compute: compute } = config;
  if (settings?.kind !== 'blocks') throw new RangeError('this campaign has no block types');
  const all = candidateTypes(
    await allocationProblem(source, readTokenizer(source.folder), { settings, seqLen }),
  );
  // The slice's matrices are the model's first ones, but for an untied head, which has the embedding's shape.
  const candidates = matricesOf(dimensions).map(
    ({ name }, index) => all[name.startsWith('lm_head') ? 0 : index] ?? [],
  );
  const { matrices, end } = layOutBlocks(
    dimensions,
    candidates.map(() => 'IQ4_NL'),
    false,
  );
  const calibrator = await engine.loadCalibrator(model, { seqLen, compute });
  return withScratch(end, async ({ path }) => {
    const [observing] = await timed(() => calibrator.observe(windows));
    const [round] = await timed(async () => {
      for (const [index, types] of candidates.entries())
        await calibrator.estimateDamage(
          index,
          types.map((type) => trainedType(type).grid),
        );
      for (const [index, { grid, offset }] of matrices.entries())
        await calibrator.quantise(index, grid, { path, offset }, false);
    });
    return { observe: observing / windows.length, round };
  }).finally(() => calibrator.close());
}

async function timeScoring(engine: Engine, { model, windows }: Slice): Promise<number> {
  const scorer = await engine.loadFixed(model);
  const score = () => scorer.scoreWindow(windows[0]?.tokens ?? []);
  return score()
    .then(async () => (await timed(score))[0])
    .finally(() => scorer.close());
}

/** A stage's help takes as long as starting Node and loading the stage's code. */
async function timeProcessStart(): Promise<number> {
  const words = [packagePath('bin/tritium.js'), 'campaign', 'stage', '--help'];
  return (await timed(() => promisify(execFile)(process.execPath, words)))[0];
}

export async function timeCampaign(trial: Trial): Promise<Timings> {
  const slice = sliceOf(trial);
  const scale = sum(matrixLengths(trial.source.dimensions)) / sum(matrixLengths(slice.dimensions));
  const timeCalibration = trial.config.quantiser?.kind === 'blocks' ? timeBlocks : timeLadder;
  // A GPU compiles its kernels on the first pass.
  if (trial.isOnGpu) await timeCalibration(trial, slice);
  const { observe, round } = await timeCalibration(trial, slice);
  return {
    startProcess: await timeProcessStart(),
    observe: scale * observe,
    round: scale * round,
    score: scale * (await timeScoring(trial.engine, slice)),
    scoreNatively: scale * (await timeScoring(createNativeEngine(), slice)),
    ...(await timeWriting(trial)),
    ...(await withBlankStudent(trial, (blank) => timeTraining(trial, blank))),
  };
}
