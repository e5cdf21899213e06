/** Finds and ends the processes of one launch by the id in their environment, and no others. */
import { readdirSync } from 'node:fs';
import { constants } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { os } from './os.js';

export const LAUNCH_VARIABLE = 'TRITIUM_LAUNCH';
const SWEEP_PAUSE_MS = 20;

export function signalLaunchProcess(
  pid: number,
  launchId: string,
  signal: 'SIGTERM' | 'SIGKILL' | 'SIGCONT',
): boolean {
  return os().signalIfMarked(pid, `${LAUNCH_VARIABLE}=${launchId}`, constants.signals[signal]);
}

/** Kills and counts the launch's processes that one scan finds. */
export function killMarked(launchId: string, spared?: number): number {
  const pids = readdirSync('/proc').map(Number).filter(Number.isInteger);
  return pids.filter(
    (pid) => pid !== process.pid && pid !== spared && signalLaunchProcess(pid, launchId, 'SIGKILL'),
  ).length;
}

/** Kills and counts a launch's remaining processes. It scans twice, since a process in mid-exec shows no environment. */
export async function killLeftovers(launchId: string): Promise<number> {
  const found = killMarked(launchId);
  for (let quietSweeps = 0; quietSweeps < (found > 0 ? 2 : 1);) {
    await sleep(SWEEP_PAUSE_MS);
    quietSweeps = killMarked(launchId) === 0 ? quietSweeps + 1 : 0;
  }
  return found;
}
