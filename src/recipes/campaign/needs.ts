/** What a campaign will take, held against what there is before it starts. */
import { resolve } from 'node:path';
import { TritiumError } from '../../errors.js';
import { layOutArtifact } from './artifact/layout.js';
import { fittingSettings, type DiskNeed } from './capacity.js';
import type { Engine } from './engine/engine.js';
import { layOutCheckpoint } from './formats/checkpoint.js';
import type { Samples } from './formats/teacher-cache.js';
import { calibratedStudent, layOutStart } from './ladder-start.js';
import {
  bitsForPlanes,
  matrixBudget,
  MOST_LADDER_PLANES,
  stateLengths,
  uniformMatrixBytes,
  vectorBytes,
} from './rules/ladder.js';
import type { Ladder } from './rules/params.js';
import type { Dimensions } from './rules/records.js';
import { sum } from './rules/tensors.js';
import { START_FILE } from './run-folder.js';
import { teacherOf, type Settings } from './settings.js';
import type { Source } from './source.js';

/** More than any supported model's tokenizer takes. */
const LADDER_HEADER_BYTES = 32e6;

function checkBits(student: Dimensions, { bits }: Ladder): void {
  if (matrixBudget(student, bits) >= uniformMatrixBytes(student, 1)) return;
  throw new TritiumError(
    'input',
    `${bits} bits a weight are too few for this model, whose rows need one plane each; ask for at least ${bitsForPlanes(student, 1)}`,
  );
}

/** Whether such a student can be made, and held in memory. */
export async function checkStudentFits(
  engine: Engine,
  source: Source,
  { params, samples }: { readonly params: Settings; readonly samples: Samples | undefined },
): Promise<void> {
  if (params.quantiser) checkBits(source.dimensions, params.quantiser);
  const student = params.quantiser ? calibratedStudent(source, resolve(START_FILE)) : source.student;
  await fittingSettings(engine, { student, teacher: teacherOf(params, source.model, samples) }, params);
}

/** A new checkpoint is whole before the oldest is pruned, so one more than is kept must fit. */
function checkpointNeed(student: Dimensions, params: Settings, folder: string): DiskNeed {
  const lengths = stateLengths(student, params);
  const { shards } = layOutCheckpoint({ step: 1, shards: params.checkpoint_shards, lengths });
  const count = Math.min(params.keep_checkpoints + 1, Math.ceil(params.steps / params.checkpoint_every));
  const what = `${count} checkpoint${count === 1 ? '' : 's'}`;
  return { what, path: folder, bytes: count * sum(shards.map(({ bytes }) => bytes)) };
}

function artifactBytes({ model, growth, dimensions }: Source, params: Settings): number {
  if (params.quantiser) {
    const most = uniformMatrixBytes(dimensions, MOST_LADDER_PLANES);
    const matrices = Math.min(most, matrixBudget(dimensions, params.quantiser.bits));
    return LADDER_HEADER_BYTES + matrices + vectorBytes(dimensions);
  }
  const blank = '0'.repeat(64);
  return layOutArtifact(model.config, model.dimensions, {
    fingerprint: blank,
    sourceDigest: blank,
    studentDigest: blank,
    completedStep: params.steps,
    planes: params.salt_planes,
    growth,
  }).fileBytes;
}

export function diskNeeds(
  source: Source,
  params: Settings,
  folders: { readonly run: string; readonly artifact: string },
): DiskNeed[] {
  const start = {
    what: 'the calibrated student',
    path: folders.run,
    bytes: layOutStart(source.dimensions).bytes,
  };
  return [
    ...(params.quantiser ? [start] : []),
    checkpointNeed(source.dimensions, params, folders.run),
    { what: 'the artifact', path: folders.artifact, bytes: artifactBytes(source, params) },
  ];
}
