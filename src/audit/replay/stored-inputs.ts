/** Writes a run's frozen inputs into a replay's folder, from their stored copies where there are any. */
import { constants, copyFileSync, cpSync, mkdirSync } from 'node:fs';
import { dirname, posix, resolve } from 'node:path';
import { expectedFailure, TritiumError } from '../../errors.js';
import type { Evidence } from '../../events/values.js';
import { describeDifference, EvidenceScanner } from '../../evidence/comparison.js';
import { isHarmlessChange, type EvidenceFile } from '../../evidence/files.js';
import { isSecretInput } from '../../evidence/withholding.js';
import { filterOf } from '../../plan/inputs.js';
import { onDisk } from '../../platform/files/names.js';
import { contains, entryExists, joinUnnormalised } from '../../platform/files/paths.js';
import { isNeverCovered, walk } from '../../platform/files/walk.js';
import { workingTree } from '../../platform/run-folder.js';
import { filesOf } from '../../projections/run/listings.js';
import { upwards, type StoredSources } from '../../store/manifest.js';
import { restoreFile } from '../../store/restore.js';
import type { OriginalRun } from './from-home.js';
import { readFile } from '../run/readings.js';

export function cannotReplay(what: string): TritiumError {
  return new TritiumError('altered', `${what}, so a replay would show nothing; put it back`);
}

/** Copies a file that was only hashed. A secret may have been renewed since, and is taken as it is now. */
async function copyUnstored(
  { locator }: OriginalRun,
  sources: StoredSources,
  file: EvidenceFile,
  target: string,
): Promise<void> {
  const { path, digest: expected } = file;
  const found = (await readFile(locator.inFolder(path), expected))?.digest ?? null;
  if (found !== expected && !isHarmlessChange(file, found) && !isSecretInput(sources, path)) {
    const cause = `the input ${describeDifference({ path, expected, found })}, and no copy of it is kept`;
    if (!locator.isGivenUp(file)) throw cannotReplay(cause);
    throw new TritiumError('unestablished', `${cause}; a replay needs it, so put it back`);
  }
  if (found !== null)
    copyFileSync(onDisk(locator.inFolder(path)), onDisk(target), constants.COPYFILE_FICLONE);
}

/** What the plan ignores, such as a compiled extension, is not frozen, but the stage may need it. */
function copyIgnored({ run, plan, store }: OriginalRun, input: Evidence, folder: string): void {
  const tree = workingTree(run, plan);
  const root = joinUnnormalised(tree, input.path);
  const scanner = new EvidenceScanner(tree, plan.ignore, undefined, { run, blobs: store.blobs });
  const onSkip = (path: string, reason: string): void => {
    if (reason !== 'ignored' || isNeverCovered(root, path)) return;
    const options = { recursive: true, force: false, dereference: true, mode: constants.COPYFILE_FICLONE };
    try {
      cpSync(`${root}/${path}`, resolve(folder, input.path, path), options);
    } catch {
      // An editor's lock is a link to nothing, for example. If the stage needs the file, it says so.
    }
  };
  try {
    Array.from(walk(root, { ...scanner.walkOptions('input', input.path), onSkip }));
  } catch (error) {
    if (!expectedFailure(error)) throw error;
  }
}

/** `input` has a relative path. Nothing is written outside `scratch`. */
export async function restoreInput(
  original: OriginalRun,
  sources: StoredSources,
  input: Evidence,
  { folder, scratch }: { folder: string; scratch: string },
): Promise<void> {
  const { store, plan, locator } = original;
  const inScratch = (path: string): string => {
    if (contains(scratch, resolve(folder, path))) return resolve(folder, path);
    throw new TritiumError('unestablished', `${path} cannot be copied into ${scratch}`);
  };
  const root = posix.normalize(input.path);
  for (const { path } of sources.manifest.folders)
    if ([...upwards(path)].includes(root)) mkdirSync(onDisk(inScratch(path)), { recursive: true });
  for (const listed of filesOf(input, store.blobs.json)) {
    const file = { subject: 'input', root: input.path, ...listed } as const;
    const target = inScratch(file.path);
    // A file may be in two inputs.
    if (entryExists(target)) continue;
    mkdirSync(onDisk(dirname(target)), { recursive: true });
    const stored = locator.storedCopy(file) && sources.files.get(posix.normalize(file.path));
    await (stored
      ? restoreFile(locator.contents, stored, target)
      : copyUnstored(original, sources, file, target));
  }
  if (input.kind === 'folder' && !filterOf(plan, input.path)) copyIgnored(original, input, folder);
}
