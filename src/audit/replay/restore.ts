/** Lays out a run's files in a jail's root, at the paths that they had on the operator's machine. */
import { chmodSync, mkdirSync, symlinkSync, utimesSync } from 'node:fs';
import { dirname, join, posix } from 'node:path';
import { TritiumError } from '../../errors.js';
import type { FrozenStage } from '../../events/frozen-plan.js';
import type { FileDigest } from '../../events/values.js';
import { isHarmlessChange, sealedLinks } from '../../evidence/files.js';
import { isSecretInput } from '../../evidence/withholding.js';
import { displayPath, isPossiblePath, onDisk } from '../../platform/files/names.js';
import { contains, entryExists, pathIdentity } from '../../platform/files/paths.js';
import { sealedOutputs } from '../../projections/run/evidence.js';
import { filesOf, isCovered } from '../../projections/run/listings.js';
import { ancestorsOf } from '../../projections/run/rules.js';
import { storedSources } from '../../store/manifest.js';
import { restoredMode } from '../../store/restore.js';
import type { RecordedRun, Reexecution } from './reexecution.js';
import type { Supply } from './supply.js';

/** The ledger has no modes for outputs, and a later stage may run a program that an earlier one built. */
const UNKNOWN_MODE = 0o755;

export interface NeededFile extends FileDigest {
  /** A secret or junk file, without which the replay still starts. */
  readonly isOptional: boolean;
}

function earlierOutputs({ run, plan }: RecordedRun, stage: FrozenStage): ReturnType<typeof sealedOutputs> {
  return sealedOutputs(
    run,
    ancestorsOf(plan, stage).map(({ name }) => name),
  );
}

/** The stage's inputs, what earlier stages sealed, and the checkpoint that the work starts from. */
export function neededFiles(recorded: RecordedRun, { stage, checkpoint = [] }: Reexecution): NeededFile[] {
  const { run, store } = recorded;
  const sources = storedSources(run, store.blobs.json);
  const inputs = stage.inputs.flatMap((path) => run.inputs.get(path) ?? []);
  const named = { input: inputs, output: earlierOutputs(recorded, stage) };
  const listed = (['input', 'output'] as const).flatMap((subject) =>
    named[subject].flatMap((evidence) =>
      filesOf(evidence, store.blobs.json).map((file) => ({
        ...file,
        isOptional:
          isHarmlessChange({ subject, root: evidence.path, ...file }, null) ||
          (subject === 'input' && sources !== undefined && isSecretInput(sources, file.path)),
      })),
    ),
  );
  return [...listed, ...checkpoint.map((file) => ({ ...file, isOptional: false }))];
}

export function filesMadeBy(
  { run, store }: RecordedRun,
  { stage, remakesOutputs }: Reexecution,
): FileDigest[] {
  return remakesOutputs
    ? sealedOutputs(run, [stage.name]).flatMap((each) => filesOf(each, store.blobs.json))
    : [];
}

/** Where a path of the run is under `root`. Resolving it first leaves no `..` that could lead out. */
export function placeIn(root: string, { run }: RecordedRun, path: string): string {
  if (!isPossiblePath(path))
    throw new TritiumError(
      'unestablished',
      `no file can have the name ${displayPath(path)}; ask for another export`,
    );
  return join(root, posix.resolve('/', run.folder, path));
}

/** Links come last and never go behind another link, so nothing is written outside `root`. */
export async function restoreFiles(
  root: string,
  recorded: RecordedRun,
  work: Reexecution,
  supply: Supply,
): Promise<void> {
  const { run, store } = recorded;
  const place = (path: string): string => placeIn(root, recorded, path);
  const makeFolder = (folder: string): void => void mkdirSync(onDisk(folder), { recursive: true });
  const sources = storedSources(run, store.blobs.json);
  const outputs = earlierOutputs(recorded, work.stage);
  const inputs = work.stage.inputs.map(place);
  makeFolder(place('.'));
  for (const { path } of sources?.manifest.folders ?? [])
    if (inputs.some((input) => contains(input, place(path)))) makeFolder(place(path));
  for (const { path, kind } of outputs) if (kind === 'folder') makeFolder(place(path));

  for (const file of neededFiles(recorded, work)) {
    const target = place(file.path);
    // A file may be in two inputs.
    if (entryExists(target) || !supply.has(file.digest)) continue;
    makeFolder(dirname(target));
    await supply.write(file, target);
    const stored = sources?.files.get(posix.normalize(file.path));
    chmodSync(onDisk(target), stored ? restoredMode(stored.mode) : UNKNOWN_MODE);
    if (stored) utimesSync(onDisk(target), new Date(stored.mtime_ms), new Date(stored.mtime_ms));
  }

  for (const link of sealedLinks(run, store.blobs).filter((each) => !isCovered(each))) {
    const target = place(link.path);
    const isNeeded = outputs.some(({ path }) => contains(path, link.path)) && isPossiblePath(link.link);
    if (!isNeeded || pathIdentity(target) !== target || entryExists(target)) continue;
    makeFolder(dirname(target));
    symlinkSync(onDisk(link.link), onDisk(target));
  }
}
