/** Finds runs, and what is alive of them, without a daemon. */
import { basename, dirname } from 'node:path';
import { TritiumError } from '../errors.js';
import { systemClock } from '../platform/clock.js';
import { isLocked } from '../platform/files/locks.js';
import { isSameFolder } from '../platform/files/mounts.js';
import { entryExists, joinUnnormalised, pathIdentity } from '../platform/files/paths.js';
import type { Home } from '../platform/home.js';
import { isFolder, launchFiles } from '../platform/run-folder.js';
import {
  openAttempt,
  openLaunches,
  ownsItsFiles,
  type LedgerState,
  type RunState,
} from '../projections/run/state.js';
import { statusOf, type RunStatus } from '../projections/status.js';

const MIN_ID_PREFIX = 4;

function isAt(run: RunState, path: string): boolean {
  const source = pathIdentity(joinUnnormalised(run.folder, run.source));
  const isSource = basename(source) === basename(path) && isSameFolder(dirname(source), dirname(path));
  return isSource || [run.folder, dirname(source)].some((folder) => isSameFolder(folder, path));
}

function hasOwnFolder({ recipe, source }: RunState): boolean {
  return recipe === null && dirname(source) !== '.';
}

/** Finds a run by `reference`: an id or a prefix of one, a name, a folder, or a plan or config file. */
export function findRun(state: LedgerState, reference: string, cwd = process.cwd()): RunState {
  // As a path, an empty name would be the current folder, and a script's unset variable would cancel the run there.
  if (reference === '')
    throw new TritiumError('input', 'the run is named by an empty word; `tritium status` lists the runs');
  const exact = state.runs.get(reference);
  if (exact) return exact;
  const path = pathIdentity(reference, cwd);
  const runs = [...state.runs.values()];
  const tests = [
    // A plan file or its folder stands for the run that works there, before any that has a folder of its own.
    (run: RunState) => run.name === reference || (isAt(run, path) && !hasOwnFolder(run)),
    (run: RunState) => isAt(run, path),
    (run: RunState) => reference.length >= MIN_ID_PREFIX && run.id.startsWith(reference),
  ];
  const matches = tests.map((test) => runs.filter(test)).find((found) => found.length > 0) ?? [];
  // A run that was started again gives its name and folder to the new one.
  const current = matches.some(ownsItsFiles) ? matches.filter(ownsItsFiles) : matches.slice(-1);
  const [run, other] = current;
  if (!run)
    throw new TritiumError(
      'input',
      `no run has the id, name or folder "${reference}"; \`tritium status\` lists them`,
    );
  if (!other) return run;
  const choices = current
    .map(({ id, folder, source }) => `${id} (${pathIdentity(joinUnnormalised(folder, source))})`)
    .join(', ');
  throw new TritiumError(
    'input',
    `"${reference}" names ${current.length} runs; use one of their ids: ${choices}`,
  );
}

/** Returns the open launches that are still alive. A job counts until it has left an exit record. */
export function guardedLaunches(run: RunState): Set<number> {
  const alive = openLaunches(run).filter(({ launch, job }) => {
    const files = launchFiles(run, launch);
    return job ? isFolder(files.folder) && !entryExists(files.exitRecord) : isLocked(files.lock);
  });
  return new Set(alive.map(({ launch }) => launch));
}

export function liveStatus(home: Home, run: RunState): RunStatus {
  const driven = openAttempt(run) !== undefined && isLocked(home.driverLock(run.id));
  return statusOf(run, { driven, guarded: guardedLaunches(run), now: systemClock() });
}
