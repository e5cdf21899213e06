/** The `train[N]` stages. They run the trainer, check each step that it reports, and seal its checkpoints. */
import { existsSync, readdirSync, renameSync, rmSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { TritiumError } from '../../../errors.js';
import type { StageMemory } from '../../../events/spool.js';
import type { FileDigest } from '../../../events/values.js';
import { makeFolder, removeIfEmpty, syncPath } from '../../../platform/files/durable.js';
import { digestFile } from '../../../platform/hashing/digest.js';
import { stoppable } from '../../stage-worker.js';
import { readJsonLines } from '../files.js';
import type { TrainingConfig } from '../rules/documents.js';
import { INTERIM_FOLDER, PROOF_STAGE, stepFiles } from '../rules/layout.js';
import type { Runtime } from '../rules/records.js';
import { checkRuntime, readSeal, sealCheckpoint, sealSha256 } from './checkpoints.js';
import type { ExperimentWorker } from './worker.js';

/** Where the trainer saves. Nothing in it counts until it is sealed and moved out. */
const UNSEALED_FOLDER = 'training/.unsealed';

/** One process of the trainer, from step 0 or a sealed checkpoint to a given step. */
export interface Segment {
  readonly config: TrainingConfig;
  readonly from: string | undefined;
  readonly stopStep: number;
  readonly interval: number;
  readonly qualified?: Runtime;
  /** Where a step's checkpoint goes once it is sealed. */
  readonly checkpointPath: (step: number) => string;
}

function trainerFault(what: string): TritiumError {
  return new TritiumError('stage', `the trainer ${what}; compare its packages with \`tritium doctor\``);
}

function publish(unsealed: string, path: string): void {
  // A checkpoint that is already there was sealed by a killed launch, but never reported.
  rmSync(path, { recursive: true, force: true });
  makeFolder(dirname(path));
  renameSync(unsealed, path);
  syncPath(dirname(path));
}

/** Yields each checkpoint once it is sealed and moved to its final path. */
export async function* trainSegment(
  worker: ExperimentWorker,
  segment: Segment,
): AsyncGenerator<{ step: number; path: string }> {
  const { config, from, stopStep, interval } = segment;
  const { tokenizer, chat } = worker.params.protocol;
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
  for await (const message of worker.python('train', job)) {
    if (message.type === 'runtime') {
      checkRuntime(segment.qualified, (runtime = message.runtime));
    } else if (message.type === 'step') {
      // A trainer that starts again from step 0 reaches the very same state, so only the step numbers reveal it.
      if (message.step !== reached + 1)
        throw trainerFault(`was at step ${reached}, but took step ${message.step}`);
      reached = message.step;
      worker.metric(reached, message.metrics);
      worker.emit({ type: 'progress', done: reached, total: config.training.max_steps, unit: 'step' });
    } else if (message.type === 'saved') {
      if (message.step !== reached || !runtime)
        throw trainerFault(`saved step ${message.step} at step ${reached}`);
      saved = reached;
      const unsealed = join(UNSEALED_FOLDER, `checkpoint-${saved}`);
      const path = segment.checkpointPath(saved);
      const seal = { optimizer_step: saved, resumed_from_step: first, runtime, state_sha256: message.state };
      await sealCheckpoint(unsealed, seal, { rolloutsPerStep, previous });
      publish(unsealed, path);
      previous = path;
      yield { step: saved, path };
    }
  }
  removeIfEmpty(UNSEALED_FOLDER);
  if (saved !== stopStep)
    throw new TritiumError(
      'stage',
      `the trainer ended at step ${reached} of ${stopStep}; continue with --resume`,
    );
}

async function digestsIn(folder: string): Promise<FileDigest[]> {
  const files = [];
  for (const name of existsSync(folder) ? readdirSync(folder).sort() : [])
    files.push({ path: join(folder, name), digest: await digestFile(join(folder, name)) });
  return files;
}

/** Returns the newest checkpoint of an earlier launch, after checking its files against the ledger. */
async function verifiedInterimCheckpoint({ checkpoints }: StageMemory): Promise<string | undefined> {
  const recorded = checkpoints.at(-1)?.files ?? [];
  if (!recorded[0]) return undefined;
  const folder = dirname(recorded[0].path);
  const listing = (files: readonly FileDigest[]) => String(files.map(({ path, digest }) => [path, digest]));
  if (listing(await digestsIn(folder)) === listing(recorded)) return folder;
  const earlier = checkpoints.at(-2)?.step ?? 0;
  throw new TritiumError(
    'altered',
    `${resolve(folder)} is not the checkpoint that was sealed there; put it back, or discard it with --resume --rewind ${earlier}`,
  );
}

/** Trains up to a candidate's step, from the newest checkpoint that the ledger holds. */
export async function train(worker: ExperimentWorker, step: number): Promise<void> {
  const { plan, training } = worker.params;
  const { checkpoint } = stepFiles(step);
  const previous = plan.checkpoint_steps.findLast((each) => each < step);
  const checkpoints = trainSegment(worker, {
    config: training,
    from:
      (await verifiedInterimCheckpoint(worker.resume)) ??
      (previous === undefined ? undefined : stepFiles(previous).checkpoint),
    stopStep: step,
    interval: plan.checkpoint_interval,
    qualified: worker.resultOf(PROOF_STAGE, 'qualification').runtime,
    checkpointPath: (saved) => (saved === step ? checkpoint : `${INTERIM_FOLDER}/checkpoint-${saved}`),
  });
  // A pause reaches the trainer too, which saves at the end of its step. This process stays to seal that checkpoint.
  await stoppable(async () => {
    for await (const saved of checkpoints) {
      if (saved.step < step)
        worker.emit({ type: 'checkpoint', step: saved.step, files: await digestsIn(saved.path) });
    }
  });
  worker.record('trained', {
    step,
    seal_sha256: await sealSha256(checkpoint),
    runtime: readSeal(checkpoint).runtime,
  });
}
