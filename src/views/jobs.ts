/** Describes a job in a few words, for `status` and the progress lines. */
import type { EventData } from '../events/vocabulary.js';
import type { StageStatus } from '../projections/status.js';

export function jobText({
  id,
  state,
  reason,
  node,
  meaning,
  remedy,
}: NonNullable<StageStatus['job']>): string {
  const job = `${id === null ? 'its job' : `job ${id}`}${node ? ` on ${node}` : ''}`;
  if (state === null) return reason === null ? job : `${job}: no answer from the scheduler (${reason})`;
  if (node && (meaning === 'queued' || meaning === 'running')) return job;
  const why = reason === null ? '' : ` (${[reason, remedy].filter(Boolean).join(': ')})`;
  return meaning === 'queued' ? `${job} is queued${why}` : `${job}: ${state}${why}`;
}

/** Returns the progress line for a report that says why a job is waiting. Other reports get none. */
export function jobReportLine(data: EventData<'job.reported'>): string | undefined {
  const isWaiting = data.meaning === 'queued' || (data.state === null && data.reason !== null);
  return isWaiting ? jobText({ ...data, id: data.job, node: null }) : undefined;
}
