/** An amendment must void every stage that it can affect, or say that it keeps it. Old work must not pass for the new plan's. */
import type { LedgerEvent } from '../events/vocabulary.js';
import type { BlobSource } from '../ledger/blobs.js';
import { basesOf } from '../projections/run/amended-work.js';
import { policyOf } from '../projections/run/policy.js';
import { demand, planOf, stageState } from '../projections/run/rules.js';
import type { LedgerState, RunState } from '../projections/run/state.js';
import { affectedStages, hasSameBasis, obstacleToKeeping } from '../scheduler/amendment.js';

/** The events of an amendment that come before its `run.amended`. */
interface Pending {
  readonly changedInputs: Set<string>;
  readonly kept: Set<string>;
}

function checkAmendment(
  run: RunState,
  event: LedgerEvent<'run.amended'>,
  { changedInputs, kept }: Pending,
  blobs: BlobSource,
): void {
  const [before, after] = [planOf(run, blobs.json), planOf(event.data, blobs.json)];
  for (const name of kept) {
    const obstacle = obstacleToKeeping(before, after, name, stageState(run, name).state === 'sealed');
    demand(obstacle === undefined, `the amendment keeps ${name}, but ${String(obstacle)}`);
  }
  const isKept = (name: string): boolean => kept.has(name) && policyOf(before).keepsWorkAcrossChanges;
  const affected = affectedStages(before, after, { changedInputs, alteredStages: new Set(), isKept });
  const standing = affected.find((name) => stageState(run, name).launches > 0);
  demand(standing === undefined, `the amendment affects ${String(standing)}, but keeps its work`);
}

function checkRestoration(run: RunState, { data }: LedgerEvent<'stage.restored'>, blobs: BlobSource): void {
  const voided = run.voided.find(({ seq, stage }) => seq === data.reset && stage.name === data.stage);
  const present = { plan: planOf(run, blobs.json), inputs: run.inputs, stages: run.stages };
  demand(
    voided && basesOf(voided).some((basis) => hasSameBasis(data.stage, basis, present, blobs.json)),
    `the restored work of ${data.stage} was not made from the present plan and inputs`,
  );
}

/** The checker sees each event before it is folded. */
export function amendmentChecker(blobs: BlobSource): (event: LedgerEvent, state: LedgerState) => void {
  const pendingByRun = new Map<string, Pending>();
  return (event, state) => {
    const { type } = event;
    if (
      type !== 'input.frozen' &&
      type !== 'stage.kept' &&
      type !== 'run.amended' &&
      type !== 'stage.restored'
    )
      return;
    const run = state.runs.get(event.run ?? '');
    if (!run || run.attempts.length === 0) return;
    if (event.type === 'stage.restored') return checkRestoration(run, event, blobs);
    const pending = pendingByRun.get(run.id) ?? { changedInputs: new Set(), kept: new Set() };
    pendingByRun.set(run.id, pending);
    if (event.type === 'input.frozen') pending.changedInputs.add(event.data.path);
    if (event.type === 'stage.kept') pending.kept.add(event.data.stage);
    if (event.type !== 'run.amended') return;
    pendingByRun.delete(run.id);
    checkAmendment(run, event, pending, blobs);
  };
}
