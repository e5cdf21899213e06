/** Checks a run's inputs against their stored copies, and finds where its working tree has moved on. */
import { posix } from 'node:path';
import { expectedFailure } from '../../errors.js';
import type { StoredFile } from '../../events/sources.js';
import type { Evidence } from '../../events/values.js';
import { differenceOf } from '../../evidence/comparison.js';
import { isHarmlessChange, type EvidenceFile } from '../../evidence/files.js';
import { isSecretInput } from '../../evidence/withholding.js';
import { claimedPaths } from '../../plan/layout.js';
import { hasJunkName } from '../../platform/files/junk.js';
import { displayPath } from '../../platform/files/names.js';
import { contains, joinUnnormalised, namesIn, statIfPresent } from '../../platform/files/paths.js';
import { walk } from '../../platform/files/walk.js';
import { workingTree } from '../../platform/run-folder.js';
import { liveInputs } from '../../projections/run/evidence.js';
import { filesOf } from '../../projections/run/listings.js';
import { copiesOf } from '../../store/kept-copies.js';
import { isCodeFile, MAX_FILE_BYTES, storedSources, upwards } from '../../store/manifest.js';
import { report, type SourcesVerdict } from '../findings.js';
import type { FileCheck } from './file-check.js';

const MAX_COPIES_REPORTED = 20;
const NO_COPY = 'no copy of it is kept, so put it back';

/** Reads every copy that the run keeps, those from before its amendments included. */
export async function checkCopies(check: FileCheck): Promise<SourcesVerdict> {
  const { run, audit, locator, newest } = check;
  const { kept, pruned } = locator.copies;
  let damaged: { file: StoredFile; isMissing: boolean }[] = [];
  for (const file of kept.values()) {
    const reading = await audit.readings.of(locator.contents.pathOf(file.digest), file.digest);
    if (reading?.digest !== file.digest) damaged.push({ file, isMissing: !reading });
  }
  if (damaged.length > 0) {
    // The daemon may have pruned them since the replay.
    const now = copiesOf(newest(), audit.store.blobs.json).kept;
    damaged = damaged.filter(({ file }) => now.has(file.digest));
  }
  damaged.slice(0, MAX_COPIES_REPORTED).forEach(({ file, isMissing }, index) => {
    const path = locator.contents.pathOf(file.digest);
    const more = index === MAX_COPIES_REPORTED - 1 ? damaged.length - MAX_COPIES_REPORTED : 0;
    const brief = `the stored copy of the input ${displayPath(file.path)}, ${path}, ${isMissing ? 'is missing' : 'was altered'}${more > 0 ? `, and ${more} more are damaged` : ''}`;
    const message = `${brief}; restore it from a backup of the home or from a file with the digest ${file.digest}, or give up the run's copies with \`tritium gc ${run.id} --copies all --delete\``;
    const kind = isMissing ? 'missing' : 'altered';
    report(audit.found, { subject: 'input', kind, run: run.id, path, message, brief });
  });
  return { copies: kept.size, pruned: pruned.size, moved_on: [] };
}

/** The working tree is only compared, so nothing in it may fail the check. */
async function unlessUnreadable<Result>(read: () => Promise<Result> | Result): Promise<Result | undefined> {
  try {
    return await read();
  } catch (error) {
    if (expectedFailure(error)) return undefined;
    throw error;
  }
}

async function isUnchangedIn({ audit }: FileCheck, folder: string, file: StoredFile): Promise<boolean> {
  const path = joinUnnormalised(folder, file.path);
  if (file.bytes <= MAX_FILE_BYTES)
    return (await audit.readings.of(path, file.digest))?.digest === file.digest;
  // Its copy has been read, and reading a large file twice would establish no more.
  const stats = statIfPresent(path);
  return stats?.size === BigInt(file.bytes) && stats.mtimeNs / 1_000_000n === BigInt(file.mtime_ms);
}

/** Lists the files that a folder input has gained in the working tree, and notes what its digest never covered. */
function addedFiles(check: FileCheck, input: Evidence, listed: ReadonlySet<string>): string[] {
  const scanner = check.scannerIn(workingTree(check.run, check.plan));
  const own = [check.run.key, ...check.plan.inputs, ...claimedPaths(check.plan)];
  // `.` leaves out the plan file, outputs and ignored inputs, and the folders that hold just those.
  const isCheckedByItself = (entry: string): boolean => {
    const path = entry.replace(/\/$/, '');
    if (own.includes(path)) return true;
    const holdsOne = entry.endsWith('/') && own.some((each) => contains(path, each));
    return (
      holdsOne &&
      namesIn(scanner.rootOf('input', path)).every((name) => isCheckedByItself(`${path}/${name}/`))
    );
  };
  const entries = walk(scanner.rootOf('input', input.path), {
    ...scanner.walkOptions('input', input.path),
    onSkip(entry, reason) {
      // An older listing may have junk files, which are checked like the rest.
      const path = posix.join(input.path, entry);
      if (!listed.has(path) && !isCheckedByItself(path)) check.skip(path, reason);
    },
  });
  const paths = [...entries].flatMap(({ kind, path }) =>
    kind === 'file' ? posix.join(input.path, path) : [],
  );
  return paths.filter((path) => !listed.has(path));
}

/** A `!` pattern in the plan's `ignore` makes a file with a junk name count. */
function isJunkNow(check: FileCheck, { root, path }: EvidenceFile): boolean {
  const { ignores } = check.scannerIn(check.run.folder).walkOptions('input', root);
  return ignores(path.slice(root.length + 1));
}

/** Checks a file that has no stored copy where it lies. */
async function checkUncopied(check: FileCheck, file: EvidenceFile, isSecret: boolean): Promise<void> {
  const { audit, locator } = check;
  const reading = await audit.readings.of(locator.withoutCopy(file), file.digest);
  const found = reading?.digest ?? null;
  if (reading) check.count(reading.bytes);
  if (found === file.digest) return;
  if (isHarmlessChange(file, found) && isJunkNow(check, file)) check.skip(file.path, 'changed');
  else if (isSecret) check.skip(file.path, 'changed secret');
  else if (locator.copies.pruned.has(file.digest)) check.skip(file.path, 'gone');
  else if (locator.displacement) check.giveUp(file);
  else if (check.isStillRecorded('input', check.run.inputs.get(file.root)))
    check.addProblem('input', { path: file.path, expected: file.digest, found }, NO_COPY);
}

/** For an input that was only hashed, a file that was added may be one that the run read, so it counts too. */
async function checkWholeInput(check: FileCheck, input: Evidence): Promise<void> {
  const measured = await check.scannerIn(check.run.folder).input(input.path);
  check.countMeasured(input.path, measured);
  const difference = differenceOf(input, measured, check.audit.store.blobs);
  if (!difference || !check.isStillRecorded('input', input)) return;
  const remedy = difference.expected === null ? 'no copy of that input is kept, so remove the file' : NO_COPY;
  check.addProblem('input', difference, remedy);
}

/** Checks the inputs that have no copy. Returns the copied files that now differ in the working tree or the run's folder. */
export async function checkInputs(check: FileCheck): Promise<string[]> {
  const { run, plan, audit, locator } = check;
  const sources = storedSources(run, audit.store.blobs.json);
  // A superseded run's tree is its successor's.
  const trees = locator.displacement ? [] : [...new Set([workingTree(run, plan), run.folder])];
  const [seen, movedOn] = [new Set<string>(), new Set<string>()];
  for (const input of liveInputs(run)) {
    const hasNoCopies = !sources || sources.uncopiedAt(posix.normalize(input.path))?.reason === 'own';
    if (hasNoCopies && !locator.displacement) {
      await checkWholeInput(check, input);
      continue;
    }
    const listed = new Set<string>();
    for (const file of filesOf(input, audit.store.blobs.json)) {
      const path = posix.normalize(file.path);
      listed.add(path);
      if (hasJunkName(path)) for (const above of upwards(posix.dirname(path))) listed.add(`${above}/`);
      if (seen.size === seen.add(path).size) continue;
      const copy = locator.copies.kept.has(file.digest) ? sources?.files.get(path) : undefined;
      if (!copy) {
        const uncopied = { subject: 'input', root: input.path, ...file } as const;
        await checkUncopied(check, uncopied, isSecretInput(sources, path));
        continue;
      }
      check.count(copy.bytes);
      // A one-line run may write over its copy of any file but code.
      const isOwnToWrite = plan.one_line !== undefined && !isCodeFile(path);
      for (const tree of (copy.holdout ?? isOwnToWrite) ? trees.slice(0, 1) : trees)
        if (!(await unlessUnreadable(() => isUnchangedIn(check, tree, copy)))) movedOn.add(path);
    }
    if (input.kind === 'file' || trees.length === 0) continue;
    const added = await unlessUnreadable(() => addedFiles(check, input, listed));
    for (const path of added ?? [input.path]) movedOn.add(path);
  }
  return [...movedOn];
}
