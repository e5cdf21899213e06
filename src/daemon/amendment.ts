/** What has changed since a run was frozen, and which of its work that voids. */
import { basename } from 'node:path';
import { TritiumError } from '../events/errors.js';
import type { Submission } from '../events/frozen-plan.js';
import type { Evidence } from '../events/values.js';
import type { Blobs } from '../ledger/blobs.js';
import { changedFiles, describeDifference, Surveyor } from '../ledger/comparison.js';
import { affectedStages, planChanges } from '../plan/amendment.js';
import { keepingShell } from '../plan/shell.js';
import { entryExists, joinUntidied } from '../platform/paths.js';
import { sealedOutputs } from '../projections/evidence.js';
import { stageState } from '../projections/rules.js';
import type { RunState } from '../projections/state.js';
import type { RunContext } from './context.js';
import { inspectOutput, measureInputs } from './integrity.js';

/** The two listings hold the rest. */
const MOST_FILES_NAMED = 8;

export interface Assessment {
  readonly submission: Submission;
  /** The inputs that are new or have another digest. */
  readonly changed: Evidence[];
  readonly changes: string[];
  readonly reset: string[];
}

function inputChange(blobs: Blobs, before: Evidence | undefined, after: Evidence): string {
  const digests = `the input ${after.path} went from ${before?.digest ?? 'nothing'} to ${after.digest}`;
  if (before?.kind !== 'folder' || after.kind !== 'folder') return digests;
  const files = changedFiles(blobs.text(before.digest), blobs.text(after.digest));
  const named = files
    .slice(0, MOST_FILES_NAMED)
    .map(
      ({ path, expected, found }) =>
        `${path} ${found === null ? 'removed' : expected === null ? 'added' : 'changed'}`,
    );
  if (files.length > named.length) named.push(`and ${files.length - named.length} more`);
  return `${digests} (${named.join(', ')})`;
}

async function alteredOutputs(context: RunContext): Promise<{ stage: string; change: string }[]> {
  const altered = [];
  for (const output of sealedOutputs(context.run)) {
    const difference = await inspectOutput(context, output);
    if (difference)
      altered.push({ stage: output.stage, change: `the sealed output ${describeDifference(difference)}` });
  }
  return altered;
}

function choicesAfterLooks(run: RunState, reset: readonly string[]): string[] {
  const seen = [...new Set(run.looks.map(({ path }) => path))].join(', ');
  return reset
    .filter((name) => seen !== '' && stageState(run, name).selection !== null)
    .map((name) => `the selection ${name} is undone after this run has seen the holdout ${seen}`);
}

/** Moving a folder is no amendment of its run's name. */
function isNamedAfterFolder({ plan, folder }: Submission): boolean {
  return plan.recipe !== null || plan.name === basename(folder);
}

export async function assessAmendment(context: RunContext, submitted: Submission): Promise<Assessment> {
  const { run, ledger, cache, plan: before } = context;
  const after = {
    ...keepingShell(before, submitted.plan),
    name: isNamedAfterFolder(submitted) ? before.name : submitted.plan.name,
  };
  const submission = { ...submitted, plan: after };
  const pruned = after.inputs.find(
    (path) => run.pruned.inputs.has(path) && !entryExists(joinUntidied(run.folder, path)),
  );
  if (pruned !== undefined) {
    throw new TritiumError(
      'input',
      `the input ${pruned} was pruned by \`tritium gc\`; make it again before you amend run ${run.id}`,
    );
  }
  const surveyor = new Surveyor(run.folder, after.ignore, cache, { run, blobs: ledger.store.blobs });
  const inputs = await measureInputs(ledger, surveyor, after.inputs);
  const changed = inputs.filter(({ path, digest }) => run.inputs.get(path)?.digest !== digest);
  const altered = await alteredOutputs(context);
  const changes = [
    ...planChanges(before, after),
    ...changed.map((input) => inputChange(ledger.store.blobs, run.inputs.get(input.path), input)),
    ...altered.map(({ change }) => change),
  ];
  const affected = affectedStages(before, after, {
    changedInputs: new Set(changed.map(({ path }) => path)),
    alteredStages: new Set(altered.map(({ stage }) => stage)),
  });
  const reset = affected.filter((name) => stageState(run, name).launches > 0);
  changes.unshift(...choicesAfterLooks(run, reset));
  return { submission, changed, changes, reset };
}
