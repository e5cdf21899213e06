/** What an artifact's header claims. read.ts checks it. */
import { z } from 'zod';
import { TritiumError } from '../../../errors.js';
import { hash } from '../../../events/values.js';
import { readRange } from '../../../formats/bytes.js';
import { MAX_PLANES } from '../config.js';
import { GgufError, readGgufHeader, type GgufHeader } from '../formats/gguf-header.js';
import type { TokenizerFiles } from '../model/tokenizer-files.js';
import { KEY_PREFIX, LADDER_FORMAT } from './layout.js';
import { refusal } from './refusal.js';
import { tokenizerTextsIn } from './tokenizer-keys.js';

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

export interface Header {
  readonly metadata: z.infer<typeof metadataSchema>;
  /** Each tensor's, from the start of the file. */
  readonly offsets: ReadonlyMap<string, number>;
  readonly tokenizerTexts: TokenizerFiles['texts'] | undefined;
}

function containerOf(path: string): GgufHeader {
  if (readRange(path, 0, 4).toString('latin1') !== 'GGUF') throw refusal(path, 'is not a GGUF file');
  try {
    return readGgufHeader(path);
  } catch (error) {
    throw error instanceof GgufError ? refusal(path, `has a damaged header (${error.message})`) : error;
  }
}

export function readHeader(path: string): Header {
  const header = containerOf(path);
  const ours = [...header.metadata]
    .filter(([key]) => key.startsWith(KEY_PREFIX))
    .map(([key, value]): [string, unknown] => [key.slice(KEY_PREFIX.length), value]);
  if (ours.length === 0)
    throw new TritiumError('input', `${path} is a GGUF file for llama.cpp; name a campaign's own artifact`);
  const metadata = metadataSchema.safeParse(Object.fromEntries(ours));
  if (!metadata.success) {
    const key = String(metadata.error.issues[0]?.path[0]);
    throw refusal(path, `has no ${KEY_PREFIX}${key} that this release can read`);
  }
  return {
    metadata: metadata.data,
    offsets: header.offsets,
    tokenizerTexts: tokenizerTextsIn(Object.fromEntries(header.metadata)),
  };
}
