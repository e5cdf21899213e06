/** Runs each launch on this machine, under a guard that outlives the daemon. */
import { closeSync, mkdirSync, openSync } from 'node:fs';
import { dirname } from 'node:path';
import { z } from 'zod';
import type { Log } from '../../daemon/log.js';
import { errorMessage } from '../../errors.js';
import { positive } from '../../events/values.js';
import { startDetached } from '../../platform/children.js';
import { systemClock } from '../../platform/clock.js';
import { readTextIfPresent, syncPath } from '../../platform/files/durable.js';
import { isLocked, tryLock } from '../../platform/files/locks.js';
import { builtPath } from '../../platform/installation.js';
import { endLeftovers, signalLaunchProcess } from '../../platform/processes.js';
import { launchFiles, makePrivateFolder, type RunPlace } from '../../platform/run-folder.js';
import type { ExitRecord } from '../../scheduler/decide.js';
import { launchId, type Driver, type Executor, type PreparedLaunch } from '../executor.js';
import {
  boundFlag,
  exitRecord,
  guardArguments,
  readRecord,
  usedBefore,
  writeFirstHeartbeat,
} from '../guard.js';

const startRecord = z.object({ pid: positive });

export class LocalExecutor implements Driver {
  private readonly guard = builtPath('tritium-guard');
  private readonly children = new Set<string>();

  constructor(private readonly log: Log) {}

  prepare(run: RunPlace, launch: number): PreparedLaunch {
    const files = launchFiles(run, launch);
    const privateFolder = makePrivateFolder(run.folder);
    mkdirSync(files.folder, { recursive: true });
    const lock = readTextIfPresent(files.startRecord) === undefined ? tryLock(files.lock) : undefined;
    if (lock === undefined) throw usedBefore(files);
    const descriptors = [lock];
    const release = (): void => descriptors.splice(0).forEach((fd) => closeSync(fd));
    let heartbeat: string[];
    try {
      heartbeat = writeFirstHeartbeat(files, systemClock());
      for (const folder of [files.folder, dirname(files.folder)]) syncPath(folder);
      if (launch === 1) syncPath(privateFolder);
    } catch (error) {
      release();
      throw error;
    }
    return {
      release,
      start: (order, { now, allowanceMs, graceMs }, onEnd) => {
        const output = openSync(files.log, 'a');
        descriptors.push(output);
        const deadline = boundFlag('--deadline-ms', now.mono_ms + allowanceMs);
        const ended = startDetached(
          [this.guard, ...guardArguments(files, order, graceMs), ...deadline, ...heartbeat],
          {
            folder: run.folder,
            environment: order.environment,
            output,
            inherited: [lock, ...order.locks],
          },
        );
        release();
        const id = launchId(run, launch);
        this.children.add(id);
        void ended
          .catch((error: unknown) =>
            this.log('error', `cannot start the guard of launch ${id}: ${errorMessage(error)}`),
          )
          .then(() => {
            this.children.delete(id);
            onEnd();
          });
      },
    };
  }

  observe(run: RunPlace, launch: number): 'alive' | ExitRecord | null {
    const files = launchFiles(run, launch);
    // The lock is read first: a guard writes its record before it lets go.
    return isLocked(files.lock) ? 'alive' : (readRecord(files.exitRecord, exitRecord) ?? null);
  }

  announcesEnd(run: RunPlace, launch: number): boolean {
    return this.children.has(launchId(run, launch));
  }

  stop(run: RunPlace, launch: number): void {
    // A guard writes this record once it can handle the signal.
    const started = readRecord(launchFiles(run, launch).startRecord, startRecord);
    if (started) signalLaunchProcess(started.pid, launchId(run, launch), 'SIGTERM');
  }

  endLeftovers(run: RunPlace, launch: number): Promise<number> {
    return endLeftovers(launchId(run, launch));
  }
}

export const local: Executor = { name: 'local', capabilities: { queues: false, ownClock: false } };
