/** An experiment's TEST intervals are in no event, only in the summary whose digest an event names. */
import { createHash } from 'node:crypto';
import { z } from 'zod';
import type { Chronicle } from '../../projections/history/chronicle.js';
import type { TestIntervals } from '../../views/report/reported-run.js';
import type { ExperimentRecord } from './rules/records.js';

const comparison = z.object({ interval: z.tuple([z.number(), z.number()]).nullable() });
const summary = z.object({
  test: z.object({ confidence: z.number(), method: z.string(), agent: comparison, math: comparison }),
});

export function sealedIntervals(
  { results }: Chronicle,
  read: () => Buffer | undefined,
): TestIntervals | undefined {
  const record = results.findLast(({ kind }) => kind === 'summary')?.data as
    ExperimentRecord<'summary'> | undefined;
  const bytes = record && read();
  if (!bytes || createHash('sha256').update(bytes).digest('hex') !== record.summary_sha256) return undefined;
  try {
    return summary.parse(JSON.parse(bytes.toString())).test;
  } catch {
    return undefined;
  }
}
