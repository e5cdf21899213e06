/** The layout of `.tritium/` in a run's folder. */
import { mkdirSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { errorCode, TritiumError } from '../errors.js';
import { syncPath } from './files/durable.js';

export const PRIVATE_FOLDER = '.tritium';
export const RECOVERY_FOLDER = 'recovery';
/** Holds the runs that have a folder of their own, beside their plan. */
export const RUNS_FOLDER = 'runs';
/**
 * In such a run's folder, every link to the project leads through this folder, followed by the project's absolute path.
 * On disk it holds further links. A namespace, which shows the run's folder in the project's place, has the real root here.
 */
export const PROJECT_LINK = join(PRIVATE_FOLDER, 'project');

/** The folder in which the user edits a run's inputs. `run` may be a submission. */
export function workingTree(run: { folder: string; source: string }, plan: { own_folder?: true }): string {
  return plan.own_folder ? resolve(run.folder, dirname(run.source)) : run.folder;
}

export function folderAnchorPath(run: { folder: string; key: string }): string {
  return join(run.folder, PRIVATE_FOLDER, `${run.key}.anchor`);
}

/** Where an attempt leaves a large tree of mounted copies for the plan's next one. */
export function spareTreePath(run: { folder: string; key: string }): string {
  return join(run.folder, PRIVATE_FOLDER, `${run.key}.copies`);
}

export interface LaunchFiles {
  readonly folder: string;
  readonly lock: string;
  /** Services only: held shared by whatever needs the service. */
  readonly needLock: string;
  readonly log: string;
  readonly spool: string;
  readonly resume: string;
  readonly startRecord: string;
  readonly heartbeat: string;
  readonly exitRecord: string;
  /** The guard's samples of CPU, memory and GPU use. */
  readonly usage: string;
  /** Holds the wall time by which all of the run's jobs must end. */
  readonly fence: string;
}

export interface RunLocation {
  readonly folder: string;
  readonly id: string;
}

export function launchFiles(run: RunLocation, launch: number): LaunchFiles {
  const folder = join(run.folder, PRIVATE_FOLDER, run.id, String(launch));
  return {
    folder,
    lock: join(folder, 'lock'),
    needLock: join(folder, 'need.lock'),
    log: join(folder, 'output.log'),
    spool: join(folder, 'spool.v1.jsonl'),
    resume: join(folder, 'resume.json'),
    startRecord: join(folder, 'start.json'),
    heartbeat: join(folder, 'heartbeat.json'),
    exitRecord: join(folder, 'exit.json'),
    usage: join(folder, 'usage.jsonl'),
    fence: join(folder, '../fence'),
  };
}

export function isFolder(path: string): boolean {
  try {
    return statSync(path).isDirectory();
  } catch (error) {
    if (errorCode(error) === 'ENOENT' || errorCode(error) === 'ENOTDIR') return false;
    throw error;
  }
}

/** Returns an id that tells a folder from a later one at the same path. */
export function folderIdentity(folder: string): string {
  const { ino, birthtimeNs } = statSync(folder, { bigint: true });
  return `${String(ino)}@${String(birthtimeNs)}`;
}

export function folderGone(folder: string): TritiumError {
  return new TritiumError(
    'input',
    `the run's folder ${folder} is gone; if it moved, run the plan from its new place`,
  );
}

/** Creates `.tritium/`, but never the run's folder itself. */
export function makePrivateFolder(folder: string): string {
  const path = join(folder, PRIVATE_FOLDER);
  const ignoreFile = join(path, '.gitignore');
  // This file is written last, so it shows that the folder was synced.
  if (statSync(ignoreFile, { throwIfNoEntry: false })?.size) return path;
  try {
    mkdirSync(path);
  } catch (error) {
    if (errorCode(error) !== 'EEXIST') throw errorCode(error) === 'ENOENT' ? folderGone(folder) : error;
  }
  syncPath(folder);
  writeFileSync(ignoreFile, '*\n');
  return path;
}
