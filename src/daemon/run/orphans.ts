/** The launches of a run that was lost with its ledger. Only its folder still knows of them. */
import { readdirSync } from 'node:fs';
import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { RunMarks } from '../../events/values.js';
import type { Driver } from '../../executors/executor.js';
import { exitRecord, readHeartbeat, readRecord } from '../../executors/guard.js';
import { mayHaveJob } from '../../executors/slurm/job-files.js';
import { endOrphanedJob } from '../../executors/slurm/orphan.js';
import { isLocked } from '../../platform/files/locks.js';
import { entryExists } from '../../platform/files/paths.js';
import { isFolder, launchFiles, type RunPlace } from '../../platform/run-folder.js';
import type { Heartbeat } from '../../projections/run/budget.js';

const STOP_POLL_MS = 50;

function launchesOf(run: RunPlace): number[] {
  const folder = dirname(launchFiles(run, 1).folder);
  return (isFolder(folder) ? readdirSync(folder) : []).map(Number).filter(Number.isInteger);
}

export function hasLivingLaunch(run: RunPlace): boolean {
  const launches = launchesOf(run).map((launch) => launchFiles(run, launch));
  return launches.some((files) => isLocked(files.lock) || mayHaveJob(files));
}

/** The heartbeat that runs out last, of the launches in the boot of the marks. Undefined if one of them may have none. */
export function lastHeartbeat({ run: id, folder, open }: RunMarks): Heartbeat | undefined {
  if (!open) return undefined;
  const heartbeats: Heartbeat[] = [];
  for (const files of launchesOf({ id, folder }).map((launch) => launchFiles({ id, folder }, launch))) {
    const heartbeat = readHeartbeat(files);
    // A job's records are on another machine's clock.
    if (!heartbeat || entryExists(files.script)) return undefined;
    if (heartbeat.boot !== open.boot) continue;
    const exit = readRecord(files.exitRecord, exitRecord);
    heartbeats.push(exit ? { ...heartbeat, bound_ms: exit.ended_mono_ms - heartbeat.mono_ms } : heartbeat);
  }
  const expiry = ({ mono_ms, bound_ms }: Heartbeat): number => mono_ms + bound_ms;
  return heartbeats.sort((left, right) => expiry(left) - expiry(right)).at(-1);
}

/** Each gets its grace. A successor must never write beside what is left of its predecessor. */
export async function endOrphans(
  executor: Driver,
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
