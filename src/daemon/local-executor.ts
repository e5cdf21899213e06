/** Runs each launch on this machine, under a guard that outlives the daemon. */
import { spawn } from 'node:child_process';
import { closeSync, mkdirSync, openSync } from 'node:fs';
import { z } from 'zod';
import { TritiumError } from '../events/errors.js';
import type { Command } from '../events/frozen-plan.js';
import { count, milliseconds, positive } from '../events/values.js';
import { EVENT_DATA } from '../events/vocabulary.js';
import type { ExitRecord } from '../plan/decide.js';
import { readTextIfPresent } from '../platform/durable-files.js';
import { builtPath } from '../platform/installation.js';
import { isLocked, tryLock } from '../platform/locks.js';
import { endLeftovers, signalLaunchProcess } from '../platform/processes.js';
import { launchFiles, makePrivateFolder, type LaunchFiles, type RunPlace } from '../platform/run-folder.js';
import { launchId, type Executor, type LaunchOrder, type PreparedLaunch, type Term } from './executor.js';
import type { Log } from './log.js';

const RECORD_VERSION = 1;
const versioned = z.object({ version: count });
const startRecord = z.object({ pid: positive });
const exitRecord = z.object({
  ...EVENT_DATA['launch.ended'].pick({ cause: true, phase: true, code: true, signal: true }).shape,
  ended_mono_ms: milliseconds,
});

/** A record that is torn or malformed counts as none. */
function readRecord<Shape>(path: string, schema: z.ZodType<Shape>): Shape | undefined {
  let value: unknown;
  try {
    value = JSON.parse(readTextIfPresent(path) ?? 'null');
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
  }
  if ((versioned.safeParse(value).data?.version ?? 0) > RECORD_VERSION) {
    throw new TritiumError('unestablished', `${path} was written by a newer guard; upgrade tritium`);
  }
  return schema.safeParse(value).data;
}

function words(command: Command): readonly string[] {
  return typeof command === 'string' ? ['/bin/sh', '-c', command] : command;
}

function guardArguments(files: LaunchFiles, order: LaunchOrder, { deadlineMonoMs, graceMs }: Term): string[] {
  const each = (flag: string, values: readonly string[]): string[] =>
    values.flatMap((value) => [flag, value]);
  return [
    ...['--folder', files.folder, '--grace-ms', String(graceMs)],
    ...each('--deadline-ms', Number.isFinite(deadlineMonoMs) ? [String(deadlineMonoMs)] : []),
    ...each('--while-locked', order.whileLocked === null ? [] : [order.whileLocked]),
    ...each('--output', order.outputs),
    ...each('--run', words(order.run)),
    ...each('--check', order.check === null ? [] : words(order.check)),
  ];
}

export class LocalExecutor implements Executor {
  private readonly guard = builtPath('tritium-guard');
  private readonly children = new Set<string>();

  constructor(private readonly log: Log) {}

  prepare(run: RunPlace, launch: number): PreparedLaunch {
    const files = launchFiles(run, launch);
    makePrivateFolder(run.folder);
    mkdirSync(files.folder, { recursive: true });
    const lock = readTextIfPresent(files.startRecord) === undefined ? tryLock(files.lock) : undefined;
    if (lock === undefined) {
      throw new TritiumError(
        'altered',
        `${files.folder} is of a launch that the ledger lacks; put the newest ledger back, or use --fresh`,
      );
    }
    const descriptors = [lock];
    const release = (): void => descriptors.splice(0).forEach((fd) => closeSync(fd));
    return {
      release,
      start: (order, term, onEnd) => {
        const output = openSync(files.log, 'a');
        descriptors.push(output);
        const child = spawn(this.guard, guardArguments(files, order, term), {
          cwd: run.folder,
          env: order.environment,
          detached: true,
          stdio: ['ignore', output, output, lock, ...order.locks],
        });
        release();
        const id = launchId(run, launch);
        const ended = (): void => {
          this.children.delete(id);
          onEnd();
        };
        this.children.add(id);
        child.on('exit', ended).on('error', (error) => {
          this.log('error', `cannot start the guard of launch ${id}: ${error.message}`);
          ended();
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
