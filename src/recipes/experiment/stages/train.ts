/** Trains up to one of the candidates' steps, from the newest checkpoint that the ledger holds. */
import { existsSync, readdirSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { TritiumError } from '../../../errors.js';
import type { StageMemory } from '../../../events/spool.js';
import type { FileDigest } from '../../../events/values.js';
import { digestFile } from '../../../platform/hashing/digest.js';
import { stoppable } from '../../stage-worker.js';
import { readSeal, sealSha256 } from '../checkpoint-seal.js';
import { filesOfStep, INTERIM_FOLDER, PROOF_STAGE } from '../rules/layout.js';
import type { Launch } from './launch.js';
import { trainStretch } from './stretch.js';

async function digestsIn(folder: string): Promise<FileDigest[]> {
  const files = [];
  for (const name of existsSync(folder) ? readdirSync(folder).sort() : [])
    files.push({ path: join(folder, name), digest: await digestFile(join(folder, name)) });
  return files;
}

/** The newest checkpoint of an earlier launch, once it has proved to hold just the files that the ledger names. */
async function checkedInterim({ checkpoints }: StageMemory): Promise<string | undefined> {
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

export async function train(launch: Launch, step: number): Promise<void> {
  const { plan, training } = launch.params;
  const { checkpoint } = filesOfStep(step);
  const previous = plan.checkpoint_steps.findLast((each) => each < step);
  const checkpoints = trainStretch(launch, {
    config: training,
    from:
      (await checkedInterim(launch.resume)) ??
      (previous === undefined ? undefined : filesOfStep(previous).checkpoint),
    stopStep: step,
    interval: plan.checkpoint_interval,
    qualified: launch.resultOf(PROOF_STAGE, 'qualification').runtime,
    placeOf: (saved) => (saved === step ? checkpoint : `${INTERIM_FOLDER}/checkpoint-${saved}`),
  });
  // A pause reaches the trainer too, which saves at the end of its step. This process stays to seal that.
  await stoppable(async () => {
    for await (const saved of checkpoints) {
      if (saved.step < step)
        launch.say({ type: 'checkpoint', step: saved.step, files: await digestsIn(saved.place) });
    }
  });
  launch.record('trained', {
    step,
    seal_sha256: await sealSha256(checkpoint),
    runtime: readSeal(checkpoint).runtime,
  });
}
