/** Opens a GGUF file as a model, and checks its header. The engine checks the rows as it loads them. */
import { statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { z } from 'zod';
import { hash } from '../../../../events/values.js';
import { readRange } from '../../../../formats/bytes.js';
import { parseJson } from '../../../../formats/strict-json.js';
import { pathIdentity } from '../../../../platform/files/paths.js';
import { MAX_PLANES } from '../../config/schema.js';
import type { TensorSource } from '../../engine/engine.js';
import { parseModelConfig } from '../../model/config.js';
import { planGrowth, withEqualShares, type GrowthReceipt } from '../../model/growth.js';
import { dimensionsOf, type Model } from '../../model/model.js';
import type { TokenizerFiles } from '../../model/tokenizer-files.js';
import { bitsPerWeight } from '../../rules/ladder.js';
import type { Dimensions } from '../../rules/records.js';
import { matricesOf, sum } from '../../rules/tensors.js';
import { GgufError, readGgufHeader, type GgufHeader } from '../gguf.js';
import type { Description } from '../stock/config.js';
import type { StockProvenance } from '../stock/provenance.js';
import { readStockModel } from '../stock/read.js';
import {
  F32_TYPE,
  KEY_PREFIX,
  LADDER_FORMAT,
  layOutArtifact,
  receiptJson,
  tokenizerTextsIn,
  type LadderContents,
  type Provenance,
} from './layout.js';
import { maxPlanesIn, readRowPlanes, refusal } from './rows.js';

export interface Artifact extends Model {
  /** Undefined for a file that no campaign wrote. */
  readonly provenance?: Provenance | StockProvenance;
  /** Set for a file that llama.cpp runs. */
  readonly stock?: {
    /** The model without any padding, if tritium wrote the file. */
    readonly source?: Description;
    /** The size of its tensors in the engines' encodings. */
    readonly unpackedBytes: number;
    /** Like `tensors`, for the native engine, which reads most types where they lie. */
    nativeTensors(): Model['tensors'];
    /** Frees the scratch file behind `tensors`, which a later use of them writes again. */
    removeUnpacked(): void;
    /** Returns the tokens by id, without special and added ones, even if `tokenizer` cannot be rebuilt. */
    ordinaryTokens(): ReadonlyMap<number, string>;
  };
  /** The size of all tensors, scales included. */
  readonly tensorBytes: number;
  /** Padding counts among the bits, but not among the weights. */
  readonly bitsPerWeight: number;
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

function headerMismatch(path: string): Error {
  return refusal(path, 'has a header that does not agree with the model config inside it');
}

/** Reads the planes of each row, with which every ladder matrix starts, since the layout depends on them. */
function readLadder(path: string, dimensions: Dimensions, header: Header): LadderContents {
  const { metadata, tensors, tokenizerTexts } = header;
  const { size } = statSync(path);
  const planes = matricesOf(dimensions).map((matrix) => {
    const offset = tensors.get(matrix.name)?.offset;
    if (offset === undefined) throw headerMismatch(path);
    if (offset + matrix.rows > size) throw refusal(path, `is truncated: it ends before ${matrix.name}`);
    return readRowPlanes({ path, offset }, matrix);
  });
  if (Math.max(...planes.map(maxPlanesIn)) !== metadata.salt_planes)
    throw refusal(path, `has rows that do not agree with its salt_planes of ${metadata.salt_planes}`);
  return { planes, tokenizer: tokenizerTexts && { texts: tokenizerTexts } };
}

/** A file for llama.cpp is unpacked into `scratchFolder` when its tensors are first used. */
export function readArtifact(given: string, scratchFolder = tmpdir()): Artifact {
  const path = pathIdentity(given);
  const container = readContainer(path);
  const isTernary = [...container.metadata.keys()].some((key) => key.startsWith(KEY_PREFIX));
  return isTernary ? readTernary(path, container) : readStockModel({ path, ...container }, scratchFolder);
}

function readTernary(path: string, container: GgufHeader): Artifact {
  const claimed = readHeader(path, container);
  const { metadata } = claimed;
  const config = parseModelConfig(metadata.hf_config_json, `${path} (model config)`);
  const dimensions = dimensionsOf(config, config.vocab ?? 0, [...claimed.tensors.keys()]);
  if (metadata.format.endsWith('swiglu.v1') && (dimensions.qkv_bias || dimensions.qk_norm)) {
    throw refusal(path, 'lacks the biases or q/k norms of its model, which format v1 cannot hold');
  }
  const provenance = {
    fingerprint: metadata.plan_fingerprint,
    sourceDigest: metadata.source_model_digest,
    studentDigest: metadata.initial_student_digest,
    completedStep: Number(metadata.completed_step),
    planes: metadata.salt_planes,
    growth: replayReceipt(metadata.growth_receipt_json, dimensions.intermediate, path),
  };
  const ladder = metadata.format === LADDER_FORMAT ? readLadder(path, dimensions, claimed) : undefined;

  // Writing the header again checks every key, name, type, shape and offset at once.
  const { header, tensors, fileBytes } = layOutArtifact(config, dimensions, provenance, ladder);
  const { size } = statSync(path);
  if (!readRange(path, 0, header.length).equals(header)) throw headerMismatch(path);
  if (size !== fileBytes) {
    const problem = size < fileBytes ? 'is truncated' : 'is too long';
    throw refusal(path, `${problem}: it has ${size} bytes, not ${fileBytes}`);
  }
  function sourceOf({ type, offset, bytes }: (typeof tensors)[number]): TensorSource {
    if (type === F32_TYPE) return { path, offset, encoding: 'f32' };
    return ladder
      ? { path, offset, encoding: 'ladder', bytes }
      : { path, offset, encoding: 'salt-rows', planes: provenance.planes };
  }
  const tensorBytes = sum(tensors.map(({ bytes }) => bytes));
  return {
    config,
    dimensions,
    tensors: Object.fromEntries(tensors.map((tensor) => [tensor.name, sourceOf(tensor)])),
    provenance,
    tensorBytes,
    bitsPerWeight: bitsPerWeight(tensorBytes, dimensions),
    tokenizer: ladder?.tokenizer && { ...ladder.tokenizer, origin: path, modelConfig: config.text },
  };
}

const digest = hash.regex(/[^0]/);
const metadataSchema = z
  .object({
    format: z.union([z.literal(LADDER_FORMAT), z.string().regex(/^(un)?tied-swiglu\.v[12]$/)]),
    completed_step: z.bigint().max(BigInt(Number.MAX_SAFE_INTEGER)),
    growth_receipt_json: z.string(),
    hf_config_json: z.string(),
    initial_student_digest: digest,
    plan_fingerprint: digest,
    source_model_digest: digest,
    salt_planes: z.int().min(1),
  })
  .refine(({ format, salt_planes: planes }) => format === LADDER_FORMAT || planes <= MAX_PLANES, {
    path: ['salt_planes'],
  });

function readContainer(path: string): GgufHeader {
  if (readRange(path, 0, 4).toString('latin1') !== 'GGUF') throw refusal(path, 'is not a GGUF file');
  try {
    return readGgufHeader(path);
  } catch (error) {
    throw error instanceof GgufError ? refusal(path, `has a damaged header (${error.message})`) : error;
  }
}

type Header = ReturnType<typeof readHeader>;

function readHeader(path: string, header: GgufHeader) {
  const ours = [...header.metadata]
    .filter(([key]) => key.startsWith(KEY_PREFIX))
    .map(([key, value]): [string, unknown] => [key.slice(KEY_PREFIX.length), value]);
  const metadata = metadataSchema.safeParse(Object.fromEntries(ours));
  if (!metadata.success) {
    const key = String(metadata.error.issues[0]?.path[0]);
    throw refusal(path, `has no ${KEY_PREFIX}${key} that this release can read`);
  }
  return {
    metadata: metadata.data,
    tensors: header.tensors,
    tokenizerTexts: tokenizerTextsIn(Object.fromEntries(header.metadata)),
  };
}

/** Waits until an engine has loaded these models, and then frees their scratch files, which Ctrl-C would leave behind. */
export function loadedFrom<Loaded>(
  models: readonly Pick<Artifact, 'dimensions' | 'stock'>[],
  loading: Promise<Loaded>,
): Promise<Loaded> {
  return loading.finally(() => models.forEach(({ stock }) => stock?.removeUnpacked()));
}
