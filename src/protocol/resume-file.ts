import type { FrozenPlan, FrozenStage } from '../events/frozen-plan.js';
import type { ResumeFile, StageMemory } from '../events/spool.js';
import type { Ledger } from '../ledger/ledger.js';
import type { EventStore } from '../ledger/store.js';
import { countLooks, frozenHoldouts } from '../projections/run/looks.js';
import { oncePerPlan, stageState } from '../projections/run/rules.js';
import type { RunState } from '../projections/run/state.js';

/** A stage's live checkpoints and records. */
export function readStageMemory(
  store: Pick<EventStore, 'records'>,
  run: RunState,
  name: string,
): StageMemory {
  const { checkpoints, recordsAfter, voidRecords } = stageState(run, name);
  const records = [];
  for (const { data, seq } of recordsAfter === null ? [] : store.records(run.id, recordsAfter)) {
    if (data.stage === name && !voidRecords.some(({ after, through }) => seq > after && seq <= through))
      records.push({ kind: data.kind, data: data.data });
  }
  return { checkpoints: checkpoints.map(({ step, files }) => ({ step, files })), records };
}

const stagesThatKeep = oncePerPlan(({ stages }) => stages.filter(({ keep }) => keep.length > 0));

/** Builds the resume file: all that a stage needs from the ledger to continue where it left off. */
export function buildResumeFile(
  { run, plan, ledger }: { run: RunState; plan: FrozenPlan; ledger: Ledger },
  stage: FrozenStage,
): ResumeFile {
  return {
    version: 1,
    run: run.id,
    folder: run.folder,
    stage: stage.name,
    attempt: run.attempts.length,
    attempts: run.attempts.map(({ attempt, version }) => ({ attempt, version })),
    params: plan.params,
    // All that such a stage creates stays in place.
    keep: stage.collects ? ['.', ...stage.keep] : stage.keep,
    others_keep: stagesThatKeep(plan)
      .filter(({ name }) => name !== stage.name && stageState(run, name).launches > 0)
      .flatMap(({ keep }) => keep),
    inputs: stage.inputs.flatMap((path) => run.inputs.get(path) ?? []),
    holdouts: frozenHoldouts(run, plan).map((holdout) => ({
      path: holdout.path,
      digest: holdout.digest,
      ...countLooks(ledger.state, [holdout], ledger.store.blobs.json),
    })),
    ...readStageMemory(ledger.store, run, stage.name),
    needs: Object.fromEntries(
      stage.needs
        .filter((name) => !stageState(run, name).passedOver)
        .map((name) => [
          name,
          { ...readStageMemory(ledger.store, run, name), outputs: stageState(run, name).outputs },
        ]),
    ),
  };
}
