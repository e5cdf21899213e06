/** What Slurm's states and reasons mean to tritium. */
import type { JobReport } from '../executor.js';

/** A job in any other state, including one that a later Slurm adds, counts as alive. */
const FINAL_STATES: Readonly<Record<string, JobReport['meaning']>> = {
  COMPLETED: 'finished',
  FAILED: 'finished',
  OUT_OF_MEMORY: 'out of memory',
  CANCELLED: 'evicted',
  PREEMPTED: 'evicted',
  TIMEOUT: 'evicted',
  NODE_FAIL: 'evicted',
  BOOT_FAIL: 'evicted',
  DEADLINE: 'evicted',
};
const MEANINGS: typeof FINAL_STATES = { PENDING: 'queued', RUNNING: 'running', ...FINAL_STATES };

/** By state or reason. Slurm accepts a job with one of these reasons, and then never starts it. */
const REMEDIES = new Map<string | null, string>([
  ['OUT_OF_MEMORY', 'raise `slurm.memory`'],
  ['PartitionTimeLimit', "set `slurm.time` to the partition's limit"],
  ['PartitionNodeLimit', 'lower `slurm.nodes`'],
  ['QOSMaxWallDurationPerJobLimit', 'set `slurm.time` to that limit'],
  ['AssocMaxWallDurationPerJobLimit', 'set `slurm.time` to that limit'],
]);

export function isFinal(state: string | null | undefined): boolean {
  return Object.hasOwn(FINAL_STATES, state ?? '');
}

/** Adds the meaning and the remedy, where there is one, to what Slurm said. */
export function explainReport({ job, state, reason }: JobReport): JobReport {
  const [meaning, remedy] = [MEANINGS[state ?? ''], REMEDIES.get(state) ?? REMEDIES.get(reason)];
  return { job, state, reason, ...(meaning && { meaning }), ...(remedy && { remedy }) };
}
