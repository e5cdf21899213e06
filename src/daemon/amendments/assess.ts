/** What has changed since a run was frozen, and which of its work that voids, keeps or restores. */
import { basename } from 'node:path';
import { TritiumError } from '../../errors.js';
import type { Submission } from '../../events/frozen-plan.js';
import type { Evidence } from '../../events/values.js';
import { changedFiles, describeDifference, Surveyor } from '../../evidence/comparison.js';
import type { Blobs } from '../../ledger/blobs.js';
import { launchText, refuseCredentials } from '../../plan/credentials.js';
import { keepingShell } from '../../plan/shell/shell.js';
import { entryExists, joinUntidied } from '../../platform/files/paths.js';
import { isWhollyKept } from '../../projections/run/amended-work.js';
import { changedText, doubtCause, stagesInDoubt } from '../../projections/run/doubt.js';
import { sealedOutputs } from '../../projections/run/evidence.js';
import { policyOf } from '../../projections/run/policy.js';
import { stageState } from '../../projections/run/rules.js';
import type { RunState } from '../../projections/run/state.js';
import type { Environment } from '../../protocol/environment.js';
import { affectedStages, hasSameBasis, planChanges, type Prospect } from '../../scheduler/amendment.js';
import { carriedTermChanges } from '../../scheduler/requests/terms.js';
import type { RunContext } from '../context.js';
import { inspectOutput, measureInputs } from '../integrity/checks.js';
import { cannotKeep, stagesToKeep } from './keep.js';
import { stagesWithBetterWork } from './restore.js';

/** The two listings hold the rest. */
const MOST_FILES_NAMED = 8;

export interface Assessment {
  readonly submission: Submission;
  /** The inputs that are new or have another digest. */
  readonly changed: Evidence[];
  readonly changes: string[];
  readonly inputs: Evidence[];
  readonly reset: string[];
  /** The stages that keep their work although it is affected or in doubt. */
  readonly kept: string[];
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
  return !policyOf(plan).hasPlanFile || plan.name === basename(folder);
}

/** Work that was kept through a change, and has not gone on since, needs no new leave when the change is undone. */
function isAsWhenKept({ run, ledger }: RunContext, name: string, prospect: Prospect): boolean {
  const stage = stageState(run, name);
  const part = stage.parts.at(-1);
  return (
    part !== undefined && isWhollyKept(stage) && hasSameBasis(name, part, prospect, ledger.store.blobs.json)
  );
}

/** `keep` names the stages that are to keep their work. `variables` has the values of the plan's `secrets`. */
export async function assessAmendment(
  context: RunContext,
  submitted: Submission,
  keep: readonly string[],
  variables: Environment,
): Promise<Assessment> {
  const { run, ledger, cache, plan: before } = context;
  const stored = `${ledger.store.blobs.text(run.sourceDigest)}\n${launchText(before)}`;
  refuseCredentials(submitted, { stored, variables });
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
  const asked = await stagesToKeep(context, after, keep);
  const prospect = {
    plan: after,
    inputs: new Map(inputs.map((input) => [input.path, input])),
    stages: run.stages,
  };
  const doubted = stagesInDoubt(run).filter(({ name }) => asked.has(name));
  const kept = new Set(doubted.map(({ name }) => name));
  const affected = affectedStages(before, after, {
    changedInputs: new Set(changed.map(({ path }) => path)),
    alteredStages: new Set(altered.map(({ stage }) => stage)),
    isKept(name, needsStand) {
      if (!asked.has(name) && !(needsStand && isAsWhenKept(context, name, prospect))) return false;
      if (!policyOf(before).keepsWorkAcrossChanges)
        throw cannotKeep(
          name,
          `the ${String(before.recipe)} recipe cannot go on from other settings or inputs; undo the change, or leave out --keep`,
        );
      kept.add(name);
      return true;
    },
  });
  const isUnchanged = changes.length === 0 && asked.size === 0;
  const returning = isUnchanged ? await stagesWithBetterWork(context) : [];
  changes.push(
    ...returning.map(
      (name) => `stage ${name} goes back to the work that it once finished for this plan and these inputs`,
    ),
  );
  const reset = [...affected, ...returning].filter((name) => stageState(run, name).launches > 0);
  changes.unshift(
    ...choicesAfterLooks(run, reset),
    ...carriedTermChanges(run, before, after),
    ...doubted.map(({ name, doubt }) =>
      doubt.exit
        ? `what stage ${name} wrote is accepted, although ${doubtCause(doubt.paths, doubt.exit.reason, 'it')}`
        : `what stage ${name} wrote after ${changedText(doubt.paths)} changed is accepted`,
    ),
  );
  return {
    submission,
    changed,
    changes,
    inputs,
    reset,
    kept: [...run.stages.keys()].filter((name) => kept.has(name)),
  };
}
