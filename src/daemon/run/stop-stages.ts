/** What a shutdown does once the daemon has left: it stops the home's stages through their guards. */
import { setTimeout as sleep } from 'node:timers/promises';
import { LocalExecutor } from '../../executors/local/executor.js';
import { openStore } from '../../ledger/reader.js';
import { replay } from '../../ledger/replay.js';
import type { Home } from '../../platform/home.js';
import { openLaunches, type RunState } from '../../projections/run/state.js';
import type { Log } from '../log.js';

const POLL_MS = 100;

function readRuns(home: Home): RunState[] {
  const open = openStore(home);
  try {
    return [...replay(open.store).state.runs.values()];
  } finally {
    open.close();
  }
}

/**
 * Settles once every launch on this machine has ended. Slurm's jobs go on. It records nothing, so the next daemon
 * resumes the runs.
 */
export async function stopStages(home: Home, log: Log): Promise<void> {
  const executor = new LocalExecutor(log);
  const isAlive = ({ run, launch }: { run: RunState; launch: number }): boolean =>
    executor.observe(run, launch) === 'alive';
  let alive = readRuns(home)
    .flatMap((run) => openLaunches(run).map((launch) => ({ ...launch, run })))
    .filter((each) => !each.job && isAlive(each));
  for (const { run, role, name } of alive) log('info', `run ${run.id}: stopping ${role} ${name}`);
  for (; alive.length > 0; await sleep(POLL_MS)) {
    // A service ends by itself after the stages that use it, which may need it to save.
    for (const { run, launch, role } of alive) if (role === 'stage') executor.stop(run, launch);
    alive = alive.filter(isAlive);
  }
}
