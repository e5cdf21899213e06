/** Compares a run's inputs and sealed outputs with their digests in the ledger. */
import { posix } from 'node:path';
import { TritiumError } from '../../errors.js';
import type { FrozenStage } from '../../events/frozen-plan.js';
import type { Evidence } from '../../events/values.js';
import {
  changedFiles,
  describeDifference,
  differenceOf,
  type Difference,
  type EvidenceScanner,
} from '../../evidence/comparison.js';
import type { Ledger } from '../../ledger/ledger.js';
import { originMarker } from '../../plan/origins.js';
import { hasJunkName } from '../../platform/files/junk.js';
import { contains, joinUnnormalised, overlap } from '../../platform/files/paths.js';
import type { Measured } from '../../platform/hashing/measure.js';
import { jsonPieces } from '../../platform/json-pieces.js';
import { folderGone, isFolder, workingTree } from '../../platform/run-folder.js';
import { liveInputs, sealedOutputs, type SealedOutput } from '../../projections/run/evidence.js';
import { policyOf } from '../../projections/run/policy.js';
import { upstreamOf } from '../../projections/run/rules.js';
import { ownsItsFiles } from '../../projections/run/state.js';
import { acceptanceRemedy, movedOnRemedy } from '../../scheduler/amendment.js';
import { storedSources } from '../../store/manifest.js';
import type { RunContext } from '../context.js';
import type { MeasuredInputs } from '../sources/freeze.js';

/** Turns a measurement into evidence, storing a folder's listing so that an event can refer to it. */
export function evidenceOf(
  ledger: Ledger,
  path: string,
  { digest, kind, bytes, listing }: Measured,
): Evidence {
  if (listing !== undefined) ledger.store.blobs.putPieces(digest, jsonPieces(listing));
  return { path, digest, kind, bytes };
}

/** One place at which a launch may read its inputs. */
export interface SourceView {
  readonly scanner: EvidenceScanner;
  /** The scanner's folder, relative to the run's. */
  readonly prefix: string;
  readonly isCopy: boolean;
  /** Set if this is the working tree that a checkout came from. */
  readonly origin?: string;
  /** Why the launch may read there, if it is no copy. */
  readonly why?: string;
}

/** Knows which of a launch's inputs have kept every stamp since their digests were checked. */
export interface VerifiedInputs {
  isVerified(view: SourceView, path: string): boolean;
  markVerified(view: SourceView, path: string): void;
}

/** Names an input of a view relative to the run's folder. */
export function viewPath({ prefix }: SourceView, path: string): string {
  return prefix === '.' || posix.isAbsolute(path) ? path : posix.join(prefix, path);
}

/** The first of these inputs that is not as it was frozen. */
async function inspectInputs(
  { run, ledger }: RunContext,
  views: readonly SourceView[],
  paths: readonly string[],
  verified?: VerifiedInputs,
): Promise<(Difference & { view: SourceView }) | undefined> {
  if (!isFolder(run.folder)) throw folderGone(run.folder);
  for (const view of views) {
    for (const frozen of paths.flatMap((path) => run.inputs.get(path) ?? [])) {
      if (verified?.isVerified(view, frozen.path)) continue;
      const difference = differenceOf(frozen, await view.scanner.input(frozen.path), ledger.store.blobs);
      if (difference) return { ...difference, view };
      verified?.markVerified(view, frozen.path);
    }
  }
  return undefined;
}

function alteredInput(difference: Difference, remedy: string): TritiumError {
  return new TritiumError('altered', `the input ${describeDifference(difference)}; ${remedy}`);
}

/** Why the run cannot do without a file of the working tree, as the start of a remedy. */
function uncopiedNote({ run, ledger }: RunContext, { path }: Difference): string | undefined {
  const { reason } = storedSources(run, ledger.store.blobs.json)?.uncopiedAt(posix.join(path)) ?? {};
  if (reason === undefined) return undefined;
  return {
    size: 'it is too large to have a stored copy, so ',
    secret: 'a secret file has no stored copy, so ',
    junk: '',
    own: '',
  }[reason];
}

/** Throws unless a launch that reads through these views would get the frozen inputs. */
export async function checkInputs(
  context: RunContext,
  { views }: { views: readonly SourceView[] },
  paths: readonly string[],
  verified?: VerifiedInputs,
): Promise<void> {
  const { run, plan } = context;
  const difference = await inspectInputs(context, views, paths, verified);
  if (!difference) return;
  const { origin, why = 'it has no copies' } = difference.view;
  if (origin !== undefined) {
    throw alteredInput(
      difference,
      `that is in ${origin}, where this checkout came from, and the next stage may still read there (${why}); change that, or if nothing leads there, delete ${originMarker(workingTree(run, plan))} and start again with --fresh`,
    );
  }
  const note = uncopiedNote(context, difference);
  const isHoldout = plan.holdouts?.some((holdout) => contains(holdout, difference.path));
  if (note !== undefined || isHoldout || !policyOf(plan).mountsCopies || run.manifests.length === 0)
    throw alteredInput(difference, `${note ?? ''}${acceptanceRemedy(run, plan)}`);
  const isInWorkingTree =
    !plan.own_folder &&
    difference.view.scanner.rootOf('input', difference.path) ===
      joinUnnormalised(run.folder, difference.path);
  if (difference.view.isCopy && isInWorkingTree)
    throw alteredInput(difference, `no copy can be mounted over that, so ${acceptanceRemedy(run, plan)}`);
  if (difference.view.isCopy) {
    throw new TritiumError(
      'altered',
      `the run's copy of ${describeDifference(difference)}; repeat the command, which restores the copies and keeps what was changed`,
    );
  }
  const ownFolder = plan.own_folder ? '' : ', and a run with --as works on copies anywhere';
  throw alteredInput(
    difference,
    `the next stage has to read the working tree (${why}), so ${acceptanceRemedy(run, plan)}; \`tritium checkout ${run.id} --output DIR\` gives the frozen files${ownFolder}`,
  );
}

/** Throws unless the working tree has the frozen inputs, and returns what it measured. */
export async function checkWorkingTree(context: RunContext): Promise<MeasuredInputs> {
  const { run, plan, ledger, workingTreeScanner } = context;
  if (!isFolder(run.folder)) throw folderGone(run.folder);
  const inputs = new Map<string, Measured>();
  for (const frozen of liveInputs(run)) {
    const measured = await workingTreeScanner.input(frozen.path);
    const difference = differenceOf(frozen, measured, ledger.store.blobs);
    if (measured) inputs.set(frozen.path, measured);
    if (!difference) continue;
    const note = uncopiedNote(context, difference);
    const remedy = note === undefined ? movedOnRemedy(run, plan) : note + acceptanceRemedy(run, plan);
    throw alteredInput(difference, remedy);
  }
  return inputs;
}

/** The first file of an input that differs in the working tree, and has no stored copy to stand in for it. */
export async function inspectUncopied(context: RunContext, input: Evidence): Promise<Difference | undefined> {
  const { run, ledger, workingTreeScanner } = context;
  const { blobs } = ledger.store;
  const stored = storedSources(run, blobs.json);
  const root = posix.join(input.path);
  const isInside = ({ path }: { path: string }): boolean => root === '.' || overlap(root, path);
  if (stored && !stored.manifest.uncopied.some(isInside)) return undefined;
  const measured = await workingTreeScanner.input(input.path);
  const first = differenceOf(input, measured, blobs);
  if (!first || !stored || stored.uncopiedAt(root)) return first;
  if (input.kind !== 'folder') return undefined;
  return changedFiles(blobs.listing(input.digest), measured?.listing ?? [])
    .map((file) => ({ ...file, path: posix.join(root, file.path) }))
    .find(({ path }) => stored.uncopiedAt(path) && !hasJunkName(path));
}

/** Measures a sealed output, and records an event if it has been altered or restored. */
export async function inspectOutput(
  { run, scanner, ledger }: RunContext,
  output: SealedOutput,
): Promise<Difference | undefined> {
  const measured = await scanner.output(output.path);
  const { path, digest, stage } = output;
  const stillSealed = run.stages
    .get(stage)
    ?.outputs.some((each) => each.path === path && each.digest === digest);
  if (!stillSealed || !ownsItsFiles(run)) return undefined;
  const difference = differenceOf(output, measured, ledger.store.blobs);
  if (difference && !run.altered.has(path)) {
    ledger.append(run, [
      { type: 'evidence.altered', data: { path, expected: digest, found: measured?.digest ?? null } },
    ]);
    ledger.anchor();
  } else if (!difference && run.altered.has(path)) {
    ledger.append(run, [{ type: 'evidence.restored', data: { path } }]);
  }
  return difference;
}

/** The first of a stage's inputs, or of its upstream outputs, that differs from the ledger. */
export async function inspectSources(
  context: RunContext,
  views: readonly SourceView[],
  stage: FrozenStage,
  verified?: VerifiedInputs,
): Promise<Difference | undefined> {
  const found = await inspectInputs(context, views, stage.inputs, verified);
  let difference: Difference | undefined = found && { ...found, path: viewPath(found.view, found.path) };
  for (const output of sealedOutputs(context.run, upstreamOf(context.plan, stage)))
    difference ??= await inspectOutput(context, output);
  return difference;
}

export async function checkOutputs(context: RunContext, outputs: readonly SealedOutput[]): Promise<void> {
  for (const output of outputs) {
    const difference = await inspectOutput(context, output);
    if (difference) {
      const what = `stage ${output.stage}'s sealed output ${describeDifference(difference)}`;
      throw new TritiumError('altered', `${what}; ${acceptanceRemedy(context.run, context.plan)}`);
    }
  }
}

/** Checks all that the run has no stored copy of, before a resume changes anything and before the run completes. */
export async function checkRun(context: RunContext): Promise<void> {
  const { run, plan, ledger } = context;
  if (!isFolder(run.folder)) throw folderGone(run.folder);
  for (const input of liveInputs(run)) {
    const difference = await inspectUncopied(context, input);
    if (difference)
      throw alteredInput(
        difference,
        `${uncopiedNote(context, difference) ?? ''}${acceptanceRemedy(run, plan)}`,
      );
  }
  await checkOutputs(context, sealedOutputs(run));
  const [problem] =
    context.recipes.get(run.recipe)?.validate?.(ledger.store.history(run, ledger.head.seq)) ?? [];
  if (problem !== undefined) {
    throw new TritiumError(
      'altered',
      `the history of run ${run.id} is inconsistent: ${problem}; start again with --fresh`,
    );
  }
}
