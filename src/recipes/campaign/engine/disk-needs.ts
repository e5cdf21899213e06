/** What a campaign will write to disk, known before it starts. */
import { counted } from '../../../views/format.js';
import { layOutArtifact } from '../formats/artifact/layout.js';
import { MAX_BYTES_PER_WEIGHT } from '../formats/blocks/encoding.js';
import { layOutCheckpoint } from '../formats/checkpoint.js';
import { layOutStart } from '../formats/ladder-start.js';
import { textOffset } from '../formats/teacher-text.js';
import type { SourceModel } from '../model/folder.js';
import { MAX_PADDING_SHARE } from '../rules/blocks/allocation.js';
import { byteLimit } from '../rules/blocks/sizes.js';
import { matrixBudget, MAX_LADDER_PLANES, uniformMatrixBytes, vectorBytes } from '../rules/ladder.js';
import type { Dimensions } from '../rules/records.js';
import { stateLengths } from '../rules/state.js';
import { matrixLengths, sum } from '../rules/tensors.js';
import type { CampaignSettings } from './capacity.js';
import type { DiskNeed } from './disk.js';

/** More than any supported model's tokenizer takes. */
const HEADER_BYTES = 32e6;
/** More than Q8_0 takes with padding, so that a generous limit does not ask for room that cannot be used. */
const MAX_BLOCK_BITS = 16;

function artifactBytes({ model, growth, dimensions }: SourceModel, params: CampaignSettings): number {
  if (params.quantiser?.kind === 'blocks')
    return (
      HEADER_BYTES +
      Math.min(byteLimit(dimensions, params.quantiser), byteLimit(dimensions, { bits: MAX_BLOCK_BITS }))
    );
  if (params.quantiser?.kind === 'ladder') {
    const max = uniformMatrixBytes(dimensions, MAX_LADDER_PLANES);
    const matrices = Math.min(max, matrixBudget(dimensions, params.quantiser.bits));
    return HEADER_BYTES + matrices + vectorBytes(dimensions);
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

/** The calibrated student and, for blocks, the unpacked weights that the export and the scores pass through. */
function studentNeeds(student: Dimensions, { quantiser }: CampaignSettings, path: string): DiskNeed[] {
  const what = 'the calibrated student';
  if (!quantiser) return [];
  if (quantiser.kind === 'ladder') return [{ what, path, bytes: layOutStart(student).bytes }];
  const weights = sum(matrixLengths(student));
  const encoded = Math.ceil(MAX_BYTES_PER_WEIGHT * weights);
  // A score unpacks the artifact with its padding.
  const padded = quantiser.padding === 'never' ? encoded : Math.ceil((1 + MAX_PADDING_SHARE) * encoded);
  return [
    { what, path, bytes: encoded + (quantiser.train_codes ? weights : 0) },
    { what: 'scratch space', path, bytes: padded + vectorBytes(student) },
  ];
}

export function diskNeeds(
  source: SourceModel,
  params: CampaignSettings,
  folders: { readonly run: string; readonly artifact: string },
): DiskNeed[] {
  const { dimensions } = source;
  const text = params.generated && { ...params.generated, seqLen: params.seq_len, vocab: dimensions.vocab };
  const lengths = stateLengths(dimensions, params);
  const { shards } = layOutCheckpoint({ step: 1, shards: params.checkpoint_shards, lengths });
  // A new checkpoint is complete before the oldest is pruned, so one more than is kept must fit.
  const count = Math.min(params.keep_checkpoints + 1, Math.ceil(params.steps / params.checkpoint_every));
  const checkpointBytes = sum(shards.map(({ bytes }) => bytes));
  return [
    ...(text
      ? [{ what: "the teacher's text and its draft", path: folders.run, bytes: 2 * textOffset(text) }]
      : []),
    ...studentNeeds(dimensions, params, folders.run),
    { what: counted(count, 'checkpoint'), path: folders.run, bytes: count * checkpointBytes },
    { what: 'the artifact', path: folders.artifact, bytes: artifactBytes(source, params) },
  ];
}
