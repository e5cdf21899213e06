/** What an amendment does with a stage's work: it voids it, keeps it, or brings back work that an earlier one voided. */
import type { FrozenPlan } from '../../events/frozen-plan.js';
import type { Evidence } from '../../events/values.js';
import type { LedgerEvent } from '../../events/vocabulary.js';
import { retireOutputs, sealedOutputs } from './evidence.js';
import { assertLegal, plannedStage, stageState } from './rules.js';
import {
  hasWork,
  openAttempt,
  pendingStage,
  workId,
  type Basis,
  type RunState,
  type StageState,
  type VoidedWork,
} from './state.js';

/** Also looks at voided work: an amendment resets stages in the plan's order, so a need may just have been reset. */
function neededWorkId(run: RunState, name: string): number | null {
  const present = stageState(run, name);
  const voided = (): StageState | undefined => run.voided.findLast(({ stage }) => stage.name === name)?.stage;
  return workId(hasWork(present) ? present : (voided() ?? present));
}

function currentBasis(run: RunState, plan: FrozenPlan, name: string): Basis {
  const { inputs, needs } = plannedStage(plan, name);
  const without = new Set(stageState(run, name).without);
  return {
    plan: run.plan,
    inputs: inputs.flatMap((path) => run.inputs.get(path) ?? []),
    needs: needs.map((need) => (without.has(need) ? null : neededWorkId(run, need))),
  };
}

export function resetStage(run: RunState, plan: FrozenPlan, { data, seq }: LedgerEvent<'stage.reset'>): void {
  const stage = stageState(run, data.stage);
  if (hasWork(stage)) {
    for (const path of plannedStage(plan, stage.name).keep) run.kept.delete(path);
    run.voided.push({ seq, stage: { ...stage }, basis: currentBasis(run, plan, stage.name) });
  }
  retireOutputs(run, stage);
  run.stages.set(stage.name, pendingStage(stage.name));
}

/** The outputs of a launch that finished, sealed or in doubt. Undefined while the stage is unfinished. */
export function finishedOutputs({ state, outputs, doubt }: StageState): readonly Evidence[] | undefined {
  if (state === 'sealed') return outputs;
  return doubt?.finished ? doubt.outputs : undefined;
}

export function keepStage(run: RunState, plan: FrozenPlan, { data }: LedgerEvent<'stage.kept'>): void {
  const stage = stageState(run, data.stage);
  const { doubt, launches, parts } = stage;
  assertLegal(hasWork(stage), `${stage.name} has no work to keep`);
  const outputs = finishedOutputs(stage);
  // Work that was kept before, with none added since, still comes from the plan and inputs of that time.
  if (parts.at(-1)?.launches !== launches) {
    const { run: command, env, needs } = plannedStage(plan, stage.name);
    parts.push({
      ...currentBasis(run, plan, stage.name),
      amendment: run.amendments.length,
      source: { path: run.source, digest: run.sourceDigest },
      command,
      env,
      needed: sealedOutputs(run, needs).map(({ path, digest }) => ({ path, digest })),
      launches,
      finished: outputs !== undefined,
      step: stage.checkpoints.at(-1)?.step ?? null,
      changed: doubt?.paths ?? [],
      ...(doubt?.exit && { doubt: doubt.exit.reason }),
    });
  }
  if (outputs) Object.assign(stage, { state: 'sealed', outputs: [...outputs], failure: null });
  Object.assign(stage, { doubt: null, uncheckedAfter: null });
}

export function restoreStage(run: RunState, { data, seq }: LedgerEvent<'stage.restored'>): void {
  assertLegal(!openAttempt(run) && !run.amending, 'work was restored during an attempt or an amendment');
  assertLegal(!hasWork(stageState(run, data.stage)), `${data.stage} was restored over newer work`);
  const index = run.voided.findIndex((each) => each.seq === data.reset && each.stage.name === data.stage);
  const [voided] = index < 0 ? [] : run.voided.splice(index, 1);
  assertLegal(voided, `event ${data.reset} voided no work of ${data.stage}`);
  voided.stage.voidRecords.push({ after: voided.seq, through: seq });
  run.stages.set(data.stage, voided.stage);
  for (const path of data.keep) run.kept.add(path);
}

/** Whether all of a stage's work was done before the amendment that kept it. */
export function isWhollyKept({ parts, launches }: StageState): boolean {
  return parts.at(-1)?.launches === launches;
}

/** The frozen inputs that a stage's work was made from, including the earlier inputs of kept work. */
export function inputsOfWork(run: RunState, plan: FrozenPlan, name: string): Evidence[] {
  const stage = stageState(run, name);
  const present = isWhollyKept(stage) ? [] : currentBasis(run, plan, name).inputs;
  return [...stage.parts.flatMap(({ inputs }) => inputs), ...present];
}

/** The bases on which voided work can be restored. Work that was kept unchanged also has the basis that made it. */
export function restorableBases({ basis, stage }: VoidedWork): Basis[] {
  return [basis, ...(isWhollyKept(stage) ? stage.parts.slice(-1) : [])];
}
