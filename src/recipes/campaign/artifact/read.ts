/** Reads an artifact's header. The engine checks its rows as it loads them. */
import { statSync } from 'node:fs';
import { z } from 'zod';
import { readRange } from '../../../formats/bytes.js';
import { parseJson } from '../../../formats/strict-json.js';
import { pathIdentity } from '../../../platform/files/paths.js';
import type { TensorSource } from '../engine/engine.js';
import { parseModelConfig } from '../model/config.js';
import { planGrowth, withEqualShares, type GrowthReceipt } from '../model/growth.js';
import { dimensionsOf, type Model } from '../model/model.js';
import type { TokenizerFiles } from '../model/tokenizer-files.js';
import type { Dimensions } from '../rules/records.js';
import { matricesOf, sum } from '../rules/tensors.js';
import { readHeader, type Header } from './header.js';
import { mostPlanesIn, readRowPlanes } from './ladder-rows.js';
import {
  F32_TYPE,
  LADDER_FORMAT,
  layOutArtifact,
  receiptJson,
  type Ladder,
  type Provenance,
} from './layout.js';
import { refusal } from './refusal.js';

export interface Artifact extends Model {
  readonly provenance: Provenance;
  /** Of all its tensors, with their scales. */
  readonly tensorBytes: number;
  readonly tokenizer?: TokenizerFiles;
}

const receiptSchema = z.object({ old_width: z.int().positive(), seed: z.union([z.int(), z.bigint()]) });

function replayReceipt(text: string, width: number, path: string): GrowthReceipt {
  const claimed = receiptSchema.safeParse(parseJson(text, `${path} (growth receipt)`)).data;
  // A receipt lists every unit, so its length bounds the work that a damaged width could ask for.
  if (claimed && claimed.old_width <= width && width <= text.length) {
    const replayed = planGrowth(claimed.old_width, width, BigInt(claimed.seed));
    const receipt = [replayed, withEqualShares(replayed)].find((each) => receiptJson(each) === text);
    if (receipt) return receipt;
  }
  throw refusal(path, 'has a growth receipt that does not follow from its seed');
}

function disagreeing(path: string): Error {
  return refusal(path, 'has a header that does not agree with the model config inside it');
}

/** A ladder's layout follows from the planes of its rows, which each matrix starts with. */
function readLadder(
  path: string,
  dimensions: Dimensions,
  { metadata, offsets, tokenizerTexts }: Header,
): Ladder {
  const { size } = statSync(path);
  const planes = matricesOf(dimensions).map((matrix) => {
    const offset = offsets.get(matrix.name);
    if (offset === undefined) throw disagreeing(path);
    if (offset + matrix.rows > size) throw refusal(path, `is truncated: it ends before ${matrix.name}`);
    return readRowPlanes({ path, offset }, matrix);
  });
  if (Math.max(...planes.map(mostPlanesIn)) !== metadata.salt_planes)
    throw refusal(path, `has rows that do not agree with its salt_planes of ${metadata.salt_planes}`);
  return { planes, tokenizer: tokenizerTexts && { texts: tokenizerTexts } };
}

export function readArtifact(given: string): Artifact {
  const path = pathIdentity(given);
  const claimed = readHeader(path);
  const { metadata } = claimed;
  const config = parseModelConfig(metadata.hf_config_json, `${path} (model config)`);
  const dimensions = dimensionsOf(config, config.vocab ?? 0, [...claimed.offsets.keys()]);
  if (metadata.format.endsWith('swiglu.v1') && (dimensions.qkv_bias || dimensions.qk_norm)) {
    throw refusal(path, 'lacks the biases or q/k norms of its model, which format v1 cannot hold');
  }
  const provenance = {
    fingerprint: metadata.plan_fingerprint,
    sourceDigest: metadata.source_model_digest,
    studentDigest: metadata.initial_student_digest,
    completedStep: Number(metadata.completed_step),
    planes: metadata.salt_planes,
    growth: replayReceipt(metadata.growth_receipt_json, config.intermediate, path),
  };
  const ladder = metadata.format === LADDER_FORMAT ? readLadder(path, dimensions, claimed) : undefined;

  // Writing the header again checks every key, name, type, shape and offset at once.
  const { header, tensors, fileBytes } = layOutArtifact(config, dimensions, provenance, ladder);
  const { size } = statSync(path);
  if (!readRange(path, 0, header.length).equals(header)) throw disagreeing(path);
  if (size !== fileBytes) {
    throw refusal(
      path,
      `${size < fileBytes ? 'is truncated' : 'is too long'}: it has ${size} bytes, not ${fileBytes}`,
    );
  }
  function sourceOf({ type, offset, bytes }: (typeof tensors)[number]): TensorSource {
    if (type === F32_TYPE) return { path, offset, encoding: 'f32' };
    return ladder
      ? { path, offset, encoding: 'ladder', bytes }
      : { path, offset, encoding: 'salt-rows', planes: provenance.planes };
  }
  return {
    config,
    dimensions,
    tensors: Object.fromEntries(tensors.map((tensor) => [tensor.name, sourceOf(tensor)])),
    provenance,
    tensorBytes: sum(tensors.map(({ bytes }) => bytes)),
    tokenizer: ladder?.tokenizer && { ...ladder.tokenizer, origin: path, modelConfig: config.text },
  };
}
