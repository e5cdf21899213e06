/** Saves and loads the student's state in the working folder, which is the run's folder. */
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
import { engineTeacher, fitTrainingSettings } from '../engine/capacity.js';
import type { ModelSource, StateRange, Student, TrainingSettings } from '../engine/engine.js';
import { blockStudent } from '../formats/blocks/start.js';
import { layOutCheckpoint, type CheckpointShape, type ShardLayout } from '../formats/checkpoint.js';
import { calibratedStudent } from '../formats/ladder-start.js';
import type { SourceModel } from '../model/folder.js';
import { studentShape } from '../rules/derived.js';
import { MANIFEST_FILE, START_FILES, STEP_FILE } from '../rules/files.js';
import { blockAllocation, type CampaignRecord } from '../rules/records.js';
import { stateLengths } from '../rules/state.js';
import { checkEngine, type CampaignWorker } from './worker.js';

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

/** Checks the newest checkpoint's files against the ledger's digests, and returns where its state lies. */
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

/** Moves checkpoints that predate this run to recovery/, so that `removeUnreported` does not delete them. */
export function setAsideEarlierCheckpoints(): void {
  const earlier = readdirSync('.').filter((entry) => STEP_FILE.test(entry) || entry === MANIFEST_FILE);
  if (earlier.length === 0) return;
  makeFolder(RECOVERY_FOLDER);
  const folder = mkdtempSync(join(RECOVERY_FOLDER, 'checkpoints-'));
  for (const entry of earlier) renameSync(entry, join(folder, entry));
  hideRecoveryFromGit('.');
  console.error(`moved ${earlier.length} files of earlier checkpoints to ${resolve(folder)}`);
}

function calibrationOf(worker: CampaignWorker): CampaignRecord<'calibrated'> | undefined {
  return worker.params.quantiser && worker.resultOf('calibrate', 'calibrated');
}

export function checkpointShape(worker: CampaignWorker, step: number): CheckpointShape {
  const lengths = stateLengths(studentShape(worker.prepared), worker.params, calibrationOf(worker));
  return { step, shards: worker.params.checkpoint_shards, lengths };
}

/** Returns the student at step 0. */
export async function untrainedStudent(worker: CampaignWorker, source: SourceModel): Promise<ModelSource> {
  const { quantiser } = worker.params;
  const calibrated = calibrationOf(worker);
  if (!quantiser || !calibrated) return source.student;
  const path = resolve(START_FILES[quantiser.kind]);
  if (!existsSync(path) || (await digestFile(path)) !== calibrated.digest) {
    throw new TritiumError(
      'altered',
      `${path} is not what calibration wrote; restore it, or start again with --fresh`,
    );
  }
  if (quantiser.kind === 'ladder') return calibratedStudent(source, path);
  return blockStudent(source, path, blockAllocation(calibrated)?.types ?? [], quantiser.train_codes);
}

/** Loads the newest checkpoint in `training`, or the untrained student if there is none, and frees it after. */
export async function withStudent<Result>(
  worker: CampaignWorker,
  from: { readonly source: SourceModel; readonly training: StageMemory },
  use: (student: Student, settings: TrainingSettings) => Promise<Result>,
): Promise<Result> {
  const { engine, params } = worker;
  const step = newestStep(from.training);
  const isTraining = from.training === worker.resume;
  // Only a stage that is not yet sealed can be rewound.
  const state =
    step === 0
      ? undefined
      : await checkedState(from.training, checkpointShape(worker, step), { mayRewind: isTraining });
  const start = await untrainedStudent(worker, from.source);
  await checkEngine(worker);
  const { teacher_samples: samples, step_layout: layout } = worker.prepared;
  // A student that takes no step needs neither its teacher nor room for a batch.
  const settings = await (isTraining
    ? fitTrainingSettings(
        engine,
        { student: start, teacher: engineTeacher(params, from.source.model, samples), layout },
        params,
      )
    : fitTrainingSettings(
        engine,
        { student: start, teacher: { kind: 'sparse', entries: 1 } },
        { ...params, windows_per_step: 1 },
      ));
  const student = await engine.loadStudent(start, settings);
  try {
    if (state) await student.restore(step, state);
    return await use(student, settings);
  } finally {
    await student.close();
  }
}
