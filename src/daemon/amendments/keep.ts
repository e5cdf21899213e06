/** Which stages keep their work through an amendment that affects them. */
import { TritiumError } from '../../errors.js';
import type { FrozenPlan } from '../../events/frozen-plan.js';
import { describeDifference, differenceOf } from '../../evidence/comparison.js';
import { suggest } from '../../formats/suggest.js';
import { isVacant } from '../../platform/files/move.js';
import { joinUnnormalised } from '../../platform/files/paths.js';
import { finishedOutputs } from '../../projections/run/amended-work.js';
import { ancestorsOf, plannedStage, stageState } from '../../projections/run/rules.js';
import { hasWork } from '../../projections/run/state.js';
import { obstacleToKeeping } from '../../scheduler/amendment.js';
import { cannotKeep } from '../../scheduler/requests/amend.js';
import type { RunContext } from '../context.js';
import { keptPaths } from '../sources/created.js';

/** Whether the stage has a seal, or anything that its next launch would resume from. */
export function hasWorkToLose(context: RunContext, name: string): boolean {
  const { run, plan } = context;
  const { state, launches, doubt, checkpoints, recordsAfter } = stageState(run, name);
  const stage = plannedStage(plan, name);
  const published = stage.outputs.flatMap(({ path, atomic }) => (atomic ? [path] : []));
  const inPlace = [...keptPaths(context, stage), ...published];
  const hasFiles = launches > 0 && inPlace.some((path) => !isVacant(joinUnnormalised(run.folder, path)));
  return state === 'sealed' || doubt !== null || checkpoints.length > 0 || recordsAfter !== null || hasFiles;
}

/**
 * The stages that must be kept along with this one: a finished stage's ancestors, or the stages that share an
 * unfinished one's `keep` paths, since resetting those would clear the paths.
 */
function stagesKeptWith({ run, plan }: RunContext, name: string): string[] {
  const stage = plannedStage(plan, name);
  const isFinished = finishedOutputs(stageState(run, name)) !== undefined;
  const companions = isFinished
    ? ancestorsOf(plan, stage)
    : plan.stages.filter(({ keep }) => keep.some((path) => stage.keep.includes(path)));
  const states = companions.map((each) => stageState(run, each.name));
  // Finished work owes nothing to a stage that it did without.
  return states.filter((each) => hasWork(each) && !(each.passedOver && isFinished)).map((each) => each.name);
}

/** Expands one `--keep` argument to the stages that have work to keep. `train` stands for all of `train[…]`. */
function namedStages(context: RunContext, asked: string): string[] {
  const { run } = context;
  const names = [...run.stages.keys()];
  const named = names.filter((name) => name === asked || name.startsWith(`${asked}[`));
  if (named.length === 0)
    throw new TritiumError('input', `run ${run.id} has no stage ${asked}; ${suggest(asked, names)}`);
  const withWork = named.filter((name) => hasWorkToLose(context, name));
  if (withWork.length > 0) return withWork;
  const wasVoided = named.some(
    (name) => !hasWork(stageState(run, name)) && run.voided.some(({ stage }) => stage.name === name),
  );
  // `status` suggests --keep for any one-line run, without looking whether it has left files.
  if (context.plan.one_line && !wasVoided) return [];
  throw cannotKeep(
    asked,
    wasVoided
      ? 'an amendment has voided its work; put the plan and inputs back and amend, which restores it, and then amend again with --keep'
      : 'it has no seal, checkpoint or file under `keep`, and any output of a launch that failed is in recovery/; leave out --keep',
  );
}

/** The stages that the user named, and those that must be kept with them. */
export async function stagesToKeep(
  context: RunContext,
  after: FrozenPlan,
  asked: readonly string[],
): Promise<Set<string>> {
  const { run, plan, ledger, scanner } = context;
  const kept = new Set(asked.flatMap((name) => namedStages(context, name)));
  for (const name of kept) for (const companion of stagesKeptWith(context, name)) kept.add(companion);
  for (const name of kept) {
    const outputs = finishedOutputs(stageState(run, name));
    const obstacle = obstacleToKeeping(plan, after, name, outputs !== undefined);
    if (obstacle !== undefined) throw cannotKeep(name, `${obstacle}; undo that, or leave out --keep`);
    for (const output of outputs ?? []) {
      const difference = differenceOf(output, await scanner.output(output.path, output), ledger.store.blobs);
      if (difference)
        throw cannotKeep(
          name,
          `its output ${describeDifference(difference)}; put it back, or leave out --keep`,
          'altered',
        );
    }
  }
  return kept;
}
