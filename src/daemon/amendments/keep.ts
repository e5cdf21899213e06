/** Which stages keep their work through an amendment that affects them. */
import { TritiumError } from '../../events/errors.js';
import type { FrozenPlan } from '../../events/frozen-plan.js';
import { suggest } from '../../formats/suggest.js';
import { describeDifference, differenceOf } from '../../ledger/comparison.js';
import { obstacleToKeeping } from '../../plan/amendment.js';
import { finishedOutputs } from '../../projections/amended-work.js';
import { ancestorsOf } from '../../projections/ancestry.js';
import { plannedStage, stageState } from '../../projections/rules.js';
import type { RunContext } from '../context.js';

export function cannotKeep(stage: string, why: string, kind: 'input' | 'altered' = 'input'): TritiumError {
  return new TritiumError(kind, `stage ${stage} cannot be kept: ${why}`);
}

/** `train` stands for all of `train[…]`. */
function namedStages({ run }: RunContext, asked: string): string[] {
  const names = [...run.stages.keys()];
  const named = names.filter((name) => name === asked || name.startsWith(`${asked}[`));
  if (named.length === 0)
    throw new TritiumError('input', `run ${run.id} has no stage ${asked}; ${suggest(asked, names)}`);
  const launched = named.filter((name) => stageState(run, name).launches > 0);
  if (launched.length === 0) throw cannotKeep(asked, 'it has not run since it was last reset; leave it out');
  return launched;
}

/** The stages that the user named, and the stages that a finished one of them was made from. */
export async function stagesToKeep(
  context: RunContext,
  after: FrozenPlan,
  asked: readonly string[],
): Promise<Set<string>> {
  const { run, plan, ledger, surveyor } = context;
  const kept = new Set(asked.flatMap((name) => namedStages(context, name)));
  for (const name of [...kept].filter((each) => finishedOutputs(stageState(run, each)))) {
    for (const { name: earlier } of ancestorsOf(plan, plannedStage(plan, name)))
      if (stageState(run, earlier).launches > 0) kept.add(earlier);
  }
  for (const name of kept) {
    const outputs = finishedOutputs(stageState(run, name));
    const obstacle = obstacleToKeeping(plan, after, name, outputs !== undefined);
    if (obstacle !== undefined) throw cannotKeep(name, `${obstacle}; undo that, or leave out --keep`);
    for (const output of outputs ?? []) {
      const difference = differenceOf(output, await surveyor.output(output.path, output), ledger.store.blobs);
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
