/** Finds and stops the launches that no runner drives: those of a lost ledger, and those left at a shutdown. */
import { readdirSync } from 'node:fs';
import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { TritiumError } from '../../errors.js';
import type { RunMarks } from '../../events/values.js';
import { launchId } from '../../executors/executor.js';
import { exitRecord, readHeartbeat, readRecord } from '../../executors/guard.js';
import { Executors, EXECUTORS } from '../../executors/index.js';
import { replay } from '../../ledger/replay.js';
import { openStore } from '../../ledger/store.js';
import { systemClock } from '../../platform/clock.js';
import { entryExists } from '../../platform/files/paths.js';
import type { Home } from '../../platform/home.js';
import { isFolder, launchFiles, type RunLocation } from '../../platform/run-folder.js';
import type { Heartbeat } from '../../projections/run/budget.js';
import { openLaunches, type Launch, type RunState } from '../../projections/run/state.js';
import { ownEnvironment } from '../../protocol/environment.js';
import { isGone } from '../../scheduler/jobs.js';
import type { Log } from '../log.js';

const POLL_MS = 50;
/** An orphan's grace was lost with the ledger. Its guard knows it, so this only delays the executor's last resort. */
const ASSUMED_GRACE_MS = 60_000;

function launchNumbers(run: RunLocation): number[] {
  const folder = dirname(launchFiles(run, 1).folder);
  return (isFolder(folder) ? readdirSync(folder) : []).map(Number).filter(Number.isInteger);
}

function findExecutor(run: RunLocation, launch: number): string | undefined {
  return EXECUTORS.find((executor) => executor.mayBeRunning(run, launch))?.name;
}

export function hasLivingLaunch(run: RunLocation): boolean {
  return launchNumbers(run).some((launch) => findExecutor(run, launch));
}

/** Returns the heartbeat that expires last, of the launches in the boot of the marks. Undefined if one may have none. */
export function lastHeartbeat({ run: id, folder, open }: RunMarks): Heartbeat | undefined {
  if (!open) return undefined;
  const heartbeats: Heartbeat[] = [];
  for (const files of launchNumbers({ id, folder }).map((launch) => launchFiles({ id, folder }, launch))) {
    const heartbeat = readHeartbeat(files);
    // A launch with no lock is a job, whose records may be on another machine's clock.
    if (!heartbeat || !entryExists(files.lock)) return undefined;
    if (heartbeat.boot !== open.boot) continue;
    const exit = readRecord(files.exitRecord, exitRecord);
    heartbeats.push(exit ? { ...heartbeat, bound_ms: exit.ended_mono_ms - heartbeat.mono_ms } : heartbeat);
  }
  const expiry = ({ mono_ms, bound_ms }: Heartbeat): number => mono_ms + bound_ms;
  return heartbeats.sort((left, right) => expiry(left) - expiry(right)).at(-1);
}

/** Returns once the launch can write nothing more. One that no executor claims may still have left processes here. */
async function endOrphan(executors: Executors, run: RunLocation, launch: number): Promise<void> {
  const handle = executors.attach({ run, launch, environment: ownEnvironment() }, findExecutor(run, launch));
  try {
    for (; ; await sleep(POLL_MS)) {
      handle.stop(ASSUMED_GRACE_MS);
      const seen = handle.observe();
      const complaint = seen.job?.report?.state === null ? seen.job.report.reason : null;
      // A job that has exited, or can no longer start, needs no confirmation.
      if (isGone(seen) || (complaint !== null && (seen.exit ?? seen.state === 'queued'))) break;
      if (complaint !== null) {
        throw new TritiumError(
          'unestablished',
          `job ${launchId(run, launch)} was told to stop, but its scheduler cannot say whether it has (${complaint}); repeat the command`,
        );
      }
    }
    await handle.release();
  } finally {
    handle.detach();
  }
}

/** Stops the launches of a run that was lost with its ledger, each with its grace, so that none writes beside a successor. */
export async function endOrphans(
  executors: Executors,
  { run: id, folder }: Pick<RunMarks, 'run' | 'folder'>,
): Promise<void> {
  const run = { id, folder };
  await Promise.all(launchNumbers(run).map((launch) => endOrphan(executors, run, launch)));
}

/** Waits until a launch on this machine has ended. With `stop`, it also asks the launch to. */
export async function awaitEnd(
  executors: Executors,
  run: RunState,
  launch: Launch,
  stop: boolean,
): Promise<void> {
  const handle = executors.attach({ run, launch: launch.launch }, launch.executor);
  for (; !isGone(handle.observe()); await sleep(POLL_MS)) if (stop) handle.stop(launch.grace_ms);
  handle.detach();
}

function activeRuns(home: Home): RunState[] {
  const open = openStore(home);
  try {
    return replay(open.store).state.runs.active();
  } finally {
    open.close();
  }
}

/**
 * Stops the home's stages at a shutdown, once the daemon has exited, and waits for them. Jobs continue. Nothing is
 * recorded, so the next daemon resumes the runs.
 */
export async function stopStages(home: Home, log: Log): Promise<void> {
  const executors = new Executors({ clock: systemClock, log });
  const ends = activeRuns(home).flatMap((run) =>
    openLaunches(run)
      .filter(({ job, launch }) => !job && findExecutor(run, launch))
      .map((launch) => {
        log('info', `run ${run.id}: stopping ${launch.role} ${launch.name}`);
        // A service ends by itself after the stages that use it, which may need it to save.
        return awaitEnd(executors, run, launch, launch.role === 'stage');
      }),
  );
  await Promise.all(ends);
}
