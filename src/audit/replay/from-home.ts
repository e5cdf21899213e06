/** Prepares a replay from a run's own home, its stored copies and its folder. */
import { constants, copyFileSync, cpSync, lstatSync, mkdirSync, statSync } from 'node:fs';
import { dirname, isAbsolute, join, resolve } from 'node:path';
import { TritiumError } from '../../errors.js';
import type { FrozenStage, Submission } from '../../events/frozen-plan.js';
import type { Evidence } from '../../events/values.js';
import { describeDifference, differenceOf, EvidenceScanner, type Role } from '../../evidence/comparison.js';
import { inputRules } from '../../evidence/filters/input-filter.js';
import type { FileLocator } from '../../evidence/locator.js';
import { replay } from '../../ledger/replay.js';
import type { EventStore } from '../../ledger/store.js';
import { filterOf } from '../../plan/inputs.js';
import { onDisk } from '../../platform/files/names.js';
import { contains, entryExists, pathIdentity, statIfPresent } from '../../platform/files/paths.js';
import { workingTree } from '../../platform/run-folder.js';
import { sealedOutputs } from '../../projections/run/evidence.js';
import { filesOf } from '../../projections/run/listings.js';
import { ancestorsOf } from '../../projections/run/rules.js';
import { storedSources } from '../../store/manifest.js';
import { readFile } from '../run/readings.js';
import type { LocatedRun } from '../run/verify.js';
import type { RecordedRun, Reexecution } from './reexecution.js';
import { cannotReplay, restoreInput } from './stored-inputs.js';

export interface OriginalRun extends RecordedRun {
  readonly store: EventStore;
  readonly run: LocatedRun;
  readonly locator: FileLocator;
}

/** A superseded run's output is compared file by file, since it may have been moved in parts. */
async function requireDisplacedOutput({ store, run, locator }: OriginalRun, output: Evidence): Promise<void> {
  for (const { path, digest } of filesOf(output, store.blobs.json)) {
    if ((await readFile(locator.inFolder(path), digest))?.digest === digest) continue;
    throw new TritiumError(
      'unestablished',
      `a replay needs the output ${path} of run ${run.id}, which was deleted or replaced after a later run took its place`,
    );
  }
}

/** Throws unless these inputs and outputs still match the ledger. */
export async function requireIntact(
  original: OriginalRun,
  named: { readonly input?: readonly Evidence[]; readonly output?: readonly Evidence[] },
): Promise<void> {
  const { store, run, plan, locator } = original;
  const rules = plan.filters ? inputRules(replay(store).state, run, plan) : plan.ignore;
  const scanner = new EvidenceScanner(run.folder, rules, undefined, { run, blobs: store.blobs });
  for (const subject of ['input', 'output'] as const) {
    for (const recorded of named[subject] ?? []) {
      if (subject === 'output' && locator.displacement) {
        await requireDisplacedOutput(original, recorded);
        continue;
      }
      const difference = differenceOf(recorded, await scanner[subject](recorded.path), store.blobs);
      if (difference && subject === 'input' && run.pruned.inputs.has(recorded.path)) {
        throw new TritiumError(
          'unestablished',
          `\`tritium gc\` pruned ${resolve(run.folder, recorded.path)}, which a replay needs; make it again, with the digest ${recorded.digest}`,
        );
      }
      if (difference) throw cannotReplay(`the ${subject} ${describeDifference(difference)}`);
    }
  }
}

function copyEvidence(
  { store, plan, locator }: OriginalRun,
  role: Role,
  evidence: Evidence,
  { folder, scratch }: { folder: string; scratch: string },
): void {
  const { path } = evidence;
  const copy = resolve(folder, path);
  if (!contains(scratch, copy))
    throw new TritiumError('unestablished', `${path} cannot be copied into ${scratch}`);
  mkdirSync(dirname(copy), { recursive: true });
  const isCopyable = (source: string): boolean => {
    const stats = statIfPresent(source, role === 'input' ? statSync : lstatSync);
    return stats !== undefined && (stats.isFile() || stats.isDirectory() || stats.isSymbolicLink());
  };
  // Of a filtered folder, only the listed files are copied.
  if (role === 'output' || !filterOf(plan, path))
    cpSync(locator.inFolder(path), copy, {
      recursive: true,
      mode: constants.COPYFILE_FICLONE,
      filter: isCopyable,
      ...(role === 'input' ? { dereference: true } : { verbatimSymlinks: true }),
    });
  // `cpSync` misses the targets of an output's links, and names that are not UTF-8.
  for (const file of filesOf(evidence, store.blobs.json)) {
    const target = pathIdentity(file.path, folder);
    if (entryExists(target) || !contains(pathIdentity(scratch), target)) continue;
    mkdirSync(onDisk(dirname(target)), { recursive: true });
    copyFileSync(onDisk(locator.inFolder(file.path)), onDisk(target), constants.COPYFILE_FICLONE);
  }
}

/** Returns the copy of the run's folder. */
async function copyFiles(original: OriginalRun, stage: FrozenStage, scratch: string): Promise<string> {
  const { run, plan, store } = original;
  const written = JSON.stringify([stage.run, stage.check, stage.env]);
  if (
    [run, run.recorded]
      .flatMap((each) => [each.folder, workingTree(each, plan)])
      .some((folder) => written.includes(folder))
  ) {
    throw new TritiumError(
      'unestablished',
      `stage ${stage.name} names the run's folder by its absolute path, so running it again could overwrite the evidence`,
    );
  }
  const ancestors = ancestorsOf(plan, stage).map(({ name }) => name);
  const sources = storedSources(run, store.blobs.json);
  const inputs = stage.inputs.flatMap((path) => run.inputs.get(path) ?? []);
  // The stage reads an input with an absolute path where it lies.
  const restorable = sources ? inputs.filter(({ path }) => !isAbsolute(path)) : [];
  const named = {
    input: inputs.filter((input) => !restorable.includes(input)),
    output: sealedOutputs(run, ancestors),
  };
  await requireIntact(original, named);
  // The copy is as deep as the run's folder, so that an input such as ../data is inside the scratch folder too.
  const folder = join(scratch, run.folder);
  mkdirSync(folder, { recursive: true });
  if (sources)
    for (const input of restorable) await restoreInput(original, sources, input, { folder, scratch });
  for (const subject of ['input', 'output'] as const) {
    for (const evidence of named[subject].filter((each) => !isAbsolute(each.path)))
      copyEvidence(original, subject, evidence, { folder, scratch });
  }
  return folder;
}

/** Fills the empty folder `root`. Returns the plan that redoes the work there. */
export async function prepareFromHome(
  original: OriginalRun,
  work: Reexecution,
  root: string,
): Promise<Submission> {
  const { run, plan, store } = original;
  const folder = work.remakesOutputs ? await copyFiles(original, work.stage, root) : run.folder;
  const submission = await work.submissionIn({ folder, inside: folder, root });
  if (!work.remakesOutputs) return submission;
  const hasCopies = storedSources(run, store.blobs.json) !== undefined && plan.recipe === null;
  const withSurroundings = {
    ...submission.plan,
    // An editable install still points at the working tree, which may have moved on.
    ...(hasCopies && { origins: [...new Set([workingTree(run, plan), ...(plan.origins ?? [])])] }),
    // An auditor need not have every secret, since this stage may use none.
    ...(plan.secrets && { secrets: plan.secrets.filter((name) => process.env[name]) }),
  };
  return { ...submission, plan: withSurroundings };
}
