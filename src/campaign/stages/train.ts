import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import type { StepValues } from '../../events/campaign/records.js';
import { TritiumError } from '../../events/errors.js';
import { windowOffset } from '../../formats/teacher-cache.js';
import { windowOfStep } from '../../projections/campaign/figures.js';
import { digestOf } from '../../proofs/chain.js';
import type { StepInput, Student } from '../engine/engine.js';
import type { FloatModel } from '../model/folder.js';
import { WINDOW_DIGESTS_FILE } from '../run-folder.js';
import { stoppable } from '../stop-request.js';
import { readWindows } from '../windows.js';
import {
  checkedState,
  newestStep,
  publishManifest,
  removeUnreported,
  saveCheckpoint,
} from './checkpoints.js';
import type { Launch } from './launch.js';
import { readSource } from '../source.js';
import { checkpointShape, withStudent } from './student.js';

function readWindowDigests(launch: Launch): string[] {
  const bytes = readFileSync(WINDOW_DIGESTS_FILE);
  const sealed = launch.need('prepare').outputs.find(({ path }) => path === WINDOW_DIGESTS_FILE);
  if (digestOf(bytes) === sealed?.digest) return bytes.toString().split('\n');
  throw new TritiumError(
    'altered',
    `${resolve(WINDOW_DIGESTS_FILE)} has changed; restore it, or start again with --fresh`,
  );
}

/** The window and teacher rows of any step. */
function stepInputs(launch: Launch, model: FloatModel): (step: number) => StepInput {
  const { corpus, seq_len: seqLen, teacher_cache: path } = launch.params;
  const windows = readWindows(model, corpus, seqLen, 'corpus');
  const cache = { seqLen, vocab: model.dimensions.vocab, windows: windows.count };
  const digests = readWindowDigests(launch);
  return (step) => {
    const index = windowOfStep(step, windows.count);
    const teacher = { path, offset: windowOffset(cache, index), digest: digests[index] ?? '' };
    return { step, lr: launch.params.adam.lr, windows: [{ tokens: windows.at(index), teacher }] };
  };
}

/** Trains on from step `from`, and returns the step of the last checkpoint. */
async function takeSteps(
  launch: Launch,
  work: { student: Student; from: number; inputOf: (step: number) => StepInput; stop: AbortSignal },
): Promise<number> {
  const { student, inputOf, stop } = work;
  const { steps, checkpoint_every: every } = launch.params;
  const { windows } = launch.resultOf('prepare', 'prepared');
  const shape = checkpointShape(launch, work.from);
  function* inputs(first: number, last: number): Generator<StepInput> {
    for (let step = first; step <= last && !stop.aborted; step++) yield inputOf(step);
  }

  let reached = work.from;
  while (reached < steps && !stop.aborted) {
    const saved = reached;
    const due = Math.min(steps, saved - (saved % every) + every);
    for await (const { step, loss, elapsedMs } of student.train(inputs(saved + 1, due))) {
      reached = step;
      launch.metric(step, {
        loss,
        window: windowOfStep(step, windows),
        elapsed_us: Math.round(elapsedMs * 1000),
        peak_resident_bytes: process.resourceUsage().maxRSS * 1024,
      } satisfies StepValues);
      launch.progress(step, steps, 'step');
    }
    if (reached === saved) break;
    const files = await saveCheckpoint(student, { ...shape, step: reached });
    launch.say({ type: 'checkpoint', step: reached, files }, { flush: true });
    publishManifest({ ...shape, step: reached });
  }
  return reached;
}

export async function train(launch: Launch): Promise<void> {
  const { engine, params, resume } = launch;
  const from = newestStep(resume);
  removeUnreported(resume);
  publishManifest(checkpointShape(launch, from));
  if (from === params.steps) {
    // Once this stage is sealed, a damaged checkpoint can no longer be rewound.
    await checkedState(resume, checkpointShape(launch, from), { mayRewind: true });
    return;
  }

  const source = readSource(params);
  const inputOf = stepInputs(launch, source.model);
  const { instructionSet, threads } = await engine.identify();
  const reached = await withStudent(launch, { source, training: resume }, (student, settings) => {
    launch.record('segment', {
      resumed_from_step: from,
      instruction_set: instructionSet,
      threads,
      recompute_activations: settings.recomputeActivations,
    });
    launch.progress(from, params.steps, 'step');
    return stoppable((stop) => takeSteps(launch, { student, from, inputOf, stop }));
  });
  // Exiting with 0 here would seal a stage that is not finished.
  if (reached < params.steps) {
    throw new TritiumError('stopped', `training was stopped at step ${reached}; repeat the command to go on`);
  }
}
