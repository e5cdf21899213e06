/** The launches of a run that was lost with its ledger. Only its folder still knows of them. */
import { readdirSync } from 'node:fs';
import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { RunMarks } from '../events/values.js';
import { isLocked } from '../platform/locks.js';
import { isFolder, launchFiles, type RunPlace } from '../platform/run-folder.js';
import type { Executor } from './executor.js';
import { mayHaveJob } from './slurm/job-files.js';
import { endOrphanedJob } from './slurm/orphan.js';

const STOP_POLL_MS = 50;

function launchesOf(run: RunPlace): number[] {
  const folder = dirname(launchFiles(run, 1).folder);
  return (isFolder(folder) ? readdirSync(folder) : []).map(Number).filter(Number.isInteger);
}

export function hasLivingLaunch(run: RunPlace): boolean {
  const launches = launchesOf(run).map((launch) => launchFiles(run, launch));
  return launches.some((files) => isLocked(files.lock) || mayHaveJob(files));
}

/** Each gets its grace. A successor must never write beside what is left of its predecessor. */
export async function endOrphans(
  executor: Executor,
  { run: id, folder }: Pick<RunMarks, 'run' | 'folder'>,
): Promise<void> {
  const run = { id, folder };
  const jobs = launchesOf(run).filter((launch) => mayHaveJob(launchFiles(run, launch)));
  await Promise.all(jobs.map((launch) => endOrphanedJob(run, launch)));
  const unrecorded = (): number[] =>
    launchesOf(run).filter((launch) => executor.observe(run, launch) === null);
  for (; hasLivingLaunch(run); await sleep(STOP_POLL_MS)) {
    for (const launch of launchesOf(run))
      if (executor.observe(run, launch) === 'alive') executor.stop(run, launch);
  }
  for (const launch of unrecorded()) await executor.endLeftovers(run, launch);
}
