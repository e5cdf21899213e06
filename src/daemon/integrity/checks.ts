/** Compares a run's inputs and sealed outputs with their digests in the ledger. */
import { TritiumError } from '../../errors.js';
import type { FrozenStage } from '../../events/frozen-plan.js';
import type { Evidence } from '../../events/values.js';
import {
  describeDifference,
  differenceOf,
  type Difference,
  type EvidenceScanner,
} from '../../evidence/comparison.js';
import type { Ledger } from '../../ledger/ledger.js';
import type { Measured } from '../../platform/hashing/measure.js';
import { folderGone, isFolder } from '../../platform/run-folder.js';
import { upstreamOf } from '../../projections/run/ancestry.js';
import { liveInputs, sealedOutputs, type SealedOutput } from '../../projections/run/evidence.js';
import { ownsItsFiles } from '../../projections/run/state.js';
import { acceptanceRemedy } from '../../scheduler/amendment.js';
import type { RunContext } from '../context.js';

/** Turns a measurement into evidence, storing a folder's listing so that an event can refer to it. */
export function evidenceOf(
  ledger: Ledger,
  path: string,
  { digest, kind, bytes, listing }: Measured,
): Evidence {
  if (listing !== undefined) ledger.store.blobs.put(listing);
  return { path, digest, kind, bytes };
}

export async function measureInputs(
  ledger: Ledger,
  scanner: EvidenceScanner,
  paths: readonly string[],
): Promise<Evidence[]> {
  const inputs: Evidence[] = [];
  for (const path of paths) {
    const measured = await scanner.input(path);
    if (!measured)
      throw new TritiumError('input', `the input ${path} does not exist; create it, or correct the path`);
    inputs.push(evidenceOf(ledger, path, measured));
  }
  return inputs;
}

/** The first of these inputs that is not as it was frozen. */
async function inspectInputs(
  { run, scanner, ledger }: RunContext,
  paths: Iterable<string>,
): Promise<Difference | undefined> {
  if (!isFolder(run.folder)) throw folderGone(run.folder);
  for (const frozen of [...paths].flatMap((path) => run.inputs.get(path) ?? [])) {
    const difference = differenceOf(frozen, await scanner.input(frozen.path), ledger.store.blobs);
    if (difference) return difference;
  }
  return undefined;
}

export async function checkInputs(context: RunContext, paths: Iterable<string>): Promise<void> {
  const difference = await inspectInputs(context, paths);
  if (difference)
    throw new TritiumError(
      'altered',
      `the input ${describeDifference(difference)}; ${acceptanceRemedy(context.run, context.plan)}`,
    );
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
  stage: FrozenStage,
): Promise<Difference | undefined> {
  let difference = await inspectInputs(context, stage.inputs);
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

/** The full integrity check, made before a resume changes anything and before a run completes. */
export async function checkRun(context: RunContext): Promise<void> {
  const { run, ledger } = context;
  await checkInputs(
    context,
    liveInputs(run).map(({ path }) => path),
  );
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
