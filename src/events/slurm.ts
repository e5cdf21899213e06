/** What a frozen stage asks of Slurm. Processors, memory and GPUs are for each node. */
import { z } from 'zod';
import { count, positive, text } from './values.js';

export const frozenSlurm = z.strictObject({
  partition: text.nullable(),
  account: text.nullable(),
  nodes: positive,
  cpus: positive.nullable(),
  memory: text.nullable(),
  gpus: count.nullable(),
  gpu_type: text.nullable(),
  /** The longest that one job may ask for. */
  time_ms: positive.nullable(),
  args: z.array(text),
});
export type FrozenSlurm = z.infer<typeof frozenSlurm>;
