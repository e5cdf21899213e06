/** The `train` stage: feeds steps to the engine, and records their metrics, validations and checkpoints. */
import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { digestOf } from '../../../proofs/chain.js';
import { stoppable } from '../../stage-worker.js';
import type { Windows, WindowSource } from '../data/windows.js';
import type { StepInput, StepWindow, Student } from '../engine/engine.js';
import { windowOffset } from '../formats/teacher-cache.js';
import { checkedLoss, checkedScore } from '../inference/perplexity.js';
import { WINDOW_DIGESTS_FILE } from '../rules/files.js';
import { withoutUndefined } from '../rules/params.js';
import { evidenceValues } from '../rules/ranks.js';
import type { StepValues, ValidationValues } from '../rules/records.js';
import { isValidated, learningRate, nextDue, windowOrder } from '../rules/schedule.js';
import { trainingText } from '../teacher-text/training-text.js';
import {
  checkedState,
  checkpointShape,
  newestStep,
  publishManifest,
  removeUnreported,
  saveCheckpoint,
  withStudent,
} from './checkpoints.js';
import { preparedCorpus, type CampaignWorker } from './worker.js';

function readWindowDigests(worker: CampaignWorker): string[] {
  const bytes = readFileSync(WINDOW_DIGESTS_FILE);
  const sealed = worker.need('prepare').outputs.find(({ path }) => path === WINDOW_DIGESTS_FILE);
  if (digestOf(bytes) === sealed?.digest) return bytes.toString().split('\n');
  throw new TritiumError(
    'altered',
    `${resolve(WINDOW_DIGESTS_FILE)} has changed; restore it, or start again with --fresh`,
  );
}

function teacherRows(worker: CampaignWorker): (window: number) => StepWindow['teacher'] {
  const { seq_len: seqLen, teacher_cache: path } = worker.params;
  if (path === undefined) return () => null;
  const { source, windows, teacher_samples: samples } = worker.prepared;
  const cache = { seqLen, vocab: source.vocab, windows, samples };
  const digests = readWindowDigests(worker);
  return (window) => ({ path, offset: windowOffset(cache, window), digest: digests[window] ?? '' });
}

function stepInputs(worker: CampaignWorker, corpus: WindowSource): (step: number) => StepInput {
  const rowsOf = teacherRows(worker);
  const windowsOf = windowOrder(worker.params, worker.prepared.windows);
  return (step) => ({
    step,
    lr: learningRate(worker.params, step),
    windows: windowsOf(step).map((window) => ({ tokens: corpus.at(window), teacher: rowsOf(window) })),
  });
}

interface Training {
  readonly worker: CampaignWorker;
  readonly student: Student;
  readonly inputOf: (step: number) => StepInput;
  readonly windowsOf: (step: number) => number[];
  readonly validation: Windows | undefined;
  readonly stop: AbortSignal;
}

/** Returns the step that it reached, which is `last` unless it was stopped. */
async function takeSteps(training: Training, after: number, last: number): Promise<number> {
  const { worker, student, inputOf, windowsOf, stop } = training;
  const { params } = worker;
  function* inputs(): Generator<StepInput> {
    for (let step = after + 1; step <= last && !stop.aborted; step++) yield inputOf(step);
  }
  let reached = after;
  for await (const result of student.train(inputs())) {
    const { step, loss, gradientNorm, elapsedMs, residentBytes = 0, ranks = [] } = result;
    const windows = windowsOf(step);
    reached = step;
    const values: StepValues = {
      loss,
      window: windows[0] ?? 0,
      elapsed_us: Math.round(elapsedMs * 1000),
      peak_resident_bytes: process.resourceUsage().maxRSS * 1024 + residentBytes,
      lr: params.schedule && learningRate(params, step),
      gradient_norm: gradientNorm,
    };
    const evidence = ranks.map((rank, index) => ({
      window: windows[(index * windows.length) / ranks.length] ?? 0,
      elapsed_us: Math.round(rank.elapsedMs * 1000),
      memory: rank.memory,
    }));
    worker.metric(step, { ...withoutUndefined(values), ...evidenceValues(evidence) });
    worker.progress(step, params.steps, 'step');
  }
  return reached;
}

async function save({ worker, student }: Training, step: number): Promise<void> {
  const shape = checkpointShape(worker, step);
  const files = await saveCheckpoint(student, shape);
  worker.emit({ type: 'checkpoint', step, files });
  publishManifest(shape);
}

/** Returns false if it was stopped first, in which case the launch that resumes at this step validates. */
async function validateIfDue(training: Training, step: number): Promise<boolean> {
  const { worker, student, validation, stop } = training;
  if (!validation || !isValidated(worker.params, step)) return true;
  const losses: number[] = [];
  for (const window of validation) {
    if (stop.aborted) return false;
    losses.push(checkedLoss(await student.scoreWindow(window), losses.length));
  }
  const score = checkedScore(losses, validation);
  worker.metric(step, {
    validation_negative_log_likelihood: score.negative_log_likelihood,
    validation_perplexity: score.perplexity,
  } satisfies ValidationValues);
  return true;
}

async function trainFrom(training: Training, from: number): Promise<void> {
  const { worker, stop } = training;
  const { steps, last_step: last = steps, checkpoint_every: every, validate_every: pause } = worker.params;
  let [reached, saved] = [from, from];
  let isValid = await validateIfDue(training, from);
  while (reached < last && !stop.aborted) {
    const checkpoint = nextDue(reached, every, last);
    const before = reached;
    reached = await takeSteps(training, before, nextDue(before, pause ?? every, checkpoint));
    if (reached === before) break;
    if (reached === checkpoint) await save(training, (saved = reached));
    isValid = await validateIfDue(training, reached);
  }
  if (reached > saved) await save(training, reached);
  // Exiting with 0 here would seal a stage that is not finished.
  if (reached < last || !isValid) {
    throw new TritiumError(
      'stopped',
      `training was stopped at step ${reached}; repeat the command to continue`,
    );
  }
}

export async function train(worker: CampaignWorker): Promise<void> {
  const { engine, params, resume } = worker;
  const from = newestStep(resume);
  removeUnreported(resume);
  publishManifest(checkpointShape(worker, from));
  if (from === params.steps && !isValidated(params, from)) {
    // Once this stage is sealed, a damaged checkpoint can no longer be rewound.
    await checkedState(resume, checkpointShape(worker, from), { mayRewind: true });
    return;
  }

  const source = worker.readSource();
  const corpus = await trainingText(worker, source.model);
  const work = {
    worker,
    inputOf: stepInputs(worker, corpus),
    windowsOf: windowOrder(params, worker.prepared.windows),
    validation:
      params.validate_every === undefined
        ? undefined
        : await preparedCorpus(worker, source.model, 'validation_corpus'),
  };
  const { instructionSet, threads, ranks } = await engine.identify(params.packed_compute);
  await withStudent(worker, { source, training: resume }, (student, settings) => {
    worker.record('segment', {
      resumed_from_step: from,
      instruction_set: instructionSet,
      threads,
      recompute_activations: settings.recomputeActivations,
      ranks: ranks && [...ranks],
      gpu_memory: student.startingMemory,
    });
    worker.progress(from, params.steps, 'step');
    return stoppable((stop) => trainFrom({ ...work, student, stop }, from));
  });
}
