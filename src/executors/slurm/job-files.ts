/** The files through which the daemon and a job's guard communicate. They need neither locks nor inotify. */
import { readdirSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { z } from 'zod';
import { errorCode } from '../../errors.js';
import { isolation } from '../../events/sources.js';
import { count, milliseconds, text } from '../../events/values.js';
import { entryExists } from '../../platform/files/paths.js';
import { isFolder, launchFiles, type LaunchFiles, type RunLocation } from '../../platform/run-folder.js';
import type { JobStart } from '../executor.js';
import { exitRecord, readHeartbeat, readRecord, RECORD_VERSION } from '../guard.js';

const withdrawal = z.object({ withdrawn: z.literal(true) });
const startRecord = z.object({
  job: text,
  node: text,
  wall: count,
  mono_ms: milliseconds,
  allowance_ms: milliseconds.nullable(),
  isolation: isolation.optional(),
});
/** `preemption_unknown` means that the guard got no answer from `squeue`. */
const jobExitRecord = exitRecord.extend({ preemption_unknown: z.boolean().optional() });

export interface JobFiles extends LaunchFiles {
  readonly script: string;
  readonly stopRequest: string;
  /** Exists once Slurm is known to have no job of this launch. */
  readonly goneMark: string;
  /** Exists once srun has started a task for a job that has a sandbox. */
  readonly taskMark: string;
}

export function jobFiles(run: RunLocation, launch: number): JobFiles {
  const files = launchFiles(run, launch);
  const inside = (name: string): string => join(files.folder, name);
  return {
    ...files,
    script: inside('job.sh'),
    stopRequest: inside('stop'),
    goneMark: inside('gone'),
    taskMark: inside('tasks'),
  };
}

export interface JobRecords {
  /** Who created the start record. A guard has run nothing while its record is `torn`. */
  readonly claim: 'none' | 'torn' | 'guard' | 'withdrawn' | 'folder gone';
  readonly start?: JobStart;
  readonly exit?: z.infer<typeof jobExitRecord>;
  readonly maxDurationMs?: number;
  readonly hasTasks?: boolean;
}

export function readJobRecords(files: JobFiles): JobRecords {
  if (!isFolder(files.folder)) return { claim: 'folder gone' };
  // Opening the folder makes NFS forget which names were absent.
  const names = readdirSync(files.folder);
  if (!names.includes(basename(files.startRecord))) return { claim: 'none' };
  const start = readRecord(files.startRecord, z.union([startRecord, withdrawal]));
  if (!start || 'withdrawn' in start) return { claim: start ? 'withdrawn' : 'torn' };
  const exit = readRecord(files.exitRecord, jobExitRecord);
  const heartbeat = exit ? undefined : readHeartbeat(files);
  const maxDurationMs = heartbeat && Math.max(0, heartbeat.mono_ms - start.mono_ms) + heartbeat.bound_ms;
  // The mark precedes the exit record, so a listing made after reading that record holds it.
  const hasTasks = (exit ? readdirSync(files.folder) : names).includes(basename(files.taskMark));
  return { claim: 'guard', start, exit, maxDurationMs, hasTasks };
}

/** Creates the start record, unless a guard already has. No job of the launch can start after that. */
export function withdraw(files: JobFiles): void {
  const record = `${JSON.stringify({ version: RECORD_VERSION, withdrawn: true })}\n`;
  try {
    writeFileSync(files.startRecord, record, { flag: 'wx', flush: true });
  } catch (error) {
    if (errorCode(error) !== 'EEXIST' && errorCode(error) !== 'ENOENT') throw error;
  }
}

function mark(files: JobFiles, path: string): void {
  if (isFolder(files.folder) && !entryExists(path)) writeFileSync(path, '');
}

/** Asks the job's guard to stop. This works while the controller is down, and may be repeated. */
export function requestStop(files: JobFiles): void {
  // With no script, the intent may never have been committed, and then the folder must stay fit for the next launch.
  if (!entryExists(files.script)) return;
  withdraw(files);
  mark(files, files.stopRequest);
}

/** Records that Slurm has no job left. The stop request is for a guard that Slurm has lost track of. */
export function markGone(files: JobFiles): void {
  mark(files, files.stopRequest);
  mark(files, files.goneMark);
}

export function mayHaveJob(files: JobFiles): boolean {
  return entryExists(files.script) && !entryExists(files.goneMark);
}
