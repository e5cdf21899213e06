/** What a launch uses of its machine. The guard writes these same shapes in its records. */
import { z } from 'zod';
import { count, milliseconds } from './values.js';

/** The two times are totals since the guard started. The other figures cover the time since the previous sample. */
export const usageSample = z.strictObject({
  elapsed_ms: milliseconds,
  cpu_ms: milliseconds,
  /** The most that the launch's processes held together. */
  memory_bytes: count,
  /** How busy the GPUs that it used were, on average. */
  gpu_percent: count.max(100).optional(),
  /** The most that it held on all of them together. */
  gpu_memory_bytes: count.optional(),
});
export type UsageSample = z.infer<typeof usageSample>;

export const usageTotals = z.strictObject({
  cpu_ms: milliseconds,
  peak_memory_bytes: count,
  peak_gpu_memory_bytes: count.optional(),
});
export type UsageTotals = z.infer<typeof usageTotals>;
