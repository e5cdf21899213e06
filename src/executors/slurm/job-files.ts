/** The files through which the daemon and a job's guard speak. They need neither locks nor inotify. */
import { readdirSync, renameSync, writeFileSync } from 'node:fs';
import { basename } from 'node:path';
import { z } from 'zod';
import { errorCode } from '../../errors.js';
import { count, milliseconds, text } from '../../events/values.js';
import { entryExists } from '../../platform/files/paths.js';
import { isFolder, type LaunchFiles } from '../../platform/run-folder.js';
import type { Ending, JobStart } from '../../scheduler/jobs.js';
import { exitRecord, readHeartbeat, readRecord, RECORD_VERSION } from '../guard.js';

const withdrawal = z.object({ withdrawn: z.literal(true) });
const startRecord = z.object({
  job: text,
  node: text,
  wall: count,
  mono_ms: milliseconds,
  allowance_ms: milliseconds.nullable(),
});

export interface JobRecords {
  /** Whose the start record is. A guard has run nothing while its record is `torn`. */
  readonly claim: 'none' | 'torn' | 'guard' | 'withdrawn' | 'folder gone';
  readonly start: JobStart | null;
  readonly exit: Ending | null;
  readonly maxDurationMs: number | null;
}

export function readJobRecords(files: LaunchFiles): JobRecords {
  const nothing = { start: null, exit: null, maxDurationMs: null };
  if (!isFolder(files.folder)) return { claim: 'folder gone', ...nothing };
  // Opening the folder makes NFS forget which names were absent.
  if (!readdirSync(files.folder).includes(basename(files.startRecord))) return { claim: 'none', ...nothing };
  const start = readRecord(files.startRecord, z.union([startRecord, withdrawal]));
  if (!start || 'withdrawn' in start) return { claim: start ? 'withdrawn' : 'torn', ...nothing };
  const record = readRecord(files.exitRecord, exitRecord);
  if (!record) {
    const heartbeat = readHeartbeat(files);
    const maxDurationMs = heartbeat
      ? Math.max(0, heartbeat.mono_ms - start.mono_ms) + heartbeat.bound_ms
      : null;
    return { claim: 'guard', start, exit: null, maxDurationMs };
  }
  const { ended_mono_ms, ...ending } = record;
  return {
    claim: 'guard',
    start,
    exit: { ...ending, duration_ms: Math.max(0, ended_mono_ms - start.mono_ms) },
    maxDurationMs: null,
  };
}

/** Takes the start record, unless a guard has it. No job of the launch can run after that. */
export function withdraw(files: LaunchFiles): void {
  const record = `${JSON.stringify({ version: RECORD_VERSION, withdrawn: true })}\n`;
  try {
    writeFileSync(files.startRecord, record, { flag: 'wx', flush: true });
  } catch (error) {
    if (errorCode(error) !== 'EEXIST' && errorCode(error) !== 'ENOENT') throw error;
  }
}

function mark(files: LaunchFiles, path: string): void {
  if (isFolder(files.folder) && !entryExists(path)) writeFileSync(path, '');
}

/** It works while the controller is down, and may be repeated. */
export function requestStop(files: LaunchFiles): void {
  withdraw(files);
  mark(files, files.stopRequest);
}

/** The stop request is for a guard that Slurm has lost sight of. */
export function markGone(files: LaunchFiles): void {
  mark(files, files.stopRequest);
  mark(files, files.goneMark);
}

/** Whether the launch is a job that may still be with Slurm. */
export function mayHaveJob(files: LaunchFiles): boolean {
  return entryExists(files.script) && !entryExists(files.goneMark);
}

/** It need not be synced: an older fence is a nearer one. */
export function writeFence({ fence }: LaunchFiles, wall: number): void {
  writeFileSync(`${fence}.tmp`, `${wall}\n`);
  renameSync(`${fence}.tmp`, fence);
}
