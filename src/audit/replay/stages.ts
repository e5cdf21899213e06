/** Redoes the stages of a plan that are marked `deterministic`, and compares their outputs. */
import { resolve } from 'node:path';
import type { LedgerReader } from '../../client/ledger-reader.js';
import { TritiumError } from '../../errors.js';
import type { EnvironmentRecord } from '../../events/environment.js';
import type { FrozenStage, Submission } from '../../events/frozen-plan.js';
import { differenceOf, EvidenceScanner } from '../../evidence/comparison.js';
import { suggest } from '../../formats/suggest.js';
import { chosenValues } from '../../plan/freeze-select.js';
import { fill, fillCommand, type Lookup } from '../../plan/templates.js';
import { contains } from '../../platform/files/paths.js';
import { thisMachine } from '../../platform/hardware.js';
import { sealedOutputs } from '../../projections/run/evidence.js';
import { stageState } from '../../projections/run/rules.js';
import { atMostLines, softwareDifferences } from '../../scheduler/environment.js';
import {
  replaySubmission,
  type Comparison,
  type RecordedRun,
  type Reexecution,
  type Workplace,
} from './reexecution.js';

/** Substitutes the choices of the `select` stages, which are not run again. */
function withChoices({ run, plan }: RecordedRun, stage: FrozenStage): FrozenStage {
  const chosen = new Map(chosenValues(run, plan));
  const lookup: Lookup = (name) => chosen.get(name);
  const env = Object.entries(stage.env).map(
    ([name, value]) => [name, fill(value, lookup, { last: false })] as const,
  );
  return {
    ...stage,
    run: fillCommand(stage.run, lookup, false),
    check: stage.check === null ? null : fillCommand(stage.check, lookup, false),
    env: Object.fromEntries(env),
  };
}

function stageSubmission(
  original: RecordedRun,
  stage: FrozenStage,
  { folder, inside, root }: Workplace,
): Submission {
  const { plan } = original;
  const outside = stage.outputs
    .map(({ path }) => resolve(folder, path))
    .filter((path) => !contains(folder, path));
  const escaping = outside.find((path) => !contains(root, path));
  if (escaping !== undefined)
    throw new TritiumError('unestablished', `${escaping} would be written outside ${root}`);
  const alone: FrozenStage = {
    ...withChoices(original, stage),
    needs: [],
    inputs: [],
    reserve_ms: 0,
    retries: 0,
    every_attempt: false,
    lane: null,
  };
  delete alone.optional;
  return replaySubmission(inside, alone, {
    ...(plan.shell && { shell: plan.shell }),
    services: plan.services.filter(({ name }) => stage.uses.includes(name)),
    // Only a recipe may write outside its folder, as an export does.
    recipe: outside.length > 0 ? plan.recipe : null,
  });
}

/** The same conditions are the same machine and, if the run recorded them, the same Python, packages and driver. */
function otherConditions(
  { run, store }: RecordedRun,
  stage: FrozenStage,
  here?: EnvironmentRecord,
): string | null {
  const { lastAttempt } = stageState(run, stage.name);
  const then = run.attempts[(lastAttempt ?? 0) - 1];
  const now = thisMachine();
  if (then?.host !== now.host || then.processor !== now.processor)
    return `it ran on ${String(then?.host)} (${String(then?.processor)}), and this is ${now.host} (${now.processor})`;
  const recorded = run.environments.findLast(({ attempt }) => attempt === lastAttempt);
  if (!recorded || !here) return null;
  const differences = softwareDifferences(store.blobs.json(recorded.environment) as EnvironmentRecord, here);
  return differences.length > 0
    ? `its environment has changed: ${atMostLines(differences).join(', ')}`
    : null;
}

function replayEnvironment(again: LedgerReader, id: string): EnvironmentRecord | undefined {
  const digest = again.statusOf(id).environment?.digest;
  return digest === undefined ? undefined : (JSON.parse(again.blob(digest)) as EnvironmentRecord);
}

async function compare(
  original: RecordedRun,
  stage: FrozenStage,
  folder: string,
  here?: EnvironmentRecord,
): Promise<Comparison> {
  const { run, store } = original;
  const outputs = sealedOutputs(run, [stage.name]);
  const scanner = new EvidenceScanner(folder, [], undefined, { run, blobs: store.blobs });
  const differences = [];
  for (const output of outputs) {
    const difference = differenceOf(output, await scanner.output(output.path), store.blobs);
    if (!difference) continue;
    const { path, found, expected } = difference;
    differences.push(
      `${path} came out as ${found ?? 'nothing'}, but the ledger has ${expected ?? 'nothing'}`,
    );
  }
  return { compared: outputs.length, differences, other_conditions: otherConditions(original, stage, here) };
}

/**
 * Lists the stages marked `deterministic` to run again, on copies of their inputs and of what earlier stages sealed.
 * `wanted` picks them by name (`train` includes `train[64]`). Without it, all are listed.
 */
export function stageReexecutions(original: RecordedRun, wanted: string | undefined): Reexecution[] {
  const { run, plan } = original;
  const named = plan.stages.filter(
    ({ name }) => wanted === undefined || name === wanted || name.startsWith(`${wanted}[`),
  );
  if (wanted !== undefined && named.length === 0) {
    const names = plan.stages.map(({ name }) => name);
    throw new TritiumError('input', `run ${run.id} has no stage ${wanted}; ${suggest(wanted, names)}`);
  }
  const sealed = named.filter(
    ({ name, deterministic }) => deterministic && sealedOutputs(run, [name]).length > 0,
  );
  const stages = sealed.filter(({ name }) => stageState(run, name).parts.length === 0);
  if (stages.length === 0) {
    const message = sealed[0]
      ? `an amendment kept work of stage ${sealed[0].name} that other code or inputs made, so running it again would show nothing`
      : `${wanted === undefined ? `no stage of run ${run.id} is` : `${wanted} is not`} marked \`deterministic: true\` and sealed with outputs, so there is nothing to compare; only a run whose plan marks a stage so can be replayed`;
    throw new TritiumError('unestablished', message);
  }
  return stages.map((stage) => ({
    what: `stage ${stage.name}`,
    stage: withChoices(original, stage),
    remakesOutputs: true,
    submissionIn: (place) => Promise.resolve(stageSubmission(original, stage, place)),
    compare: (again, id, folder) => compare(original, stage, folder, replayEnvironment(again, id)),
  }));
}
