/** Runs each launch on this machine, under a guard that outlives the daemon. */
import { closeSync, mkdirSync, openSync } from 'node:fs';
import { dirname } from 'node:path';
import { z } from 'zod';
import { errorMessage } from '../../errors.js';
import { positive } from '../../events/values.js';
import { startDetached } from '../../platform/children.js';
import { readTextIfPresent, syncPath } from '../../platform/files/durable.js';
import { isLocked, tryLock } from '../../platform/files/locks.js';
import { killLeftovers, killMarked, signalLaunchProcess } from '../../platform/processes.js';
import { launchFiles, makePrivateFolder } from '../../platform/run-folder.js';
import { launchId, type Executor, type Host, type LaunchHandle, type LaunchTarget } from '../executor.js';
import {
  each,
  exitRecord,
  guardCommand,
  launchReusedError,
  limitFlag,
  probeIsolation,
  readHeartbeat,
  readRecord,
  writeFirstHeartbeat,
  writeSandbox,
} from '../guard.js';

/** For a guard that is not this daemon's child, or that may not have received a stop yet. */
const FAST_POLL_MS = 100;

const startRecord = z.object({ pid: positive });

function attach({ clock, log }: Host, { run, launch, wake }: LaunchTarget): LaunchHandle {
  const [id, files] = [launchId(run, launch), launchFiles(run, launch)];
  /** The launch's lock, which passes to its guard, and then its log. */
  const descriptors: number[] = [];
  const detach = (): void => descriptors.splice(0).forEach((fd) => closeSync(fd));
  let heartbeatFlags: string[] = [];
  let isChild = false;
  let isStopping = false;
  /** A guard writes its start record once it can handle signals. */
  const guardPid = (): number | undefined =>
    isLocked(files.lock) ? readRecord(files.startRecord, startRecord)?.pid : undefined;

  return {
    prepare() {
      const privateFolder = makePrivateFolder(run.folder);
      mkdirSync(files.folder, { recursive: true });
      const lock = readTextIfPresent(files.startRecord) === undefined ? tryLock(files.lock) : undefined;
      if (lock === undefined) throw launchReusedError(files);
      descriptors.push(lock);
      heartbeatFlags = writeFirstHeartbeat(files, clock());
      for (const folder of [files.folder, dirname(files.folder)]) syncPath(folder);
      if (launch === 1) syncPath(privateFolder);
    },

    start(order, { now, allowanceMs, graceMs }) {
      if (order.sandbox) writeSandbox(files, order.sandbox);
      const inherited = [...descriptors, ...order.locks];
      const output = openSync(files.log, 'a');
      descriptors.push(output);
      const exited = startDetached(
        [
          ...guardCommand(files, order, graceMs),
          ...each('--prefix', order.prefix ?? []),
          ...limitFlag('--deadline-ms', now.mono_ms + allowanceMs),
          ...heartbeatFlags,
        ],
        { folder: run.folder, environment: order.environment, output, inherited },
      );
      detach();
      isChild = true;
      void exited
        .catch((error: unknown) =>
          log('error', `cannot start the guard of launch ${id}: ${errorMessage(error)}`),
        )
        .then(() => {
          isChild = false;
          wake?.();
        });
    },

    observe() {
      // The lock is read first, since a guard writes its record before it releases the lock.
      if (isLocked(files.lock))
        return { state: 'running', exit: null, pollMs: isChild && !isStopping ? undefined : FAST_POLL_MS };
      const exit = readRecord(files.exitRecord, exitRecord) ?? null;
      return exit ? { state: 'ended', exit } : { state: 'lost', exit, heartbeat: readHeartbeat(files) };
    },

    stop() {
      isStopping = true;
      const pid = guardPid();
      if (pid === undefined) return;
      signalLaunchProcess(pid, id, 'SIGTERM');
      signalLaunchProcess(pid, id, 'SIGCONT');
    },

    enforce(isOver) {
      const pid = guardPid();
      if (pid === undefined) return;
      signalLaunchProcess(pid, id, 'SIGCONT');
      // The guard is spared, since it may be syncing the outputs of a command that finished in time.
      if (isOver) killMarked(id, pid);
    },

    // A guard that left no record may have left processes.
    release: () => (readRecord(files.exitRecord, exitRecord) ? Promise.resolve(0) : killLeftovers(id)),
    detach,
  };
}

export const local: Executor = {
  name: 'local',
  capabilities: { queues: false, ownClock: false },
  connect: (host) => (target) => attach(host, target),
  isolation: probeIsolation,
  mayBeRunning: (run, launch) => isLocked(launchFiles(run, launch).lock),
};
