/** The student as the ledger last knew it, for the stages that train and export it. */
import { TritiumError } from '../../events/errors.js';
import type { StageMemory } from '../../events/spool.js';
import type { CheckpointShape } from '../../formats/checkpoint.js';
import { studentOf } from '../../projections/campaign/figures.js';
import { matrixLengths } from '../../projections/campaign/tensors.js';
import { fittingSettings } from '../capacity.js';
import type { Student, TrainingSettings } from '../engine/engine.js';
import { checkedState, newestStep } from './checkpoints.js';
import type { Launch } from './launch.js';
import type { Source } from '../source.js';

export function checkpointShape(launch: Launch, step: number): CheckpointShape {
  const lengths = matrixLengths(studentOf(launch.resultOf('prepare', 'prepared')));
  return { step, shards: launch.params.checkpoint_shards, lengths };
}

/** Loads the newest checkpoint in `training`, or the untrained student if there is none, and frees it after. */
export async function withStudent<Result>(
  launch: Launch,
  from: { readonly source: Source; readonly training: StageMemory },
  use: (student: Student, settings: TrainingSettings) => Promise<Result>,
): Promise<Result> {
  const { engine, params } = launch;
  const planned = launch.resultOf('prepare', 'prepared').engine;
  const { name, numerics } = await engine.identify();
  if (name !== planned.name || numerics !== planned.numerics) {
    throw new TritiumError(
      'input',
      `this campaign began on the ${planned.name} engine with numerics ${planned.numerics}, and this is ${name} with numerics ${numerics}; finish it with that release, or start again with --fresh`,
    );
  }
  const step = newestStep(from.training);
  // Only a stage that is not yet sealed can be rewound.
  const mayRewind = from.training === launch.resume;
  const state =
    step === 0 ? undefined : await checkedState(from.training, checkpointShape(launch, step), { mayRewind });
  const settings = await fittingSettings(engine, from.source.student, params);
  const student = await engine.loadStudent(from.source.student, settings);
  try {
    if (state) await student.restore(step, state);
    return await use(student, settings);
  } finally {
    await student.close();
  }
}
