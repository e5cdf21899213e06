/** Values that a worker computes, and that the validator computes again to check them. */
import { bareHex, digestOf } from '../../../proofs/chain.js';
import type { CampaignRecord, Dimensions } from './records.js';

export const NAIVE_METHOD = 'whole-row-absmean-f32-scales-exact-v1';

export function optionalHex(digest: string | undefined): string | undefined {
  return digest === undefined ? undefined : bareHex(digest);
}

/** Returns the digests as bare hex, sorted by name. */
export function bareHexes(digests: Readonly<Record<string, string>>): Record<string, string> {
  const entries = Object.entries(digests).sort(([left], [right]) => (left < right ? -1 : 1));
  return Object.fromEntries(entries.map(([name, digest]) => [name, bareHex(digest)]));
}

type Widths = Pick<CampaignRecord<'prepared'>, 'source' | 'student_intermediate'>;

export function studentShape(prepared: Widths): Dimensions {
  return { ...prepared.source, intermediate: prepared.student_intermediate };
}

export function isGrown(prepared: Widths): boolean {
  return prepared.student_intermediate > prepared.source.intermediate;
}

export function naiveModelIdentity(studentDigest: string, planes: number): string {
  return digestOf(
    Buffer.concat([
      Buffer.from(`tritium-naive-salt-ptq-model-v1${NAIVE_METHOD}`),
      Buffer.from(bareHex(studentDigest), 'hex'),
      new Uint8Array(BigUint64Array.of(BigInt(planes)).buffer),
    ]),
  );
}

export type Score = Omit<CampaignRecord<'score'>, 'evaluation' | 'model'>;

/** `total` is the sum of the windows' losses, in order. The first token of a window is not scored. */
export function computeScore(total: number, windows: number, seqLen: number): Score {
  const tokens = windows * (seqLen - 1);
  return { token_count: tokens, negative_log_likelihood: total, perplexity: Math.exp(total / tokens) };
}
