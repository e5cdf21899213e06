/** Finds runs, and what is alive of them, without a daemon. */
import { basename, dirname } from 'node:path';
import { TritiumError } from '../errors.js';
import { systemClock } from '../platform/clock.js';
import { isLocked } from '../platform/files/locks.js';
import { isSameFolder } from '../platform/files/mounts.js';
import { entryExists, joinUnnormalised, pathIdentity } from '../platform/files/paths.js';
import type { Home } from '../platform/home.js';
import { folderIdentity, isFolder, launchFiles } from '../platform/run-folder.js';
import {
  openAttempt,
  openLaunches,
  ownsItsFiles,
  type LedgerState,
  type RunState,
} from '../projections/run/state.js';
import { statusOf, type RunStatus } from '../projections/status.js';
import { hasOwnFolder, parseTimes, type Lookup, type Standing } from '../projections/table/indexes.js';

const MIN_ID_PREFIX = 4;

function isAt(run: Pick<RunState, 'folder' | 'source'>, path: string): boolean {
  const source = pathIdentity(joinUnnormalised(run.folder, run.source));
  const isSource = basename(source) === basename(path) && isSameFolder(dirname(source), dirname(path));
  return isSource || [run.folder, dirname(source)].some((folder) => isSameFolder(folder, path));
}

/** The lookups for the runs that `reference` may mean, which resolves to `path`: those that own their files, and all. */
function lookupsFor(reference: string, path: string): { owners: Lookup[]; all: Lookup[] } {
  const [id, parentId] = [path, dirname(path)].map((each) => (isFolder(each) ? folderIdentity(each) : '-'));
  const plan = `${String(parentId)}/${basename(path)}`;
  return {
    owners: [
      ['owner', reference],
      ['owner', path],
      ['owner', plan],
      ['owner', { prefix: `${String(id)}/` }],
    ],
    all: [
      ['name', reference],
      ['folder', path],
      ['folder', String(id)],
      ['plan', plan],
    ],
  };
}

/** A run that was started again gives its name and folder to the new one. */
function currentOf(matches: readonly RunState[]): RunState[] {
  return matches.some(ownsItsFiles) ? matches.filter(ownsItsFiles) : matches.slice(-1);
}

/** Follows every run's paths, since no index knows where a link leads now. It reads only the runs that it finds. */
function runsLinkedTo({ runs }: LedgerState, path: string): RunState[] {
  const verdicts = new Map<string, boolean>();
  const found: RunState[] = [];
  for (const [value, seq] of entryExists(path) ? runs.indexed('times') : []) {
    const { source, folder } = parseTimes(value);
    const key = `${folder}\0${source}`;
    if (!verdicts.has(key)) verdicts.set(key, isAt({ folder, source }, path));
    if (verdicts.get(key)) found.push(runs.at(seq));
  }
  return found;
}

function runsMeant(state: LedgerState, reference: string, path: string): RunState[] {
  const { runs } = state;
  // A plan file or its folder stands for the run that works there, before any that has a folder of its own.
  const isInPlace = (run: RunState): boolean =>
    run.name === reference || (!hasOwnFolder(run) && isAt(run, path));
  const isThere = (run: RunState): boolean => isAt(run, path);
  const { owners, all } = lookupsFor(reference, path);
  const ofFile: Lookup = ['times', { prefix: `${path}\0` }];
  const searches = [
    () => runs.findAny(owners).filter(isInPlace),
    () => [runs.findNewest(all, isInPlace) ?? []].flat(),
    () => runs.find(ofFile).filter(isInPlace),
    () => runs.find(...all, ofFile, ['project', path]).filter(isThere),
    () => {
      const linked = runsLinkedTo(state, path);
      return linked.some(isInPlace) ? linked.filter(isInPlace) : linked;
    },
    () => (reference.length >= MIN_ID_PREFIX ? runs.find(['id', { prefix: reference }]) : []),
  ];
  for (const search of searches) {
    const found = search();
    if (found.length > 0) return currentOf(found);
  }
  return [];
}

/** Finds a run by `reference`: an id or a prefix of one, a name, a folder, or a plan or config file. */
export function findRun(state: LedgerState, reference: string, cwd = process.cwd()): RunState {
  // As a path, an empty name would be the current folder, and a script's unset variable would cancel the run there.
  if (reference === '')
    throw new TritiumError('input', 'the run is named by an empty word; `tritium status` lists the runs');
  const exact = state.runs.get(reference);
  if (exact) return exact;
  const current = runsMeant(state, reference, pathIdentity(reference, cwd));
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

/** Counts the runs at rest by their standing, without reading any. */
export function standings({ runs }: LedgerState): { standing: Standing; count: number; lookup: Lookup }[] {
  const counts = new Map<string, number>();
  for (const [value] of runs.indexed('standing')) counts.set(value, (counts.get(value) ?? 0) + 1);
  return [...counts].map(([value, count]) => ({
    standing: JSON.parse(value) as Standing,
    count,
    lookup: ['standing', value],
  }));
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
