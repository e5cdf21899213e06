import type { EventData } from '../events/vocabulary.js';
import type { StageStatus } from '../projections/status.js';

type Job = NonNullable<StageStatus['job']>;

/** Slurm accepts these jobs, and then never starts them. */
const REMEDIES: Readonly<Record<string, string>> = {
  PartitionTimeLimit: "set `slurm.time` to the partition's limit",
  PartitionNodeLimit: 'lower `slurm.nodes`',
  QOSMaxWallDurationPerJobLimit: 'set `slurm.time` to that limit',
  AssocMaxWallDurationPerJobLimit: 'set `slurm.time` to that limit',
};

export function jobText({ id, state, reason, node }: Omit<Job, 'node'> & Partial<Job>): string {
  const job = id === null ? 'its job' : `job ${id}`;
  const where = node ? ` on ${node}` : '';
  if (state === null) return reason === null ? job + where : `${job}${where}: no word from Slurm (${reason})`;
  if (node && (state === 'PENDING' || state === 'RUNNING')) return job + where;
  const why = reason === null ? '' : ` (${[reason, REMEDIES[reason]].filter(Boolean).join(': ')})`;
  return state === 'PENDING' ? `${job} is queued${why}` : `${job}${where}: ${state}${why}`;
}

/** Returns the progress line for a report that says why a job is waiting. Other reports get none. */
export function jobReportLine(data: EventData<'job.reported'>): string | undefined {
  const isWaiting = data.state === 'PENDING' || (data.state === null && data.reason !== null);
  return isWaiting ? jobText({ ...data, id: data.job }) : undefined;
}
