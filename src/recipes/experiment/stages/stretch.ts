/** One process of the trainer, from step 0 or a sealed checkpoint to a given step, watched from outside. */
import { renameSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { TritiumError } from '../../../errors.js';
import { makeFolder, syncPath } from '../../../platform/files/durable.js';
import { PRIVATE_FOLDER } from '../../../platform/run-folder.js';
import { readSeal, sealCheckpoint } from '../checkpoint-seal.js';
import { checkRuntime } from '../equivalence.js';
import { readJsonLines } from '../files.js';
import type { TrainingConfig } from '../rules/documents.js';
import type { Runtime } from '../rules/records.js';
import type { Launch } from './launch.js';

/** The trainer's own folder. What lies there has not been sealed, and never counts. */
const UNSEALED_FOLDER = join(PRIVATE_FOLDER, 'unsealed');

export interface Stretch {
  readonly config: TrainingConfig;
  readonly from: string | undefined;
  readonly stopStep: number;
  readonly interval: number;
  readonly qualified?: Runtime;
  /** Where a step's checkpoint goes once it is sealed. */
  readonly placeOf: (step: number) => string;
}

function outOfTurn(what: string): TritiumError {
  return new TritiumError('stage', `the trainer ${what}; compare its packages with \`tritium doctor\``);
}

function publish(unsealed: string, place: string): void {
  // Whatever is there was sealed by a killed launch, but never reported.
  rmSync(place, { recursive: true, force: true });
  makeFolder(dirname(place));
  renameSync(unsealed, place);
  syncPath(dirname(place));
}

/** Yields each checkpoint once it is sealed and in its place. */
export async function* trainStretch(
  launch: Launch,
  stretch: Stretch,
): AsyncGenerator<{ step: number; place: string }> {
  const { config, from, stopStep, interval } = stretch;
  const { tokenizer, chat } = launch.params.protocol;
  const rolloutsPerStep = config.training.num_generations * config.training.tasks_per_step;
  const first = from === undefined ? 0 : readSeal(from).optimizer_step;
  let [reached, saved, previous] = [first, first, from];
  let runtime: Runtime | undefined;

  rmSync(UNSEALED_FOLDER, { recursive: true, force: true });
  const job = {
    config,
    chat,
    interval,
    tokenizer: tokenizer.path,
    tasks: readJsonLines(config.dataset.path),
    resume: from ?? null,
    stop_step: stopStep,
    output: UNSEALED_FOLDER,
  };
  for await (const message of launch.python('train', job)) {
    if (message.type === 'runtime') {
      checkRuntime(stretch.qualified, (runtime = message.runtime));
    } else if (message.type === 'step') {
      // A trainer that starts again from step 0 reaches the very same state, so only its steps give it away.
      if (message.step !== reached + 1)
        throw outOfTurn(`was at step ${reached}, but took step ${message.step}`);
      reached = message.step;
      launch.say({ type: 'metric', step: reached, values: message.metrics });
      launch.say({ type: 'progress', done: reached, total: config.training.max_steps, unit: 'step' });
    } else if (message.type === 'saved') {
      if (message.step !== reached || !runtime)
        throw outOfTurn(`saved step ${message.step} at step ${reached}`);
      const [unsealed, place] = [join(UNSEALED_FOLDER, `checkpoint-${reached}`), stretch.placeOf(reached)];
      const facts = {
        optimizer_step: reached,
        resumed_from_step: first,
        runtime,
        state_sha256: message.state,
      };
      await sealCheckpoint(unsealed, facts, { rolloutsPerStep, previous });
      publish(unsealed, place);
      [saved, previous] = [reached, place];
      yield { step: saved, place };
    }
  }
  if (saved !== stopStep)
    throw new TritiumError(
      'stage',
      `the trainer ended at step ${reached} of ${stopStep}; go on with --resume`,
    );
}
