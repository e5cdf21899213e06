/** The keys that tie a block artifact to its campaign. llama.cpp ignores them. */
import { z } from 'zod';
import { hash } from '../../../../events/values.js';
import type { GgufHeader, GgufValue } from '../gguf.js';

const PREFIX = 'tritium.campaign.';
const FORMAT = 'blocks.v1';

/** Digests are bare hex. */
export interface StockProvenance {
  readonly fingerprint: string;
  readonly sourceDigest: string;
  readonly studentDigest: string;
  readonly growthDigest: string;
  readonly completedStep: number;
}

export function provenanceKeys(provenance: StockProvenance): Record<string, GgufValue> {
  return {
    [`${PREFIX}format`]: FORMAT,
    [`${PREFIX}plan_fingerprint`]: provenance.fingerprint,
    [`${PREFIX}source_model_digest`]: provenance.sourceDigest,
    [`${PREFIX}initial_student_digest`]: provenance.studentDigest,
    [`${PREFIX}growth_receipt_digest`]: provenance.growthDigest,
    [`${PREFIX}completed_step`]: BigInt(provenance.completedStep),
  };
}

const provenanceSchema = z.object({
  fingerprint: hash,
  sourceDigest: hash,
  studentDigest: hash,
  growthDigest: hash,
  completedStep: z.bigint().transform(Number),
});

/** Returns undefined for a file that no campaign wrote. */
export function provenanceIn(metadata: GgufHeader['metadata']): StockProvenance | undefined {
  const at = (key: string) => metadata.get(PREFIX + key);
  if (at('format') !== FORMAT) return undefined;
  return provenanceSchema.safeParse({
    fingerprint: at('plan_fingerprint'),
    sourceDigest: at('source_model_digest'),
    studentDigest: at('initial_student_digest'),
    growthDigest: at('growth_receipt_digest'),
    completedStep: at('completed_step'),
  }).data;
}
