import type { Executor } from '../executor.js';
import { planKey, type FrozenSlurm, type WrittenSlurm } from './schema.js';

const SRUN = 'srun --overlap --nodes=1 --ntasks=1 --relative={node} --export=ALL --input=none';

export const slurm: Executor<WrittenSlurm, FrozenSlurm> = {
  name: 'slurm',
  capabilities: { queues: true, ownClock: true },
  planKey,
  nodeLauncher: ({ SLURM_JOB_ID }) => (SLURM_JOB_ID === undefined ? undefined : SRUN),
};
