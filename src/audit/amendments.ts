/** An amendment must void every stage that its changes can affect, or old work would pass for the new plan's. */
import type { LedgerEvent } from '../events/vocabulary.js';
import type { BlobSource } from '../ledger/blobs.js';
import { affectedStages } from '../plan/amendment.js';
import { demand, planOf, stageState } from '../projections/rules.js';
import type { LedgerState } from '../projections/state.js';

/** The checker sees each event before it is folded. */
export function amendmentChecker(blobs: BlobSource): (event: LedgerEvent, state: LedgerState) => void {
  const changedByRun = new Map<string, Set<string>>();
  return ({ type, data, run: id }, state) => {
    if (type !== 'input.frozen' && type !== 'run.amended') return;
    const run = state.runs.get(id ?? '');
    if (!run || run.attempts.length === 0) return;
    const changedInputs = changedByRun.get(run.id) ?? new Set();
    if (type === 'input.frozen') return void changedByRun.set(run.id, changedInputs.add(data.path));
    changedByRun.delete(run.id);
    const [before, after] = [planOf(run, blobs.json), planOf(data, blobs.json)];
    const affected = affectedStages(before, after, { changedInputs, alteredStages: new Set() });
    const kept = affected.find((name) => stageState(run, name).launches > 0);
    demand(kept === undefined, `the amendment affects ${String(kept)}, but keeps its work`);
  };
}
