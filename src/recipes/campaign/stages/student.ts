/** The student as the ledger last knew it, for the stages that train and export it. */
import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { TritiumError } from '../../../errors.js';
import type { StageMemory } from '../../../events/spool.js';
import { digestFile } from '../../../platform/hashing/digest.js';
import { START_FILE } from '../config/run-folder.js';
import { fittingSettings, teacherOf } from '../engine/capacity.js';
import type { ModelSource, Student, TrainingSettings } from '../engine/engine.js';
import type { CheckpointShape } from '../formats/checkpoint.js';
import { calibratedStudent } from '../formats/ladder-start.js';
import type { Source } from '../model/folder.js';
import { studentOf } from '../rules/figures.js';
import { stateLengths } from '../rules/ladder.js';
import { checkedState, newestStep } from './checkpoints.js';
import { checkEngine } from './hardware.js';
import type { CampaignWorker } from './worker.js';

export function checkpointShape(worker: CampaignWorker, step: number): CheckpointShape {
  const lengths = stateLengths(studentOf(worker.resultOf('prepare', 'prepared')), worker.params);
  return { step, shards: worker.params.checkpoint_shards, lengths };
}

/** The student at step 0. */
export async function untrainedStudent(worker: CampaignWorker, source: Source): Promise<ModelSource> {
  if (!worker.params.quantiser) return source.student;
  const path = resolve(START_FILE);
  if (existsSync(path) && (await digestFile(path)) === worker.resultOf('calibrate', 'calibrated').digest)
    return calibratedStudent(source, path);
  throw new TritiumError(
    'altered',
    `${path} is not what calibration wrote; restore it, or start again with --fresh`,
  );
}

/** Loads the newest checkpoint in `training`, or the untrained student if there is none, and frees it after. */
export async function withStudent<Result>(
  worker: CampaignWorker,
  from: { readonly source: Source; readonly training: StageMemory },
  use: (student: Student, settings: TrainingSettings) => Promise<Result>,
): Promise<Result> {
  const { engine, params } = worker;
  await checkEngine(worker);
  const step = newestStep(from.training);
  // Only a stage that is not yet sealed can be rewound.
  const mayRewind = from.training === worker.resume;
  const state =
    step === 0 ? undefined : await checkedState(from.training, checkpointShape(worker, step), { mayRewind });
  const start = await untrainedStudent(worker, from.source);
  const teacher = teacherOf(
    params,
    from.source.model,
    worker.resultOf('prepare', 'prepared').teacher_samples,
  );
  const settings = await fittingSettings(engine, { student: start, teacher }, params);
  const student = await engine.loadStudent(start, settings);
  try {
    if (state) await student.restore(step, state);
    return await use(student, settings);
  } finally {
    await student.close();
  }
}
