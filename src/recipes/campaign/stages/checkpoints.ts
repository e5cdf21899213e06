/** Saving and loading training state in the working directory, which is the run's folder. */
import {
  existsSync,
  mkdtempSync,
  readdirSync,
  renameSync,
  rmSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { join, resolve } from 'node:path';
import { TritiumError } from '../../../errors.js';
import type { StageMemory } from '../../../events/spool.js';
import type { FileDigest } from '../../../events/values.js';
import { hideRecoveryFromGit } from '../../../evidence/recovery-folder.js';
import { makeFolder, publishFile, writeDurably } from '../../../platform/files/durable.js';
import { digestFile } from '../../../platform/hashing/digest.js';
import { RECOVERY_FOLDER } from '../../../platform/run-folder.js';
import { digestOf } from '../../../proofs/chain.js';
import type { StateRange, Student } from '../engine/engine.js';
import {
  layOutCheckpoint,
  MANIFEST_FILE,
  STEP_FILE,
  type CheckpointShape,
  type ShardLayout,
} from '../formats/checkpoint.js';

const TEMPORARY = /^\..*\.tdcp\.tmp-/;

function rangesIn(shard: ShardLayout, path = resolve(shard.name)): StateRange[] {
  return shard.ranges.map((range) => ({ ...range, path }));
}

/** When this returns, the step's shards and its own manifest are on disk. */
export async function saveCheckpoint(student: Student, shape: CheckpointShape): Promise<FileDigest[]> {
  const { manifest, shards } = layOutCheckpoint(shape);
  const files = [];
  for (const shard of shards) {
    const digest = await publishFile(resolve(shard.name), { replace: true }, async (temporary) => {
      writeFileSync(temporary, shard.header);
      truncateSync(temporary, shard.bytes);
      await student.save(rangesIn(shard, temporary));
      return digestFile(temporary);
    });
    files.push({ path: shard.name, digest });
  }
  writeDurably(manifest.name, manifest.contents);
  return [...files, { path: manifest.name, digest: digestOf(manifest.contents) }];
}

/** Points `manifest.tdcp` at a step, or removes it at step 0. */
export function publishManifest(shape: CheckpointShape): void {
  if (shape.step === 0) rmSync(MANIFEST_FILE, { force: true });
  else writeDurably(MANIFEST_FILE, layOutCheckpoint(shape).manifest.contents);
}

/** The step of the newest checkpoint that the ledger holds, or 0. */
export function newestStep(memory: StageMemory): number {
  return memory.checkpoints.at(-1)?.step ?? 0;
}

/** Where the newest checkpoint's state lies, once each file has proved to be the one that the ledger names. */
export async function checkedState(
  memory: StageMemory,
  shape: CheckpointShape,
  { mayRewind }: { readonly mayRewind: boolean },
): Promise<StateRange[]> {
  const recorded = new Map(memory.checkpoints.at(-1)?.files.map(({ path, digest }) => [path, digest]));
  const { manifest, shards } = layOutCheckpoint(shape);
  for (const { name } of [manifest, ...shards]) {
    const isPresent = existsSync(name);
    if (isPresent && (await digestFile(name)) === recorded.get(name)) continue;
    const earlier = memory.checkpoints.at(-2)?.step ?? 0;
    const otherwise = mayRewind
      ? `go back to step ${earlier} with --rewind ${earlier}`
      : 'start again with --fresh';
    throw new TritiumError(
      'altered',
      `${resolve(name)}, of the checkpoint at step ${shape.step}, is ${isPresent ? 'damaged' : 'missing'}; restore it, or ${otherwise}`,
    );
  }
  return shards.flatMap((shard) => rangesIn(shard));
}

/** Deletes what a killed launch wrote but never reported. */
export function removeUnreported(memory: StageMemory): void {
  const reported = new Set(memory.checkpoints.flatMap(({ files }) => files.map(({ path }) => path)));
  for (const entry of readdirSync('.')) {
    if (TEMPORARY.test(entry) || (STEP_FILE.test(entry) && !reported.has(entry)))
      rmSync(entry, { force: true });
  }
}

/** Checkpoints that are here before training starts are someone's work, and must not pass for leftovers. */
export function setAsideEarlierCheckpoints(): void {
  const earlier = readdirSync('.').filter((entry) => STEP_FILE.test(entry) || entry === MANIFEST_FILE);
  if (earlier.length === 0) return;
  makeFolder(RECOVERY_FOLDER);
  const folder = mkdtempSync(join(RECOVERY_FOLDER, 'checkpoints-'));
  for (const entry of earlier) renameSync(entry, join(folder, entry));
  hideRecoveryFromGit('.');
  console.error(`moved ${earlier.length} files of earlier checkpoints to ${resolve(folder)}`);
}
