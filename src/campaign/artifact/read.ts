/** Reads an artifact's header. The engine checks its rows as it loads them. */
import { statSync } from 'node:fs';
import { z } from 'zod';
import { errorMessage, TritiumError } from '../../events/errors.js';
import { hash } from '../../events/values.js';
import { readRange } from '../../formats/bytes.js';
import { parseJson } from '../../formats/strict-json.js';
import { pathIdentity } from '../../platform/paths.js';
import { sum } from '../../projections/campaign/tensors.js';
import { MAX_PLANES } from '../config.js';
import type { TensorSource } from '../engine/engine.js';
import { parseModelConfig } from '../model/config.js';
import { planGrowth, withEqualShares, type GrowthReceipt } from '../model/growth.js';
import { dimensionsOf, type Model } from '../model/model.js';
import type { TokenizerFiles } from '../model/tokenizer-files.js';
import { KEY_PREFIX, layOutArtifact, receiptJson, SALT_ROWS_TYPE, type Provenance } from './layout.js';

export interface Artifact extends Model {
  readonly provenance: Provenance;
  /** Of all its tensors, with their scales. */
  readonly tensorBytes: number;
  readonly tokenizer?: TokenizerFiles;
}

const digest = hash.regex(/[^0]/);
const metadataSchema = z.object({
  format: z.string().regex(/^(un)?tied-swiglu\.v[12]$/),
  completed_step: z.bigint(),
  growth_receipt_json: z.string(),
  hf_config_json: z.string(),
  initial_student_digest: digest,
  plan_fingerprint: digest,
  source_model_digest: digest,
  salt_planes: z.int().min(1).max(MAX_PLANES),
});
const receiptSchema = z.object({ old_width: z.int().positive(), seed: z.union([z.int(), z.bigint()]) });

function refusal(path: string, problem: string): TritiumError {
  return new TritiumError('input', `${path} ${problem}; use a file that a campaign exported`);
}

async function readHeader(
  path: string,
): Promise<{ metadata: z.infer<typeof metadataSchema>; names: string[] }> {
  if (readRange(path, 0, 4).toString('latin1') !== 'GGUF') throw refusal(path, 'is not a GGUF file');
  // Most stages read no artifact, and this library takes as long to load as a small stage does to run.
  const { gguf } = await import('@huggingface/gguf');
  const header = await gguf(path, { allowLocalFile: true }).catch((error: unknown) => {
    throw refusal(path, `has a damaged header (${errorMessage(error)})`);
  });
  const ours = Object.entries(header.metadata)
    .filter(([key]) => key.startsWith(KEY_PREFIX))
    .map(([key, value]): [string, unknown] => [key.slice(KEY_PREFIX.length), value]);
  const metadata = metadataSchema.safeParse(Object.fromEntries(ours));
  if (metadata.success) return { metadata: metadata.data, names: header.tensorInfos.map(({ name }) => name) };
  throw refusal(
    path,
    `has no ${KEY_PREFIX}${String(metadata.error.issues[0]?.path[0])} that this release can read`,
  );
}

function replayReceipt(text: string, width: number, path: string): GrowthReceipt {
  const claimed = receiptSchema.safeParse(parseJson(text, `${path} (growth receipt)`)).data;
  if (claimed && claimed.old_width <= width) {
    const replayed = planGrowth(claimed.old_width, width, BigInt(claimed.seed));
    const receipt = [replayed, withEqualShares(replayed)].find((each) => receiptJson(each) === text);
    if (receipt) return receipt;
  }
  throw refusal(path, 'has a growth receipt that does not follow from its seed');
}

export async function readArtifact(given: string): Promise<Artifact> {
  const path = pathIdentity(given);
  const { metadata, names } = await readHeader(path);
  const config = parseModelConfig(metadata.hf_config_json, `${path} (model config)`);
  const dimensions = dimensionsOf(config, config.vocab ?? 0, names);
  if (metadata.format.endsWith('.v1') && (dimensions.qkv_bias || dimensions.qk_norm)) {
    throw refusal(
      path,
      "lacks the biases or q/k norms of its model, which upstream's program does not export",
    );
  }
  const provenance = {
    fingerprint: metadata.plan_fingerprint,
    sourceDigest: metadata.source_model_digest,
    studentDigest: metadata.initial_student_digest,
    completedStep: Number(metadata.completed_step),
    planes: metadata.salt_planes,
    growth: replayReceipt(metadata.growth_receipt_json, config.intermediate, path),
  };

  // Writing the header again checks every key, name, type, shape and offset at once.
  const { header, tensors, fileBytes } = layOutArtifact(config, dimensions, provenance);
  const { size } = statSync(path);
  if (!readRange(path, 0, header.length).equals(header)) {
    throw refusal(path, 'has a header that does not agree with the model config inside it');
  }
  if (size !== fileBytes) {
    throw refusal(
      path,
      `${size < fileBytes ? 'is truncated' : 'is too long'}: it has ${size} bytes, not ${fileBytes}`,
    );
  }
  const sources = tensors.map(({ name, type, offset }): [string, TensorSource] => [
    name,
    type === SALT_ROWS_TYPE
      ? { path, offset, encoding: 'salt-rows', planes: provenance.planes }
      : { path, offset, encoding: 'f32' },
  ]);
  const tensorBytes = sum(tensors.map(({ bytes }) => bytes));
  return { config, dimensions, tensors: Object.fromEntries(sources), provenance, tensorBytes };
}
