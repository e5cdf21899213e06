import { once } from 'node:events';
import { createReadStream } from 'node:fs';
import { formatBytes } from '../../../views/format.js';
import type { Outcome } from '../outcome.js';

export async function printReport(path: string): Promise<void> {
  for await (const chunk of createReadStream(path)) {
    if (!process.stdout.write(chunk as Buffer)) await once(process.stdout, 'drain');
  }
  process.stdout.write('\n');
}

export function outcomeText({ artifact, evaluation, quantisation }: Outcome): string {
  const row = (name: string, perplexity: number) =>
    `  ${name.padEnd(20)}${perplexity.toFixed(2).padStart(14)}`;
  return [
    `perplexity on ${evaluation.token_count} held-out tokens`,
    row('source', evaluation.source_fp_perplexity),
    row('naive quantisation', evaluation.naive_salt_ptq.perplexity),
    ...(quantisation ? [row('calibrated', quantisation.calibration.perplexity)] : []),
    row('distilled', evaluation.perplexity),
    ...(quantisation
      ? [
          `${quantisation.bits_per_weight.toFixed(2)} bits a weight, at ${quantisation.perplexity_over_source.toFixed(3)} times the source's perplexity`,
        ]
      : []),
    `artifact  ${artifact.path} (${formatBytes(artifact.physical_bytes)})`,
    `package   ${artifact.package_id}`,
  ].join('\n');
}
