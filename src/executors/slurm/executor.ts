/** Runs each launch as a Slurm job. docs/slurm.md describes it. */
import type { Executor } from '../executor.js';
import { Clusters } from './cluster.js';
import { jobFiles, mayHaveJob } from './job-files.js';
import { SlurmJob } from './job.js';
import { jobEnvironment } from './sbatch.js';
import { planKey, type FrozenSlurm, type WrittenSlurm } from './schema.js';
import { refuseStalled } from './stalling.js';

const SRUN = 'srun --overlap --nodes=1 --ntasks=1 --relative={node} --export=ALL --input=none';

export const slurm: Executor<WrittenSlurm, FrozenSlurm> = {
  name: 'slurm',
  capabilities: { queues: true, ownClock: true },
  planKey,
  scriptExtension: 'sbatch',
  connect({ clock }) {
    const monoMs = (): number => clock().mono_ms;
    const clusters = new Clusters(monoMs);
    return (target) => new SlurmJob(target, clusters.of(target.environment ?? {}), monoMs);
  },
  mayBeRunning: (run, launch) => mayHaveJob(jobFiles(run, launch)),
  environment: jobEnvironment,
  admit: refuseStalled,
  nodeLauncher: ({ SLURM_JOB_ID }) => (SLURM_JOB_ID === undefined ? undefined : SRUN),
};
