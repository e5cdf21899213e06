/** Checks that an amendment resets or explicitly keeps each stage it affects, so old work cannot pass for new. */
import type { LedgerEvent } from '../../events/vocabulary.js';
import type { BlobSource } from '../../ledger/blobs.js';
import { restorableBases } from '../../projections/run/amended-work.js';
import { policyOf } from '../../projections/run/policy.js';
import { assertLegal, planOf, stageState } from '../../projections/run/rules.js';
import { hasWork, type LedgerState, type RunState } from '../../projections/run/state.js';
import { affectedStages, hasSameBasis, obstacleToKeeping } from '../../scheduler/amendment.js';

const AMENDMENT_EVENTS = new Set(['input.frozen', 'stage.kept', 'run.amended', 'stage.restored']);

/** What an amendment records before its `run.amended` event. */
interface PendingAmendment {
  readonly changedInputs: Set<string>;
  readonly kept: Set<string>;
}

function checkAmendment(
  run: RunState,
  event: LedgerEvent<'run.amended'>,
  { changedInputs, kept }: PendingAmendment,
  blobs: BlobSource,
): void {
  const [before, after] = [planOf(run, blobs.json), planOf(event.data, blobs.json)];
  for (const name of kept) {
    const obstacle = obstacleToKeeping(before, after, name, stageState(run, name).state === 'sealed');
    assertLegal(obstacle === undefined, `the amendment keeps ${name}, but ${String(obstacle)}`);
  }
  const isKept = (name: string): boolean => kept.has(name) && policyOf(before).keepsWorkAcrossChanges;
  const affected = affectedStages(before, after, { changedInputs, alteredStages: new Set(), isKept });
  const notReset = affected.find((name) => hasWork(stageState(run, name)));
  assertLegal(notReset === undefined, `the amendment affects ${String(notReset)}, but keeps its work`);
}

function checkRestoration(run: RunState, { data }: LedgerEvent<'stage.restored'>, blobs: BlobSource): void {
  const voided = run.voided.find(({ seq, stage }) => seq === data.reset && stage.name === data.stage);
  const present = { plan: planOf(run, blobs.json), inputs: run.inputs, stages: run.stages };
  assertLegal(
    voided && restorableBases(voided).some((basis) => hasSameBasis(data.stage, basis, present, blobs.json)),
    `the restored work of ${data.stage} was not made from the present plan and inputs`,
  );
}

/** Returns a check to call on each event before it is folded. */
export function amendmentChecker(blobs: BlobSource): (event: LedgerEvent, state: LedgerState) => void {
  const pendingByRun = new Map<string, PendingAmendment>();
  return (event, state) => {
    const { type, data } = event;
    if (!AMENDMENT_EVENTS.has(type)) return;
    const run = state.runs.get(event.run ?? '');
    if (!run || run.attempts.length === 0) return;
    if (type === 'stage.restored') return checkRestoration(run, event, blobs);
    const pending = pendingByRun.get(run.id) ?? { changedInputs: new Set(), kept: new Set() };
    pendingByRun.set(run.id, pending);
    if (type === 'input.frozen') pending.changedInputs.add(data.path);
    if (type === 'stage.kept') pending.kept.add(data.stage);
    if (type !== 'run.amended') return;
    pendingByRun.delete(run.id);
    checkAmendment(run, event, pending, blobs);
  };
}
