/** Compares a submitted plan and the files on disk with the ledger, for `decideAmendment`. It records no event. */
import { basename } from 'node:path';
import { isDeepStrictEqual as same } from 'node:util';
import { TritiumError } from '../../errors.js';
import type { FrozenPlan, Submission } from '../../events/frozen-plan.js';
import type { Evidence } from '../../events/values.js';
import { changedFiles, describeDifference, EvidenceScanner } from '../../evidence/comparison.js';
import { inputRules } from '../../evidence/filters/input-filter.js';
import type { Blobs } from '../../ledger/blobs.js';
import { launchText, refuseCredentials } from '../../plan/credentials.js';
import { entryExists, joinUnnormalised } from '../../platform/files/paths.js';
import { workingTree } from '../../platform/run-folder.js';
import { sealedOutputs } from '../../projections/run/evidence.js';
import { policyOf } from '../../projections/run/policy.js';
import type { Environment } from '../../protocol/environment.js';
import { affectedStages, keepingDefaults, planChanges } from '../../scheduler/amendment.js';
import type { AmendmentFacts } from '../../scheduler/requests/amend.js';
import { keepingPredecessors } from '../../scheduler/sweeps/members.js';
import type { RunContext } from '../context.js';
import { evidenceOf, inspectOutput } from '../integrity/checks.js';
import { measureInputs, type MeasuredInputs } from '../sources/freeze.js';
import { stagesToKeep } from './keep.js';
import { stagesWithBetterWork } from './restore.js';

/** Maximum number of changed files to name. The old and new listings have the full set. */
const MAX_FILES_NAMED = 8;

function describeInputChange(blobs: Blobs, before: Evidence | undefined, after: Evidence): string[] {
  if (before?.digest === after.digest) return [];
  const digests = `the input ${after.path} went from ${before?.digest ?? 'nothing'} to ${after.digest}`;
  if (before?.kind !== 'folder' || after.kind !== 'folder') return [digests];
  const files = changedFiles(blobs.listing(before.digest), blobs.listing(after.digest));
  const named = files
    .slice(0, MAX_FILES_NAMED)
    .map(
      ({ path, expected, found }) =>
        `${path} ${found === null ? 'removed' : expected === null ? 'added' : 'changed'}`,
    );
  if (files.length > named.length) named.push(`and ${files.length - named.length} more`);
  return [`${digests} (${named.join(', ')})`];
}

export interface AssessOptions {
  /** What the user gave to `--keep`. */
  readonly keep: readonly string[];
  /** The user's environment, which has the values of the plan's `secrets`. */
  readonly variables: Environment;
  /** The inputs stay as they were frozen, and are not measured. */
  readonly frozen?: boolean;
}

/** The run's inputs, for a plan that must select the same files. */
function unchangedInputs({ run, plan: before }: RunContext, plan: FrozenPlan): Evidence[] {
  const key = (['inputs', 'holdouts', 'filters', 'ignore'] as const).find(
    (each) => !same(before[each], plan[each]),
  );
  if (key === undefined) return plan.inputs.flatMap((path) => run.inputs.get(path) ?? []);
  throw new TritiumError(
    'input',
    `--frozen keeps the stored sources, but the plan now has other \`${key === 'filters' ? 'inputs' : key}\`; put that back, or leave out --frozen`,
  );
}

export async function gatherAmendmentFacts(
  context: RunContext,
  submission: Submission,
  { keep, variables, frozen }: AssessOptions,
): Promise<AmendmentFacts & { measured?: MeasuredInputs }> {
  const { run, ledger, cache, plan: before } = context;
  const { blobs } = ledger.store;
  refuseCredentials(submission, {
    stored: `${blobs.text(run.sourceDigest)}\n${launchText(before)}`,
    variables,
  });
  // A run that is named after its folder keeps its name when the folder moves.
  const { name } = submission.plan;
  const isNamedAfterFolder = !policyOf(submission.plan).hasPlanFile || name === basename(submission.folder);
  const submitted = {
    ...keepingDefaults(before, submission.plan),
    name: isNamedAfterFolder ? before.name : name,
  };
  const isSealed = (stage: string): boolean => run.stages.get(stage)?.state === 'sealed';
  const plan = keepingPredecessors(before, submitted, isSealed);
  const pruned = plan.inputs.find(
    (path) => run.pruned.inputs.has(path) && !entryExists(joinUnnormalised(run.folder, path)),
  );
  if (pruned !== undefined) {
    throw new TritiumError(
      'input',
      `the input ${pruned} was pruned by \`tritium gc\`; make it again before you amend run ${run.id}`,
    );
  }
  const scanner = new EvidenceScanner(
    workingTree(submission, plan),
    { ...inputRules(ledger.state, submission, plan), id: run.id, refreezes: true },
    cache,
    { run, blobs },
  );
  const measured = frozen ? undefined : await measureInputs(scanner, plan.inputs);
  const inputs = measured
    ? [...measured].map(([path, each]) => evidenceOf(ledger, path, each))
    : unchangedInputs(context, plan);
  const fileChanges = inputs.flatMap((input) =>
    describeInputChange(blobs, run.inputs.get(input.path), input),
  );
  const altered = new Set<string>();
  for (const output of sealedOutputs(run)) {
    const difference = await inspectOutput(context, output);
    if (!difference) continue;
    altered.add(output.stage);
    fileChanges.push(`the sealed output ${describeDifference(difference)}`);
  }
  const kept = await stagesToKeep(context, plan, keep);
  // A member that starts again does so in the order that the plan now gives.
  const changed = inputs.filter(({ path, digest }) => run.inputs.get(path)?.digest !== digest);
  const affected = new Set(
    affectedStages(before, plan, {
      changedInputs: new Set(changed.map(({ path }) => path)),
      alteredStages: altered,
      isKept: (stage) => kept.has(stage),
    }),
  );
  const amended = keepingPredecessors(before, submitted, (stage) => isSealed(stage) && !affected.has(stage));
  const differences = [...planChanges(before, amended), ...fileChanges];
  const returning = differences.length === 0 && kept.size === 0 ? await stagesWithBetterWork(context) : [];
  return { plan: amended, inputs, measured, differences, altered, keep: kept, returning };
}
