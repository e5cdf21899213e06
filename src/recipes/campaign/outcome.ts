/** The end of a report, read without the step lists before it, which may be very long. */
import { statSync } from 'node:fs';
import { readRange } from '../../formats/bytes.js';

const TAIL_BYTES = 32_768;

export interface Outcome {
  readonly artifact: { readonly path: string; readonly package_id: string; readonly physical_bytes: number };
  readonly evaluation: {
    readonly token_count: number;
    readonly source_fp_perplexity: number;
    readonly naive_salt_ptq: { readonly perplexity: number };
    readonly perplexity: number;
  };
  /** Only for the ladder. */
  readonly quantisation?: {
    readonly calibration: { readonly perplexity: number };
    readonly bits_per_weight: number;
    readonly perplexity_over_source: number;
  };
}

/** The report must be that of a completed campaign. */
export function readOutcome(report: string): Outcome {
  const tail = readRange(report, Math.max(0, statSync(report).size - TAIL_BYTES), TAIL_BYTES).toString();
  return JSON.parse(`{${tail.slice(tail.lastIndexOf('\n  "artifact": '))}`) as Outcome;
}
